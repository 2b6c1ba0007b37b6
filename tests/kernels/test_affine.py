import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edt_augment._support.formats import from_unit_tensor, to_unit_tensor
from edt_augment.kernels.affine import Affine, warp_maps
from edt_augment.kernels.compiled.base import copied
from edt_augment.kernels.compiled.warp import Warp
from edt_augment.kernels.subject import POSE_FEATURES, describe, locate

BORDERS = ["reflect", "replicate", (0.2, 0.5, 0.9), "background"]


def warp(degrees=0.0, zoom=1.0, shift=(0.0, 0.0), pivot_lean=None, border="background", count=1):
    cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
    maps = warp_maps(torch.tensor([[[cos, sin], [-sin, cos]]]), torch.tensor([shift]), pivot_lean)
    return Affine(maps.repeat(count, 1, 1), border)


def wedge(height=48, width=64, channels=3, at=(0.4, 0.55), reach=0.15):
    """(1, C, H, W): a soft, lopsided object on a coloured background."""
    points = np.array([[-1, -0.6], [1, -0.6], [-0.6, 1]]) * reach * min(height, width)
    points = (points + np.multiply(at, (width, height))).astype(np.int32)
    mask = cv2.GaussianBlur(cv2.fillPoly(np.zeros((height, width), np.float32), [points], 1), (0, 0), 1)
    background = torch.linspace(0.1, 0.3, channels)[:, None, None]
    return (background + 0.6 * torch.from_numpy(mask))[None]


def compiled(kernel, array):
    images = np.ascontiguousarray(array[None])
    out = np.empty_like(images)
    Warp(copied(kernel.maps), kernel.border, None if kernel.noise is None else copied(kernel.noise))(
        images, out
    )
    return out[0]


def area(images):
    return (images[:, 0] - images[:, 0].amin()).sum().item()


def test_a_quarter_turn_is_rot90_to_the_last_level():
    image = np.random.default_rng(0).integers(256, size=(17, 17, 3), dtype=np.uint8)
    kernel = warp(90, border="reflect")
    assert np.array_equal(compiled(kernel, image), np.rot90(image))
    assert np.array_equal(
        from_unit_tensor(kernel(to_unit_tensor(image)[None])[0], image.dtype), np.rot90(image)
    )


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((120, 57, 3), "uint8"), ((41, 300, 3), "float32"), ((48, 64, 4), "uint8")],
)
def test_arrays_and_tensors_agree(shape, dtype, border):
    array = from_unit_tensor(wedge(*shape)[0], np.dtype(dtype))
    pivot_lean = 1.5 if border == "background" else None
    kernel = Affine(warp(25, 0.9, (0.5, -0.05), pivot_lean).maps, border, torch.tensor([0.8]))
    expected = kernel(to_unit_tensor(array)[None])[0]
    assert (to_unit_tensor(compiled(kernel, array)) - expected).abs().max() <= 1 / 255


@given(st.floats(-180, 180), st.floats(0.2, 3), st.floats(-2, 2), st.sampled_from(BORDERS[:3]))
@settings(max_examples=15)
def test_the_tiles_of_a_large_image_meet(degrees, zoom, shift, border):
    array = np.random.default_rng(0).integers(256, size=(270, 530, 3), dtype=np.uint8)
    kernel = warp(degrees, zoom, (shift, shift / 3), border=border)
    assert (
        to_unit_tensor(compiled(kernel, array)) - kernel(to_unit_tensor(array)[None])
    ).abs().max() < 1.2 / 255


def test_an_object_turns_and_grows_where_it_stands():
    images = wedge(at=(0.3, 0.4))
    before, after = locate(images), locate(warp(70, 1.4, pivot_lean=0.0)(images))
    assert torch.allclose(after.centre, before.centre, atol=0.05)
    assert after.radius.item() == pytest.approx(1.4 * before.radius.item(), rel=0.02)
    assert not torch.allclose(locate(warp(70, 1.4)(images)).centre, before.centre, atol=5)


