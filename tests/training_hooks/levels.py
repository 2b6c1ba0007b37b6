"""A world whose actions are exact: an image is one grey, and each value of "level" is a little brighter."""

import numpy as np
import torch

from edt_augment.algebra import Factor, Grid
from edt_augment.augmenter import Augmenter
from edt_augment.families.colour import ColourFamily
from edt_augment.model.actions import Actions
from tests.benchmarks.handmade import reader

STEP = 0.05


@torch.no_grad()
def level_augmenter(kind="ordered", labels=("level",), values=(0, 1, 2, 3, 4)):
    factors = [Factor("level", values, kind), Factor("other", ("a", "b", "c"))]
    family = ColourFamily(factors[0], 3, matrix=True)
    family.matrix_in[..., -1] = -STEP * torch.arange(5)[:, None]
    family.matrix_out[..., -1] = STEP * torch.arange(5)[:, None]
    grid = Grid(factors, np.array([[code, 0] for code in range(5)]))
    return Augmenter(grid, labels, Actions({0: family}, {0: reader(5, 3)}), 3)


def level_images(codes):
    return (0.4 + STEP * codes).view(-1, 1, 1, 1).repeat(1, 3, 4, 4)


def level_of(images):
    return (images.mean((1, 2, 3)) - 0.4) / STEP


def level_logits(images):
    return -30 * (level_of(images)[:, None] - torch.arange(5)).square()
