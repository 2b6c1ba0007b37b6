import math

import pytest
import torch
from torch import nn

from edt_augment import EdtError
from edt_augment.invariance import invariance_error


def test_the_error_is_the_largest_change_over_the_largest_output():
    image = torch.tensor([[[[4.0, 3.0], [4.0, 3.0]]]])
    assert invariance_error(nn.Flatten(), image, "hflip") == 0.25
    assert invariance_error(nn.Flatten(), image, "vflip") == 0
    assert invariance_error(nn.Flatten(), [(image * 0, 0), (image, 1)], "hflip") == 0.25
    assert invariance_error(nn.Flatten(), image * 0, "hflip") == 0


def test_it_measures_in_eval_mode_and_restores_each_module():
    model = nn.Sequential(nn.BatchNorm2d(3).eval(), nn.Dropout(), nn.AdaptiveMaxPool2d(1))
    assert invariance_error(model, torch.rand(2, 3, 4, 6)) < 1e-6
    assert [module.training for module in model] == [False, True, True]


def test_only_the_view_in_hand_is_held():
    model, held = nn.Flatten(), []
    model.register_forward_pre_hook(lambda _, views: held.append(views[0].untyped_storage().nbytes()))
    images = torch.rand(2, 3, 4, 4)
    invariance_error(model, images)
    assert max(held) == images.nbytes


def test_a_model_that_gives_nan_does_not_pass_for_invariant():
    assert math.isnan(invariance_error(nn.Flatten(), torch.full((1, 1, 2, 2), math.nan)))


def test_refusals():
    for nothing in ([], torch.rand(0, 3, 4, 4)):
        with pytest.raises(EdtError, match="no images"):
            invariance_error(nn.Flatten(), nothing)
    with pytest.raises(TypeError, match="one tensor"):
        invariance_error(nn.MaxPool2d(2, return_indices=True), torch.rand(1, 3, 4, 4))
