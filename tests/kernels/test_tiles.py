"""A very large image is made in tiles, and must come out as it would whole."""

import cv2
import numpy as np
import pytest
import torch

from edt_augment.kernels import tiles
from edt_augment.kernels.compiled.base import Step, run_steps
from tests.benchmarks import handmade as made
from tests.transforms.pictures import handmade, noise, planes

# A textured object on a plain ground, brighter towards the bottom.
IMAGE = np.full((150, 100, 3), 30, np.uint8)
IMAGE[20:120, 30:80] = cv2.resize(noise(20, 10), (50, 100)) * np.linspace(0.4, 1, 100)[:, None, None]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "LARGE_PIXELS", 10_000)
    monkeypatch.setattr(tiles, "TILE_PIXELS", 2_000)
    monkeypatch.setattr(tiles, "_WINDOW_COLUMNS", 30)


def error_against_torch(augmenter, image=IMAGE, measure=np.max):
    target, source = (dict.fromkeys(augmenter.learned, value) for value in "ea")
    whole = made.in_levels(augmenter.apply((planes(IMAGE) / 255).requires_grad_(), target, source))
    assert np.abs(whole - IMAGE).max() > 20
    return measure(np.abs(made.in_levels(augmenter.apply(image, target, source)) - whole))


@pytest.mark.parametrize(
    "forms", [("mirrored warp", "gain and offset", "levelled"), ("object warp", "table"), ("levelled",)]
)
def test_tiles_leave_no_seams(forms):
    assert error_against_torch(handmade(*forms)) < 1


def test_a_tensor_is_tiled_in_planes():
    assert error_against_torch(handmade("gain", "matrix"), planes(IMAGE)) < 1


@pytest.mark.parametrize(("frame", "moves"), [("image", True), ("image", False), ("object", True)])
def test_a_network_edits_tiles_from_an_overview(frame, moves, monkeypatch):
    augmenter = made.handmade("network")
    family = augmenter.family("network")
    family.settings |= {"frame": frame, "moves": moves}
    family.network.embedding.affine.normal_(std=0.1)
    assert error_against_torch(augmenter) < 1
    monkeypatch.setattr(tiles, "OVERVIEW_PIXELS", IMAGE[..., 0].size // 2)
    assert error_against_torch(augmenter, measure=np.mean) < 2


class Blur(Step):
    def __call__(self, images, out):
        out[0] = torch.tensor(cv2.blur(images[0], (7, 7))) / (255 if out.dtype.kind == "f" else 1)


def test_a_step_that_knows_no_tiles_takes_the_whole_image():
    out = np.empty_like(IMAGE[None])
    run_steps([Blur()], IMAGE[None], out)
    assert (out[0] == cv2.blur(IMAGE, (7, 7))).all()


def test_a_look_is_that_of_the_whole_image(monkeypatch):
    augmenter, donor = handmade("matrix"), IMAGE[..., ::-1] // 2
    in_tiles = augmenter.apply(IMAGE, like=donor)
    monkeypatch.setattr(tiles, "LARGE_PIXELS", IMAGE.size)
    assert (in_tiles == augmenter.apply(IMAGE, like=donor)).all()
    assert (in_tiles != augmenter.apply(IMAGE, like=IMAGE)).any()
