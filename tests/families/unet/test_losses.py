from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment.algebra import Factor
from edt_augment.algebra.factor import KINDS
from edt_augment.families.unet import UNetFamily, augmenter_loss
from edt_augment.families.unet.losses import LossWeights, Move, commutation_loss, composition_loss, draw_walks
from edt_augment.fitting.unet.distances import DISTANCES
from edt_augment.model.actions import Actions
from tests.families.unet import badges


def rolling(images, source, target):
    """A true action of the integers."""
    return torch.stack(
        [image.roll(int(step), -1) for image, step in zip(images, target - source, strict=True)]
    )


def fading(images, source, target):
    """No action at all: every change loses a little."""
    return images * torch.where(source == target, 1, 0.8)[:, None, None, None]


def mirroring(images, source, target):
    return images.flip(-1)


@given(st.sampled_from(KINDS), st.integers(2, 9), st.integers(0, 1000))
def test_composition_is_free_only_for_a_true_action(kind, count, seed):
    torch.manual_seed(seed)
    images, start = torch.rand(8, 1, 4, 16), torch.randint(count, (8,))
    walks = draw_walks(Factor("f", tuple(range(count)), kind), start)
    assert torch.equal(walks[:, 0], start)
    assert 0 <= walks.min() <= walks.max() < count
    assert composition_loss(rolling, images, walks).max() == 0
    assert composition_loss(fading, images, walks).max() > 0.01


def test_walks_cover_inverses_cycles_and_single_steps():
    def walks(kind, count):
        factor = Factor("f", tuple(range(count)), kind)
        return {tuple(draw_walks(factor, torch.tensor([0]))[0].tolist()) for _ in range(600)}

    assert {(0, 1, 0), (0, 1, 2), (0, 1, 2, 0)} <= walks("categorical", 3)
    assert {(0, 2, 4, 6, 8, 0), (0, 9, 8, 7, 6, 5)} <= walks("cyclic", 10)
    assert {walk for walk in walks("ordered", 4) if len(walk) > 3} == {(0, 1, 2, 3, 3), (0, 0, 0, 0, 0)}


def test_commutation_is_free_only_for_actions_that_commute():
    images, codes = torch.rand(2, 1, 4, 16), (torch.tensor([0, 1]), torch.tensor([2, 0]))
    move = Move(rolling, *codes)
    assert commutation_loss(move, [Move(fading, *codes)], images).max() == 0
    assert commutation_loss(move, [Move(mirroring, *codes)], images).min() > 0.1


@pytest.mark.parametrize("name", DISTANCES)
def test_a_distance_grows_with_the_difference(name):
    real = 0.5 * torch.rand(3, 8, 3, 16, 16)
    same, near, far = (DISTANCES[name](real + step, real) for step in (0, 0.05, 0.3))
    assert same.shape == (3,)
    assert same.abs().max() < 1e-6
    assert (near > 0).all()
    assert (far > 2 * near).all()


@pytest.mark.parametrize("name", ["wasserstein", "mmd"])
def test_a_distance_between_cells_ignores_the_order_of_the_images(name):
    real = torch.rand(1, 8, 3, 1, 1).expand(-1, -1, -1, 16, 16)
    assert DISTANCES[name](real.flip(1), real) < 1e-6 < DISTANCES["l1"](real.flip(1), real)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("weights", [{"l1": 0}, {"l2": 0}])
def test_the_augmenters_loss_reaches_every_network(family, weights, autocast):
    actions = Actions({0: deepcopy(family), 1: UNetFamily(badges.FACTORS[1], 3, 4, (16, 16))}, {})
    actions.requires_grad_()
    part = badges.evidence(count=1)
    with torch.autocast("cpu", enabled=autocast):
        loss = augmenter_loss(actions, part.images.float(), part.cells, settings=LossWeights(**weights))
    loss.backward()
    assert all(actions.family(axis).network.paint.weight.grad.abs().sum() > 0 for axis in (0, 1))


def test_the_augmenters_loss_counts_only_true_pairs(family):
    images, source, target, real = badges.new_pairs()
    cells, changed = (torch.stack([codes, torch.zeros_like(codes)], 1) for codes in (source, target))

    def loss(*partners):
        return augmenter_loss(Actions({0: family}, {}), images, cells, partners, LossWeights(l1=0))

    assert 0 < loss(real, changed) < 0.1 * loss(images, changed)
    assert loss(images, changed + torch.tensor([0, 1])) == 0


def test_cells_of_long_thin_images_can_be_compared():
    dark, light = torch.rand(2, 1, 8, 3, 96, 2) / 4 + torch.tensor([0, 0.5]).view(2, 1, 1, 1, 1, 1)
    distance = DISTANCES["wasserstein"]
    assert all(distance(dark, dark) == 0 < distance(dark, light) for _ in range(10))
