"""A learned factor as the group."""

import copy

import numpy as np
import pytest
import timm
import torch

import edt_augment as edt
from edt_augment.demo import COLOURS, draw
from edt_augment.invariance import GInvariantHead, invariance_error
from edt_augment.invariance.pooling import POOLS
from tests.benchmarks.head_models import noisy_model, noisy_swap


@pytest.fixture(scope="module")
def star_in_every_colour():
    images = np.stack([draw("star", colour, np.random.default_rng(1)) for colour in COLOURS])
    config = timm.get_pretrained_cfg("test_resnet")
    return ((torch.from_numpy(images) / 255 - torch.tensor(config.mean)) / torch.tensor(config.std)).permute(
        0, 3, 1, 2
    )


@pytest.mark.parametrize("pool", POOLS)
def test_true_recolouring_changes_the_output_far_less(demo_augmenter, star_in_every_colour, pool):
    model, orbit = noisy_model("test_resnet"), demo_augmenter.orbit("colour")
    swapped = noisy_swap(model, orbit, pool)
    assert swapped(star_in_every_colour).std(0).max() < model(star_in_every_colour).std(0).max() / 5
    errors = [invariance_error(each, star_in_every_colour, orbit) for each in (swapped, model)]
    assert errors[0] < errors[1] / 5


def test_training_leaves_the_learned_actions_alone(demo_augmenter, star_in_every_colour):
    model = GInvariantHead.swap(noisy_model("test_resnet"), demo_augmenter.orbit("colour")).train()
    before = copy.deepcopy(model.head.state_dict())
    optimiser = torch.optim.AdamW(model.requires_grad_().parameters())
    with torch.autocast("cpu"):
        model(star_in_every_colour).sum().backward()
    optimiser.step()
    assert model.get_classifier().weight.grad.any()
    assert not any(module.training for module in model.head.orbit.modules())
    assert any(key.startswith("orbit.family.") for key in before)
    # A saved optimiser counts them among the parameters.
    assert list(model.head.orbit.parameters())
    torch.testing.assert_close(model.head.state_dict(), before, rtol=0, atol=0)
    assert model.state_dict().keys() == model.eval().state_dict().keys()


def test_refusals(demo_augmenter):
    with pytest.raises(edt.EdtError, match="cannot change 'shape'"):
        demo_augmenter.orbit("shape")
    grey = GInvariantHead.swap(
        timm.create_model("test_resnet", in_chans=1), demo_augmenter.orbit("colour"), mean=0, std=1
    )
    with pytest.raises(edt.EdtError, match="3-channel images, got 1"):
        grey(torch.rand(2, 1, 32, 32))