WARPS = st.builds(
    warp,
    degrees=st.floats(-180, 180),
    zoom=st.floats(0.9, 1.1),
    shift=st.tuples(st.floats(-0.05, 0.05), st.floats(-0.05, 0.05)),
    pivot_lean=st.sampled_from([None, 0.0, 1.0]),
)


@given(WARPS, WARPS)
def test_folding_gives_what_one_warp_after_the_other_does(first, second):
    images = wedge(96, 128)
    stepwise = second.placement(first(images)) @ first.placement(images)
    assert torch.allclose(first.fold(second).placement(images), stepwise, atol=0.25)


@pytest.mark.parametrize("border", ["replicate", "background"])
def test_placement_follows_the_pixels(border):
    images, middle = wedge(), torch.tensor([31.5, 23.5])
    kernel = warp(30, 1.2, (0.1, 0.05), 1.0 if border == "background" else None, border)
    moved = kernel.placement(images)[0] @ torch.cat([locate(images).centre[0] + middle, torch.ones(1)])
    assert torch.allclose(moved[:2], locate(kernel(images)).centre[0] + middle, atol=0.05)


@given(st.floats(-180, 180), st.tuples(st.floats(-2, 2), st.floats(-2, 2)))
def test_the_object_stays_in_the_frame(degrees, shift):
    images = wedge()
    assert area(warp(degrees, shift=shift)(images)) == pytest.approx(area(images), rel=0.05)


def test_only_the_background_border_holds_the_object():
    assert area(warp(shift=(1.0, 0.0), border="replicate")(wedge())) < 1


def test_an_object_too_large_for_the_frame_is_shrunk_not_cut():
    grown = locate(warp(zoom=10.0, pivot_lean=0.0)(wedge()))
    lean = locate(wedge()).lean / locate(wedge()).radius
    assert grown.radius.item() > 2.5 * locate(wedge()).radius.item()
    assert torch.allclose(grown.lean / grown.radius, lean, atol=0.03)


def test_scenery_and_blank_images_move_freely():
    for images in (torch.rand(1, 3, 24, 40), torch.zeros(1, 3, 24, 40)):
        kernel = warp(shift=(0.25, 0.0))
        assert kernel.placement(images)[0, 0, 2].item() == pytest.approx(10)
        array = compiled(kernel, images[0].movedim(0, -1).numpy())
        assert np.allclose(array[:, 10:], images[0].movedim(0, -1)[:, :-10], atol=1e-4)


@pytest.mark.parametrize("border", BORDERS)
def test_gradients_autocast_and_tracing(border):
    images, kernel = wedge().repeat(2, 1, 1, 1).requires_grad_(), warp(20, border=border, count=2)
    expected = kernel(images)
    assert torch.autograd.grad(expected.sum(), images)[0].abs().sum() > 0
    with torch.autocast("cpu"):
        assert torch.allclose(kernel.fold(warp(border=border, count=2))(images), expected, atol=1e-5)
    assert kernel(images.bfloat16()).dtype == torch.bfloat16
    assert warp(border=border, count=0)(images[:0]).shape == (0, 3, 48, 64)
    # Meta tensors hold no data, so any host synchronisation fails on them.
    assert Affine(kernel.maps.to("meta"), border)(images.to("meta")).shape == images.shape
    assert torch.allclose(torch.compile(kernel.__call__, backend="eager", fullgraph=True)(images), expected)


def test_a_description_separates_the_pose_from_the_look():
    near, far = describe(wedge(96, 96, reach=0.3), 16), describe(wedge(96, 96, at=(0.7, 0.3)), 16)
    turned = describe(wedge(96, 96, reach=0.3).rot90(1, (2, 3)), 16)
    assert (near - far)[:, :POSE_FEATURES].abs().mean() > 0.2
    assert (near - far)[:, POSE_FEATURES:].abs().mean() < 0.3 * (near - turned)[
        :, POSE_FEATURES:
    ].abs().mean()
