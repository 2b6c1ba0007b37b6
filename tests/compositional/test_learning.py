"""What the head does to a model's answers, in the loops that users train in."""

import copy
import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from timm.utils import ModelEmaV3
from torch import distributed, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import edt_augment as edt
from edt_augment.demo import demo_data
from edt_augment.torchvision import RandomFactorAction
from tests.compositional.sites import (
    EVERY,
    SEEN,
    UNSEEN,
    Linear,
    accuracy,
    batch_of,
    idle_augmenter,
    idle_hook,
    swapped,
    train,
)
from training_hooks import FillingHook
from training_hooks.classifier import small_classifier


def assert_discounts(model):
    assert accuracy(model, UNSEEN) > max(0.6, accuracy(model.backbone, UNSEEN) + 0.3)
    assert accuracy(model, SEEN) > accuracy(model.backbone, SEEN) - 0.1


def test_it_lifts_the_unseen_cells_and_leaves_training_alone():
    plain = Linear()
    model = swapped(plain)
    for each in (plain, model):
        torch.manual_seed(1)
        train(each)
    assert torch.equal(model.backbone.fc.weight, plain.fc.weight)
    assert_discounts(model)


@pytest.mark.parametrize(
    ("cells", "site_shows"), [(EVERY, 4), (SEEN, 0)], ids=["every cell is seen", "the site leaves no trace"]
)
def test_without_a_shortcut_it_changes_nothing(cells, site_shows):
    model, images = train(swapped(), cells, site_shows=site_shows), batch_of(EVERY)[0]
    assert model.head.strength == 0
    assert torch.equal(model(images), model.backbone(images))


def test_one_large_class_does_not_hide_the_shortcut():
    # Most images are of one class, which every site has.
    common = [(0, site) for site in range(3)] * 12
    model = train(swapped(), [*common, (1, 0), (2, 1), (3, 2)], site_shows=1)
    missing = [(kind, site) for kind, site in EVERY if kind and site != kind - 1]
    assert accuracy(model.backbone, missing, site_shows=1) < 0.2
    assert accuracy(model, missing, site_shows=1) > 0.9


def test_where_filling_is_enough_it_changes_nothing(demo_augmenter):
    images, table = demo_data(per_cell=30)
    images = torch.from_numpy(images).movedim(-1, 1) / 255
    labels = torch.tensor([demo_augmenter.factors[0].code(shape) for shape in table["shape"]])

    def strength(p):
        model = edt.CompositionalHead.swap(small_classifier(5), demo_augmenter)
        hook, optimiser = FillingHook(demo_augmenter, p=p), torch.optim.AdamW(model.parameters(), 3e-3)
        for rows in torch.randint(len(images), (60, 32)):
            filled, _ = hook.fill((images[rows], labels[rows]))
            logits = model(filled)
            optimiser.zero_grad()
            (cross_entropy(logits, labels[rows]) + hook.loss(model, logits)).backward()
            optimiser.step()
        return model.head.strength

    assert strength(p=1) == 0 < strength(p=0)


def test_a_probe_that_is_worse_than_the_model_is_held_back():
    class Blind(nn.Module):
        """Always right, by a path that its classifier's input knows nothing of."""

        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 4)

        def forward(self, images, labels):
            return 0 * self.fc(images.mean((2, 3))) + 3 * nn.functional.one_hot(labels, 4)

    model, hook = swapped(Blind()), idle_hook()
    for _ in range(80):
        images, labels, _ = hook.fill(batch_of(SEEN, site_shows=10))
        hook.loss(model, model(images, labels))
    images, labels, _ = batch_of(SEEN, 1000, site_shows=10)
    assert 0 < model.head.strength < 1
    assert (model.eval()(images, labels).argmax(1) == labels).float().mean() > 0.9


@pytest.mark.parametrize("mix", [v2.MixUp(alpha=0.2, num_classes=4), v2.MixUp(alpha=0.8, num_classes=4)])
def test_mixup_after_filling(mix):
    assert_discounts(train(swapped(), mix=mix, steps=250))


def test_mixup_in_the_loader_does_not_pair_a_class_with_its_partners_domain(demo_augmenter):
    images, table = demo_data(per_cell=6)
    labels = torch.tensor([demo_augmenter.factors[0].code(shape) for shape in table["shape"]])
    images, values = torch.from_numpy(images).movedim(-1, 1) / 255, {"colour": table["colour"]}
    model, hook = edt.CompositionalHead.swap(small_classifier(5), demo_augmenter), FillingHook(demo_augmenter)
    for share in (0.01, 0.5, 0.99):
        mixed = [each.flip(0).lerp(each, share) for each in (images, nn.functional.one_hot(labels).float())]
        hook.loss(model, model(hook.fill((*mixed, values))[0]))
    counts = model.head.census.counts
    assert counts[tuple(demo_augmenter.grid.seen.T)].sum() > max(0.95 * counts.sum(), 1.5 * len(images))

    model, hook = swapped(), idle_hook()
    images, labels, values = batch_of(SEEN)
    with pytest.raises(edt.EdtError, match="Mixup after fill"):
        hook.loss(model, model(hook.fill((images, nn.functional.one_hot(labels).float(), values))[0]))


