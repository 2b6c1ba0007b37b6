import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.training_hooks.levels import level_augmenter, level_images
from training_hooks import FillingHook


class Model(torch.nn.Linear):
    """Its **kwargs make the Trainer take the loss for one that is already divided."""

    def forward(self, pixel_values, labels=None, **kwargs):
        logits = super().forward(pixel_values.mean((2, 3)))
        return {"logits": logits} | ({} if labels is None else {"loss": cross_entropy(logits, labels)})


def mean_loss(outputs, labels, num_items_in_batch):
    return cross_entropy(outputs["logits"], labels)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loss", [None, mean_loss])
def test_accumulated_batches_give_the_loss_and_gradient_of_one_large_batch(loss, tmp_path):
    transformers = pytest.importorskip("transformers")
    from training_hooks.trainer import FillingTrainer

    def first_step(parts):
        torch.manual_seed(0)
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=1,
            logging_steps=1,
            per_device_train_batch_size=8 // parts,
            gradient_accumulation_steps=parts,
            save_strategy="no",
            use_cpu=True,
        )
        codes = torch.arange(8) % 5
        data = [{"pixel_values": x, "labels": y} for x, y in zip(level_images(codes), codes, strict=True)]
        hook = FillingHook(level_augmenter(), "level", p=0)
        trainer = FillingTrainer(
            Model(3, 5), arguments, train_dataset=data, compute_loss_func=loss, filling=hook
        )
        trainer.train()
        return [trainer.state.log_history[0][name] for name in ("loss", "grad_norm")]

    assert first_step(4) == pytest.approx(first_step(1), rel=1e-3)
