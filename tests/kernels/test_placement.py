import albumentations as A
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import tv_tensors

from edt_augment import EdtError
from edt_augment.albumentations import RandomFactorAction as OnArrays
from edt_augment.kernels.placement import Placement
from edt_augment.torchvision import RandomFactorAction as OnTensors
from tests.benchmarks import handmade as made
from tests.transforms.pictures import handmade, noise, planes, square


def moved_masks(mask, form):
    """Under several draws."""
    pipeline, image = A.Compose([OnArrays(handmade(form))], seed=0), noise(*mask.shape[:2])
    return np.stack([pipeline(image=image, mask=mask)["mask"] for _ in range(6)])


def test_equal_layers_of_a_mask_stay_equal():
    layer = noise(200, 300, 1)
    moved = moved_masks(layer.repeat(6, 2), "warp")
    assert (moved != layer).any()
    assert (moved == moved[..., :1]).all()


def test_a_very_wide_mask_is_moved():
    mask = np.arange(1, 40001, dtype=np.uint16)[None].repeat(4, 0)
    moved = moved_masks(mask, "mirrored warp")
    assert moved.shape[1:] == mask.shape and moved.min() > 0 and (moved != mask).any()


@pytest.mark.parametrize("form", ["warp", "mirrored warp"])
def test_masks_move_alike_as_arrays_and_as_tensors(form):
    mask, placement = noise(channels=2), handmade(form).applier.placement(noise(), {1: 4}, {1: 0}, {1: 0.3})
    assert torch.equal(planes(placement.move_mask_array(mask)), placement.move_masks(planes(mask)[None])[0])


def test_large_masks_need_no_float64_which_mps_lacks():
    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64
            return result

    masks = torch.zeros(1, 1, 5000, 5000, dtype=torch.uint8, device="meta")
    with Refusing():
        assert Placement(torch.eye(3, device="meta")[None], "reflect").move_masks(masks).shape == masks.shape
        assert np.array_equal(Placement(torch.eye(3)[None], "reflect").first(), np.eye(3))


@pytest.mark.parametrize("moves", [False, True])
def test_annotations_are_refused_only_under_a_network_that_moves_pixels(moves):
    augmenter, (image, mask, _) = made.handmade("network"), square()
    augmenter.family("network").network.embedding.affine.copy_(moves * torch.linspace(0, 1, 5)[:, None])
    tensors = planes(image), tv_tensors.Mask(mask)
    calls = [
        lambda: OnArrays(augmenter)(image=image, mask=mask)["mask"],
        lambda: OnTensors(augmenter)(*tensors)[1],
        lambda: OnTensors(augmenter)(tensors[0][None], tv_tensors.Mask(mask[None]))[1][0],
    ]
    for call in calls:
        if moves:
            with pytest.raises(EdtError, match="'network' moves parts of the image"):
                call()
        else:
            assert np.array_equal(call(), mask)
    assert OnArrays(augmenter)(image=image)["image"].shape == image.shape
