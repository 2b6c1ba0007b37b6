"""The hook in a plain loop, in Lightning and in the Trainer, each really training."""

import sys
from collections import UserDict, namedtuple
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, default_collate

from edt_augment import EdtError
from edt_augment.invariance import CGLinear, Lattice
from tests.training_hooks.levels import level_augmenter, level_images, level_logits, level_of
from training_hooks import CGPenalty, FillingHook
from training_hooks.lightning import FillingMixin

STEPS, RATE = 200, 1e-2
CODES = torch.arange(40) % 5
Sample = namedtuple("Sample", "images labels")


def shape_classifier():
    stages = [
        nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
        for inputs, outputs in pairwise([3, 16, 24, 32, 48])
    ]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 5))


def optimiser_and_schedule(model):
    optimiser = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    return optimiser, torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)


@pytest.mark.parametrize(("p", "least", "most"), [(1, 0.9, 1), (0, 0, 0.8)])
def test_filling_a_plain_loop_gets_the_unseen_cells_right(demo_augmenter, demo_samples, p, least, most):
    train, test = demo_samples
    model, hook = shape_classifier(), FillingHook(demo_augmenter, p=p)
    optimiser, schedule = optimiser_and_schedule(model)
    for rows in torch.randint(len(train), (STEPS, 32)):
        images, labels = hook.fill(default_collate([train[row][:2] for row in rows]))
        logits = model(images)
        optimiser.zero_grad()
        (cross_entropy(logits, labels) + hook.loss(model, logits)).backward()
        optimiser.step()
        schedule.step()
    for batch in DataLoader(test + train[::10], 50):
        hook.observe(batch, model.eval()(batch[0]))
    figures = hook.report()
    assert figures["seen_accuracy"] > 0.9
    assert least <= figures["unseen_accuracy"] <= most


def test_figures_are_counted_by_cell_and_start_afresh():
    hook = FillingHook(level_augmenter(), "level")
    labels, predicted = torch.tensor([0, 0, 0, 1, 1]), torch.tensor([0, 0, 1, 1, 0])
    for _ in range(2):
        hook.observe((level_images(labels), labels, {"other": list("abbcc")}), torch.eye(5)[predicted])
    assert hook.report() == {"seen_accuracy": 1, "unseen_accuracy": 0.5, "worst_cell": 0.5}
    assert hook.report() == {}


def test_figures_take_values_in_every_form_that_filling_does():
    hook, labels = FillingHook(level_augmenter(), "level"), torch.tensor([0, 1])
    for other in ("a", [" a", "b"], np.array(["a", "c"])):
        hook.observe((level_images(labels), labels, {"other": other}), torch.eye(5)[[0, 0]])
    assert hook.report() == {"seen_accuracy": 0.75, "unseen_accuracy": 0, "worst_cell": 0}
    with pytest.raises(EdtError, match="Did you mean 'other'"):
        hook.observe((level_images(labels), labels, {"othre": "a"}), torch.eye(5)[:2])


def test_figures_go_by_the_factors_that_every_batch_gave():
    hook, labels = FillingHook(level_augmenter(), "level"), torch.tensor([0, 1])
    for values in ({"other": ["b", "b"]}, {}):
        hook.observe((level_images(labels), labels, values), torch.eye(5)[[0, 0]])
    assert hook.report() == {"seen_accuracy": 0.5, "worst_cell": 0}


def report_in_a_process(rank, store):
    torch.distributed.init_process_group("gloo", store.as_uri(), world_size=2, rank=rank)
    hook, labels = FillingHook(level_augmenter(), "level"), torch.zeros(1 + 2 * rank, dtype=torch.long)
    hook.observe((level_images(labels), labels), torch.eye(5)[labels + rank])
    assert hook.report() == {"seen_accuracy": 0.25, "worst_cell": 0.25}


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_figures_are_gathered_from_every_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(report_in_a_process, [tmp_path / "store"], 2, start_method="fork")


