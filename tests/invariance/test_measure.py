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


def test_no_images():
    with pytest.raises(EdtError, match="no images"):
        invariance_error(nn.Flatten(), [])