def test_other_passes_other_models_and_other_keys_do_not_confuse_it():
    teacher, model, hook = swapped().eval(), swapped().eval(), idle_hook()
    model.head.train()
    both, optimiser = nn.ModuleList([teacher, model]), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(150):
        images, labels, values = batch_of(SEEN)
        hook.fill((images, labels, values | {"path": ["a.png"] * 64}))
        logits = model(images)
        model(batch_of(UNSEEN)[0])
        optimiser.zero_grad()
        (cross_entropy(logits, labels) + hook.loss(both, logits)).backward()
        optimiser.step()
    assert_discounts(model.eval())


def test_threads_may_share_a_model():
    class Slow(Linear):
        def forward(self, images):
            logits = super().forward(images)
            time.sleep(0.002)
            return logits

    model, batches = train(swapped(Slow()), steps=20), [batch_of(EVERY)[0] for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(model, batches)), list(map(model, batches)))


def test_averaged_copies_discount_too():
    model = swapped()
    timm_ema = ModelEmaV3(model, decay=0.8)
    torch_ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.8))
    for _ in range(50):
        train(model, steps=3)
        timm_ema.update(model)
        torch_ema.update_parameters(model)
    assert_discounts(timm_ema.module.eval())
    assert_discounts(torch_ema.module.eval())


def test_a_checkpoint_resumes_exactly():
    model, resumed, file = train(swapped(), steps=20), swapped(), io.BytesIO()
    torch.save(model.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for each in (model, resumed):
        torch.manual_seed(1)
        train(each, steps=20)
    images = batch_of(EVERY)[0]
    assert torch.equal(model(images), resumed(images))
    assert not torch.equal(model(images), model.backbone(images))


def test_half_precision_and_an_overflow_leave_its_figures_sound():
    model, hook = swapped().bfloat16(), idle_hook()
    images, *_ = hook.fill(batch_of(SEEN))
    hook.loss(model, model(images.bfloat16().index_fill(0, torch.tensor([0]), torch.inf)))
    assert model.head.census.counts.sum() == 63
    assert all(each.dtype == torch.float32 and each.isfinite().all() for each in model.head.buffers())
    assert model.eval()(images.bfloat16()).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert_discounts(train(model.float()))


def test_one_logit_stands_for_two_classes():
    model, hook = swapped(Linear(1)), idle_hook()
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(150):
        images, labels, _ = hook.fill(batch_of([(0, 0), (0, 1), (1, 1), (1, 2)]))
        logits = model(images)
        optimiser.zero_grad()
        (binary_cross_entropy_with_logits(logits[:, 0], labels.float()) + hook.loss(model, logits)).backward()
        optimiser.step()
    images, labels, _ = batch_of([(1, 0), (0, 2)], 500)
    with_head, without = (
        ((each(images)[:, 0] > 0) == labels).float().mean() for each in (model.eval(), model.backbone)
    )
    assert with_head > without + 0.3


def test_several_domain_factors():
    augmenter = idle_augmenter(site=3, day=2)
    model, hook = edt.CompositionalHead.swap(Linear(), augmenter), idle_hook(augmenter)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(150):
        images, labels, values = batch_of(SEEN)
        days = torch.randint(2, (64,))
        images, *_ = hook.fill((images + days.view(-1, 1, 1, 1) / 50, labels, values | {"day": days}))
        logits = model(images)
        optimiser.zero_grad()
        (cross_entropy(logits, labels) + hook.loss(model, logits)).backward()
        optimiser.step()
    assert_discounts(model.eval())


def test_a_thousand_classes_by_a_hundred_domains():
    augmenter, kinds, sites = idle_augmenter(1000, site=100), torch.randn(1000, 48), 2 * torch.randn(100, 48)
    model, hook = edt.CompositionalHead.swap(Linear(1000), augmenter), idle_hook(augmenter)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)

    def batch(shifts):
        labels = torch.randint(1000, (512,))
        site = (7 * labels + torch.tensor(shifts)[torch.randint(len(shifts), (512,))]) % 100
        return (0.5 + (kinds[labels] + sites[site]) / 30).view(-1, 3, 4, 4), labels, {"site": site}

    for _ in range(100):
        images, labels, _ = hook.fill(batch([0, 1, 31]))
        logits = model(images)
        optimiser.zero_grad()
        (cross_entropy(logits, labels) + hook.loss(model, logits)).backward()
        optimiser.step()
    images, labels, _ = batch(range(40, 90))
    with_head, without = (
        (m(images).argmax(1) == labels).float().mean() for m in (model.eval(), model.backbone)
    )
    assert with_head > without + 0.2
    with pytest.raises(edt.EdtError, match="the limit is"):
        edt.CompositionalHead.swap(Linear(1000), idle_augmenter(1000, site=100, day=100))