@pytest.mark.parametrize("classes", [None, (3, 0, 4, 1, 2)])
@pytest.mark.parametrize("consistency", [0, 1])
def test_a_changed_label_is_rewritten_in_the_users_order(classes, consistency):
    hook = FillingHook(level_augmenter(), "level", classes=classes, consistency=consistency)
    order = torch.tensor(classes or range(5))
    images, labels, names = hook.fill((level_images(order[CODES]), CODES, ["name"] * 40))
    assert len(images) == len(labels) == len(names) == 40 * (1 + consistency)
    assert not torch.equal(labels[:40], CODES)
    assert torch.equal(level_of(images).round().long(), order[labels])
    assert hook.loss(nn.Identity(), level_logits(images)[:, order]) < 1e-5


def test_the_consistency_term_punishes_a_model_that_reads_the_domain():
    hook = FillingHook(level_augmenter(labels=["other"]), consistency=1)
    images, *_ = hook.fill((level_images(CODES), CODES % 3, {"level": CODES}))
    assert hook.loss(nn.Identity(), level_logits(images)[:, :3]) > 0.1
    with pytest.raises(EdtError, match="Call fill"):
        hook.loss(nn.Identity(), images)


@pytest.mark.parametrize("level", [2, [2] * 40, np.full(40, 2), torch.tensor(2)])
def test_values_of_any_form_follow_the_doubled_batch(level):
    hook = FillingHook(level_augmenter(labels=["other"]), consistency=1)
    images, _, values = hook.fill((level_images(torch.full((40,), 2)), CODES % 3, {"level": level}))
    assert level_of(images).round().tolist() == list(values["level"])
    with pytest.raises(EdtError, match="40 outputs for 'other' and 80 images"):
        hook.loss(nn.Identity(), torch.zeros(40, 3))


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [(0.5, None, "both"), (0.5, 0, "positive"), ([0.5] * 4, 1, "3 channels")],
)
def test_unusable_statistics_are_named(mean, std, message):
    with pytest.raises(EdtError, match=message):
        FillingHook(level_augmenter(labels=["other"]), mean=mean, std=std).fill(level_images(CODES))


def test_the_cg_penalty_is_added():
    model, penalty = CGLinear(Lattice.sequence(3), 2), CGPenalty()
    nn.init.normal_(model.coefficients)
    loss = FillingHook(level_augmenter(), "level", cg=penalty).loss(model, None)
    assert loss.requires_grad
    assert loss == penalty(model) > 0


def test_normalised_images_stay_normalised_and_values_follow():
    mean, std = torch.tensor([0.9, 0.5, 0.1]).view(3, 1, 1), 0.2
    augmenter = level_augmenter(labels=["other"])
    batch = {"image": (level_images(CODES) - mean) / std, "label": CODES % 3, "factors": {"level": CODES}}
    original = batch["image"].clone()
    filled = FillingHook(augmenter, mean=mean.flatten(), std=std).fill(batch)
    torch.testing.assert_close(filled["image"] * std + mean, level_images(filled["factors"]["level"]))
    assert torch.equal(batch["image"], original)
    assert filled["label"] is batch["label"]
    with pytest.raises(EdtError, match="mean"):
        FillingHook(augmenter).fill(batch)


def test_a_batch_keeps_its_form():
    hook, images = FillingHook(level_augmenter(labels=["other"])), level_images(CODES)
    for batch in (images, [images, CODES], Sample(images, CODES), UserDict(image=images)):
        assert type(hook.fill(batch)) is type(batch)
    with pytest.raises(TypeError, match="pixel_values"):
        hook.fill({"x": images})


@pytest.mark.parametrize("values", [(1, 2, 3, 10, 20), tuple("abcde")])
def test_a_label_is_never_rewritten_by_a_guessed_class_order(values):
    hook = FillingHook(level_augmenter(values=values), "level")
    with pytest.raises(EdtError, match="classes="):
        hook.fill((level_images(CODES), CODES))


