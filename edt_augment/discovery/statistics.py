"""Features from fixed filters, which need no download. Images are (B, 3, 64, 64) floats in [0, 1].

The units matter: a difference of 1 is plain to see, and one of 0.1 is not.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIDE = 64
_QUANTILES = np.array([0.03, 0.25, 0.5, 0.75, 0.97])
# Brightness, red against green, and yellow against blue.
_OPPONENTS = [[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]]
_UNITS_PER_RANGE = 6
# Added before a logarithm, so that rounding to 8 bits makes no difference.
_FAINTEST = 0.004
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
    levels = [_quantiles(small.flatten(2)), rim.mean(2), centre.mean(2)]
    sizes = [small.flatten(2).std(2), rim.std(2), _quantiles(small[:, 1:].abs().sum(1).flatten(1))]
    for _ in range(_BANDS):
        coarser = functional.avg_pool2d(planes, 2)
        band = (planes - functional.interpolate(coarser, scale_factor=2, mode="bilinear")).abs()
        # The typical pixel tells of grain and texture, the extreme one of edges.
        sizes += [band.mean((2, 3)), _quantiles(band[:, 0].flatten(1))[:, 1:]]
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


def _quantiles(values: Tensor) -> Tensor:
    # NumPy sorts many short rows several times faster than torch does.
    places = (_QUANTILES * values.shape[-1]).astype(int)
    return torch.from_numpy(np.sort(values.numpy())[..., places])