def test_behind_a_transform_it_learns_from_the_domains_in_the_batch(demo_augmenter):
    images, table = demo_data(per_cell=4)
    transform, shape = RandomFactorAction(demo_augmenter), demo_augmenter.factors[0]
    samples = [
        (transform(torch.from_numpy(image).movedim(-1, 0) / 255), shape.code(name), {"colour": own})
        for image, name, own in zip(images, table["shape"], table["colour"], strict=True)
    ]
    model, hook = (
        edt.CompositionalHead.swap(small_classifier(5), demo_augmenter),
        FillingHook(demo_augmenter, p=0),
    )
    for batch in DataLoader(samples, 12):
        hook.loss(model, model(hook.fill(batch)[0]))
    assert model.head.census.counts.nonzero().tolist() == demo_augmenter.grid.seen.tolist()
    with pytest.warns(edt.EdtWarning, match="own domain"):
        hook.loss(model, model(hook.fill(batch[:2])[0]))


def test_a_head_that_was_never_taught_says_so():
    model, images = swapped(), batch_of(SEEN)[0]
    model(images)
    with pytest.warns(edt.EdtWarning, match="hook.loss"):
        model.eval()
    assert torch.equal(model(images), model.backbone(images))


def test_mistakes_in_the_loop_are_named():
    model, hook, batch = swapped(), idle_hook(), batch_of(SEEN)
    with pytest.raises(edt.EdtError, match="needs each image's 'site'"):
        hook.loss(model, model(hook.fill(batch[:2])[0]))
    with pytest.raises(edt.EdtError, match="no pass of the model"):
        hook.loss(model, model(hook.fill(batch)[0][:5]))
    fresh = swapped().eval()
    with pytest.raises(edt.EdtError, match="training mode"):
        hook.loss(fresh, fresh(hook.fill(batch)[0]))
    with pytest.raises(edt.EdtError, match="already has"):
        swapped(model)


def _train_in_parallel(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = train(nn.parallel.DistributedDataParallel(swapped()))
    model(batch_of(SEEN)[0])
    torch.save(copy.deepcopy(model.module).state_dict(), f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


def test_ddp_leaves_every_process_with_the_same_head(tmp_path):
    torch.multiprocessing.start_processes(_train_in_parallel, (tmp_path,), 2, start_method="fork")
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second)
    model = swapped()
    model.load_state_dict(first)
    assert_discounts(model.eval())


def test_lightning(tmp_path):
    import lightning

    from training_hooks.lightning import FillingMixin

    class Module(FillingMixin, lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.filling = swapped(), idle_hook()

        def training_step(self, batch):
            logits = self.model(batch[0])
            return cross_entropy(logits, batch[1]) + self.filling.loss(self, logits)

        def validation_step(self, batch):
            return self.model(batch[0])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    module = Module()
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    loaders = (
        DataLoader([batch_of(cells) for _ in range(n)], None) for cells, n in ((SEEN, 75), (UNSEEN, 4))
    )
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, **options)
    trainer.fit(module, *loaders)
    assert_discounts(module.model.eval())
    assert trainer.callback_metrics["val_unseen_accuracy"] > 0.6


@pytest.mark.parametrize("from_timm", [False, True])
def test_the_trainer(from_timm, demo_augmenter, tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification, TrainingArguments

    from training_hooks.trainer import FillingTrainer

    images, table = demo_data(per_cell=4)
    samples = [
        {
            "pixel_values": torch.from_numpy(image).movedim(-1, 0) / 255,
            "label": demo_augmenter.factors[0].code(shape),
        }
        for image, shape in zip(images, table["shape"], strict=True)
    ]
    config = ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=5)
    model = timm.create_model("test_resnet") if from_timm else ResNetForImageClassification(config)
    model = edt.CompositionalHead.swap(model, demo_augmenter, num_classes=5)
    arguments = TrainingArguments(
        tmp_path, max_steps=4, per_device_train_batch_size=6, gradient_accumulation_steps=2, use_cpu=True
    )
    trainer = FillingTrainer(model, arguments, train_dataset=samples, filling=FillingHook(demo_augmenter))
    trainer.train()
    assert model.head.probe.steps == 8
    assert "eval_seen_accuracy" in trainer.evaluate(samples)
    assert trainer.predict(samples).predictions.shape == (len(samples), 5)