@pytest.mark.filterwarnings("ignore")
def test_lightning(demo_augmenter, demo_samples):
    lightning = pytest.importorskip("lightning.pytorch")

    class Module(FillingMixin, lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.filling = shape_classifier(), FillingHook(demo_augmenter, consistency=1)

        def forward(self, images):
            return self.model(images)

        def training_step(self, batch):
            logits = self(batch[0])
            return cross_entropy(logits, batch[1]) + self.filling.loss(self, logits)

        def validation_step(self, batch):
            assert len(batch[0]) <= 50

        def configure_optimizers(self):
            optimiser, schedule = optimiser_and_schedule(self)
            return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    train, test = demo_samples
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer, module = lightning.Trainer(accelerator="cpu", max_steps=STEPS, **quiet), Module()
    validation = DataLoader(test + train[::10], 50)
    trainer.fit(module, DataLoader(train, 24, shuffle=True), validation)
    assert trainer.callback_metrics["val_seen_accuracy"] > 0.9
    assert trainer.callback_metrics["val_unseen_accuracy"] > 0.9
    assert trainer.callback_metrics["val_worst_cell"] <= trainer.callback_metrics["val_unseen_accuracy"]


@pytest.mark.filterwarnings("ignore")
def test_trainer(demo_augmenter, demo_samples, tmp_path):
    transformers = pytest.importorskip("transformers")
    from training_hooks.trainer import FillingTrainer

    train, test = (
        [{"pixel_values": 2 * image - 1, "label": label} for image, label, _ in part] for part in demo_samples
    )
    config = transformers.ResNetConfig(
        embedding_size=24, hidden_sizes=[24, 48], depths=[1, 1], layer_type="basic", num_labels=5
    )
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=STEPS,
        learning_rate=RATE,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=50,
        eval_strategy="epoch",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = FillingTrainer(
        transformers.ResNetForImageClassification(config),
        arguments,
        train_dataset=train,
        eval_dataset=test + train[::10],
        filling=FillingHook(demo_augmenter, mean=[0.5] * 3, std=[0.5] * 3),
    )
    trainer.train()
    epochs = [entry for entry in trainer.state.log_history if "eval_worst_cell" in entry]
    assert len(epochs) > 3
    assert epochs[-1]["eval_seen_accuracy"] > 0.9
    assert epochs[-1]["eval_unseen_accuracy"] > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_batch_is_filled_on_its_device():
    hook = FillingHook(level_augmenter(), "level", consistency=1)
    images, labels = hook.fill((level_images(CODES).cuda(), CODES.cuda()))
    assert torch.equal(level_of(images).round().long(), labels)


def test_an_assumed_class_order_that_the_images_contradict_is_refused(demo_augmenter, demo_samples):
    images, labels, values = default_collate(demo_samples[0][::5])
    for order, agrees in ((torch.arange(5), True), (torch.tensor([3, 0, 4, 1, 2]), False)):
        hook, batch = FillingHook(demo_augmenter), (images, order[labels], values)
        hook.fill(batch)
        with nullcontext() if agrees else pytest.raises(EdtError, match="classes="):
            hook.observe(batch, torch.zeros(len(labels), 5))


def test_images_that_cannot_be_placed_are_counted_in_no_cell(demo_augmenter, demo_samples):
    images, labels, _ = default_collate(demo_samples[0][::60])
    hook, noise = FillingHook(demo_augmenter), torch.rand(3, 3, 32, 32)
    logits = nn.functional.one_hot(torch.cat([labels, labels[:3] + 1]), 5)
    hook.observe((torch.cat([images, noise]), torch.cat([labels, labels[:3]])), logits)
    assert hook.report() == {"seen_accuracy": 1, "worst_cell": 1, "unplaced": 0.25}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_new_hook_fills_alike_under_another_default_dtype(dtype, demo_folder, demo_samples):
    batch = default_collate(demo_samples[0][::60])

    def filled():
        hook = FillingHook(demo_folder / "colour.edt")
        torch.manual_seed(0)
        return hook.fill(batch)[0]

    expected = filled()
    torch.set_default_dtype(dtype)
    try:
        torch.testing.assert_close(filled(), expected)
    finally:
        torch.set_default_dtype(torch.float32)
