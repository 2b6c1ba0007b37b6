"""An empty domain is read from the image, as in a table."""

import numpy as np
import pytest
import torch

from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import dial
from tests.transforms.pictures import handmade
from training_hooks import EquivarianceLoss, FillingHook

IMAGES = torch.rand(8, 3, 1, 1, generator=torch.Generator().manual_seed(0)).repeat(1, 1, 8, 8)
LABELS = torch.arange(8) % 2


def seeded(call, *arguments):
    torch.manual_seed(0)
    return call(*arguments)


@pytest.mark.parametrize("empty", ["", " ", None, float("nan")])
def test_in_one_sample(empty):
    transform = RandomFactorAction(handmade("matrix"))
    for image in IMAGES:
        result = seeded(transform, {"image": image, "factors": {"matrix": empty}})
        assert torch.equal(result["image"], seeded(transform, image))
        assert result["factors"]["matrix"] is empty


@pytest.mark.parametrize(
    ("augmenter", "given", "empty", "form"),
    [
        (lambda: handmade("matrix"), "c", "", list),
        (lambda: handmade("matrix"), "c", None, np.array),
        (lambda: handmade("matrix", values=(1, 2, 3)), 2, torch.nan, torch.tensor),
        (lambda: dial("matrix"), 0.25, torch.nan, torch.tensor),
        (lambda: dial("matrix"), 0.25, None, list),
    ],
)
def test_in_a_batch(augmenter, given, empty, form):
    hook = FillingHook(augmenter())
    images, _, values = seeded(hook.fill, (IMAGES, LABELS, {"matrix": form([empty] * 4 + [given] * 4)}))
    whole, _, new = seeded(hook.fill, (IMAGES, LABELS, {"matrix": form([given] * 8)}))
    assert torch.allclose(images[:4], seeded(hook.fill, (IMAGES, LABELS))[0][:4], atol=1e-3)
    assert torch.equal(images[4:], whole[4:]) and not torch.allclose(images[:4], whole[:4], atol=0.01)
    assert list(values["matrix"][4:]) == list(new["matrix"][4:])
    assert all(value != value or not value for value in values["matrix"][:4])


def test_in_validation():
    hook, logits = FillingHook(handmade("matrix")), torch.randn(8, 2)
    hook.observe((IMAGES, LABELS, {"matrix": [""] * 8}), logits)
    with_empty_values = hook.report()
    hook.observe((IMAGES, LABELS), logits)
    assert with_empty_values == hook.report()


def test_behind_mixup_the_given_values_are_not_trusted():
    hook, values = FillingHook(handmade("matrix")), {"matrix": ["c"] * 8}
    whole = torch.eye(2)[LABELS]
    mixed = 0.1 * whole + 0.9 * whole.flip(0)
    read, given = (seeded(hook.fill, (IMAGES, LABELS, each))[0] for each in ({}, values))
    assert not torch.equal(read, given)
    assert torch.equal(seeded(hook.fill, (IMAGES, mixed, values))[0], read)
    assert torch.equal(seeded(hook.fill, (IMAGES, whole, values))[0], given)


def test_the_equivariance_loss_takes_a_fixed_target():
    augmenter, seen = handmade("matrix"), []
    loss = EquivarianceLoss(augmenter, {"matrix": "c"}, consistency=0)

    def model(images):
        seen.append(images)
        return images.flatten(1)[:, :2]

    cells = torch.stack([LABELS, torch.full((8,), 2)], 1)
    loss(model, IMAGES, cells)
    assert torch.equal(seen[0], IMAGES)
    assert loss(model, IMAGES, cells, augmenter.actions).isfinite()
