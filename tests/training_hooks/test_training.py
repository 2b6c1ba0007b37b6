import pytest
import torch

from edt_augment import EdtError
from training_hooks import Recipe
from training_hooks.classifier import create_classifier
from training_hooks.examples import BalancedBatches, Examples
from training_hooks.methods import MixStyle
from training_hooks.training import train

CELLS = torch.tensor([(0, 0)] * 90 + [(0, 1)] * 6 + [(1, 1)] * 4)


def examples(*shape):
    return Examples(torch.randint(256, (len(CELLS), *shape), dtype=torch.uint8), CELLS)


@pytest.mark.parametrize(
    ("balance", "shares"),
    [("class", [90 / 192, 6 / 192, 1 / 2]), ("domain", [1 / 2, 1 / 4, 1 / 4]), ("cell", [1 / 3] * 3)],
)
def test_batches_are_balanced(balance, shares):
    data = examples(1, 8, 8)
    rows = BalancedBatches(data, balance, 6000, seed=0).draw()
    assert (data.cell_ids[rows].bincount() / 6000).tolist() == pytest.approx(shares, abs=0.02)
    assert len(rows.unique()) == len(data)


def test_a_seed_fixes_the_result_and_leaves_the_callers_stream_alone():
    data = examples(3, 8, 8)
    state = torch.get_rng_state()
    first, again, other = (
        train(data, MixStyle, Recipe(steps=3), seed).model.head.weight for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 28, 50), (5, 224, 224)])
def test_the_small_classifier_takes_any_shape(shape):
    assert create_classifier("small", 7, shape)(torch.rand(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "channels"),
    [("test_resnet", 1), ("test_vit", 3), ("test_mambaout", 3), ("test_efficientnet", 5)],
)
def test_timm_models_train_with_mixstyle(name, channels):
    data = examples(channels, 32, 40)
    model = train(data, lambda *given: MixStyle(*given, p=1), Recipe(name, steps=2, batch_size=4))
    assert model(data.batch(torch.arange(3)).images).shape == (3, 2)


def test_training_is_the_same_inside_a_callers_autocast_block():
    data, recipe = examples(3, 8, 8), Recipe(steps=3)
    with torch.autocast("cpu", enabled=False):
        nested = train(data, recipe=recipe)
    assert torch.equal(nested.model.head.weight, train(data, recipe=recipe).model.head.weight)


def test_divergence_is_reported_without_finishing_the_run():
    steps, recipe = [], Recipe(steps=1020, batch_size=4, learning_rate=1e12)
    with pytest.raises(EdtError, match="lower"):
        train(examples(3, 8, 8), recipe=recipe, on_step=steps.append)
    assert len(steps) < 100


def test_crops_stay_inside_the_image_and_flips_are_drawn_for_each():
    ramp = torch.linspace(0, 1, 32).expand(200, 1, 32, 32)
    batch = Examples(ramp, torch.zeros(200, 2, dtype=torch.long)).batch(torch.arange(200))
    rows = batch.cropped(0.25, flip=True).images[:, 0, 0]
    spans = rows[:, -1] - rows[:, 0]
    assert 0.49 < spans.abs().min() < 0.6 < 0.95 < spans.abs().max() <= 1
    assert 70 < (spans < 0).sum() < 130
    assert batch.cropped(1, flip=False) is batch
