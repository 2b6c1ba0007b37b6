"""Features from fixed filters, which need no download. Images are (B, 3, 64, 64) floats in [0, 1].

The units matter: a difference of 1 is plain to see, and one of 0.1 is not. Each feature also changes smoothly
with the image, since a jump would pass for a gap between two looks.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIDE = 64
LOOK_FEATURES = 60
# Where sorted values are cut into the slices that are averaged.
_SLICES = np.array([0, 0.1, 0.35, 0.65, 0.9])
# Brightness, red against green, and yellow against blue.
_OPPONENTS = [[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]]
_UNITS_PER_RANGE = 6
# Added before a logarithm, so that rounding to 8 bits makes no difference.
_FAINTEST = 0.004
# A part of an image counts as flat once it is this much fainter than the whole.
_FLAT = 0.1
_BANDS = 4
_RIM = 3
_DIRECTIONS = 8


def look_statistics(images: Tensor) -> Tensor:
    """(B, F) colour, contrast and detail, which say little of the shape that an image shows."""
    planes = torch.einsum("oc,bchw->bohw", images.new_tensor(_OPPONENTS), images)
    small = functional.avg_pool2d(planes, 2)
    inside = torch.zeros(small.shape[2:], dtype=torch.bool)
    inside[_RIM:-_RIM, _RIM:-_RIM] = True
    rim, quarter = small[..., ~inside], len(inside) // 4
    centre = small[..., quarter:-quarter, quarter:-quarter].flatten(2)
    levels = [_slices(small.flatten(2)), rim.mean(2), centre.mean(2)]
    spread = small.flatten(2).std(2)
    sizes = [spread, rim.std(2) + 3 * _FLAT * spread, _sizes(small[:, 1:].abs().sum(1))]
    for _ in range(_BANDS):
        coarser = functional.avg_pool2d(planes, 2)
        band = (planes - functional.interpolate(coarser, scale_factor=2, mode="bilinear")).abs()
        # The typical pixel tells of grain and texture, the extreme one of edges.
        sizes += [band.mean((2, 3)), _sizes(band[:, 0])[:, 1:]]
        planes = coarser
    return torch.cat(
        [_UNITS_PER_RANGE * level.flatten(1) for level in levels]
        + [(size.flatten(1) + _FAINTEST).log() for size in sizes],
        1,
    )


def shape_statistics(images: Tensor) -> Tensor:
    """(B, F) how much edge runs in each direction, in each part of the image."""
    down, across = torch.gradient(functional.avg_pool2d(images, 2).mean(1, keepdim=True), dim=(2, 3))
    bins = (torch.atan2(down, across) * _DIRECTIONS / math.pi).round().long() % _DIRECTIONS
    edges = down.new_zeros(len(down), _DIRECTIONS, *down.shape[2:]).scatter(1, bins, down.hypot(across))
    shares = functional.normalize(functional.adaptive_avg_pool2d(edges, 4).flatten(1), p=1)
    return (shares * shares.shape[1]).sqrt()


def _sizes(plane: Tensor) -> Tensor:
    return _slices(plane.flatten(1)) + _FLAT * plane.mean((1, 2))[:, None]


def _slices(values: Tensor) -> Tensor:
    """Like quantiles, which would jump where an image has two tones."""
    starts = (_SLICES * values.shape[-1]).astype(int)
    # NumPy sorts many short rows several times faster than torch does.
    totals = np.add.reduceat(np.sort(values.numpy()), starts, -1)
    return torch.from_numpy(totals / np.diff(starts, append=values.shape[-1])).float()
