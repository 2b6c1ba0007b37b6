"""Images and augmenters that the tests of the transforms share."""

from functools import cache

import numpy as np
import torch

from edt_augment import Augmenter
from edt_augment.algebra import Factor, Grid
from edt_augment.model.actions import Actions
from tests.benchmarks import handmade as made

# Augmenters are never changed by a test, so each is built once.
handmade = cache(made.handmade)


@torch.no_grad()
def turning(degrees):
    """Its factor "turn" goes from "level" to "turned" anticlockwise, about the image's centre."""
    factor, angle = Factor("turn", ("level", "turned")), torch.tensor([0, np.radians(degrees)]).float()
    turns = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], 1).view(2, 2, 2)
    family = made.WarpFamily(factor, 3, motion=["rotation"], border=[0.0])
    family.set_maps(made.warp_maps(turns, torch.zeros(2, 2), None))
    return Augmenter(
        Grid([factor], np.array([[0], [1]])), [], Actions({0: family}, {0: made.reader(2, 3)}), 3
    )


def noise(height=24, width=40, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def square():
    """A 24 x 40 image with one square, its mask, and its box as x1, y1, x2, y2."""
    mask = np.zeros((24, 40), np.uint8)
    mask[8:16, 12:20] = 1
    return mask[..., None] * np.array([250, 200, 150], np.uint8), mask, [12, 8, 20, 16]


def planes(array):
    return torch.from_numpy(array).movedim(-1, -3).contiguous()


def bounds(mask):
    rows, columns = np.nonzero(np.asarray(mask))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def overlap(first, second):
    first, second = np.asarray(first, bool), np.asarray(second, bool)
    return (first & second).sum() / (first | second).sum()


class Repeated(torch.utils.data.Dataset):
    """One image 32 times, through a pipeline of either library."""

    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __len__(self):
        return 32

    def __getitem__(self, index):
        sample = {"image": noise(), "factors": {"matrix": "a"}}
        result = (
            self.pipeline(sample) if isinstance(self.pipeline, torch.nn.Module) else self.pipeline(**sample)
        )
        return {
            "image": result["image"],
            "value": result["factors"]["matrix"],
        }
