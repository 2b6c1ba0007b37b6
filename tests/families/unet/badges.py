"""Tiny scenes with two badges, whose colours no map of the whole image explains."""

import itertools

import cv2
import numpy as np
import torch

from edt_augment._support.formats import to_unit_tensor
from edt_augment.algebra import Factor, row_ids
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.unet.training import fit_unets

INKS = np.array([(230, 30, 30), (30, 230, 30), (30, 30, 230)])
FACTORS = (Factor("left", (0, 1, 2)), Factor("right", (0, 1, 2)))
LEFT, RIGHT = np.s_[..., 2:10, 1:7], np.s_[..., 6:14, 9:15]
QUICK = {"width": 8, "steps": 110, "learning_rate": 0.008}


def draw(scenes, cells, size=16):
    """(N, size, size, 3) uint8. Equal scenes have the same background."""
    images = []
    for scene, (left, right) in zip(scenes, cells, strict=True):
        background = cv2.resize(
            np.random.default_rng(scene).integers(256, size=(4, 4, 3), dtype=np.uint8), (16, 16)
        )
        planes = background.transpose(2, 0, 1)
        planes[LEFT], planes[RIGHT] = INKS[left, :, None, None], INKS[right, :, None, None]
        images.append(background.repeat(size // 16, 0).repeat(size // 16, 1))
    return np.stack(images)


def scenes_in_every_cell(count):
    rows = np.array(list(itertools.product(range(count), range(3), range(3))))
    return rows[:, 0], rows[:, 1:]


def as_evidence(images, cells, groups, factors=FACTORS, axis=0, exact=True):
    images = to_unit_tensor(images).half()
    groups = torch.tensor(groups)
    return Evidence(factors, axis, images, images, torch.tensor(cells), groups, exact, subjects=groups)


def evidence(axis=0, exact=True, count=24):
    """Exact pairs, or cells in which no two images share a background."""
    scenes, cells = scenes_in_every_cell(count)
    other = cells[:, 1 - axis]
    groups = row_ids(np.stack([scenes, other], 1)) if exact else other
    return as_evidence(
        draw(scenes if exact else range(len(cells)), cells), cells, groups, axis=axis, exact=exact
    )


def fit(part, context=None, **settings):
    context = FitContext(**(context or {}), unet=QUICK | settings)
    return fit_unets({part.factor.name: part}, context)[part.factor.name]


def new_pairs(size=16):
    """Images of new scenes, their left codes, other codes, and the true outcomes."""
    scenes, cells = scenes_in_every_cell(4)
    changed = np.stack([(cells[:, 0] + 1 + scenes % 2) % 3, cells[:, 1]], 1)
    before, after = (to_unit_tensor(draw(scenes + 1000, codes, size)) for codes in (cells, changed))
    return before, torch.tensor(cells[:, 0]), torch.tensor(changed[:, 0]), after


@torch.no_grad()
def remaining(family, size=16):
    """The share of the left badge's change that the family gets wrong in new scenes."""
    before, source, target, after = new_pairs(size)
    return float((family(before, source, target) - after).abs().mean() / (before - after).abs().mean())
