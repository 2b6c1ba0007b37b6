"""Blur, sharpening and noise; and the features of an image that show them.

Filters act on *planes*: brightness, and the differences between channels. They are symmetric from left to
right and from top to bottom, so a quarter of their taps, or of their spectrum, describes them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.recording import is_recording
from edt_augment.kernels.base import Kernel

# A spectrum has this many frequencies along each side, from 0 to half a cycle per pixel.
FREQUENCIES = 17
LARGEST_RADIUS = 12
NOISE_RADIUS = 3
# The factors by which an image may have been resized. Any closer to 1 is not worth allowing for.
ZOOMS = (*(2 ** (step / 4) for step in range(-12, -1)), 1.0, *(2 ** (step / 4) for step in range(2, 9)))
NATIVE = ZOOMS.index(1.0)
_ZOOM_STEPS = tuple(pairwise((*ZOOMS, 1.2 * ZOOMS[-1])))
# Each row of an image's noise is a stretch of this. NumPy never changes the stream of `RandomState`.
WHITE_NOISE = np.random.RandomState(0).standard_normal(1 << 16).astype(np.float32)
SEEDS = 1 << 24
# Features come from the central blocks of an image, and from a margin around them.
BLOCK, MARGIN, MOST_BLOCKS = 8, 4, 7
WINDOW = MOST_BLOCKS * BLOCK + 2 * MARGIN
POOLINGS, SEEN_PLANES, BANDS = 3, 3, 5
# Less energy than this in a band is the rounding to 8 bits.
FAINTEST = (0.25 / 255) ** 2


def plane_basis(channels: int) -> Tensor:
    """The orthonormal (C, C) map from channels to planes. The first plane is brightness."""
    steps = torch.arange(channels, dtype=torch.float32)
    return F.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / channels), dim=1)


def mixed(weights: Tensor, images: Tensor) -> Tensor:
    """(P, C) mixes of the channels of (B, C, H, W) images."""
    return (weights @ images.flatten(2)).unflatten(2, images.shape[2:])


def zoom_of(height: int, width: int, native: Sequence[float] | None) -> int:
    """The place in `ZOOMS` of the resizing that would have given an image this size.

    Args:
        native: the least and the greatest log2 of the side of a square as large as a fitted image.
            None takes every image to be at the fitted scale.
    """
    # Comparisons alone, which torch.compile can make on a size that varies.
    for place, (zoom, above) in enumerate(_ZOOM_STEPS):
        if native is not None and height * width < zoom * above * 4 ** native[0 if place < NATIVE else 1]:
            return place
    # Far larger images are wider views, such as whole slides.
    return NATIVE


def radius_at(radius: int, zoom: float) -> int:
    return min(max(math.ceil(radius * zoom), min(radius, 2)), LARGEST_RADIUS)


def tap_map(radius: int, zoom: float, of_image: bool = True) -> Tensor:
    """(R + 1, FREQUENCIES): from gains along one side to the nearest filter for an image resized so."""
    wanted = np.linspace(0, 0.5, 4 * FREQUENCIES - 3)
    # Enlarging leaves nothing above the frequencies that the image had.
    known = [*np.linspace(0, 0.5, FREQUENCIES), 0.8]
    stretch = np.stack([np.interp(wanted * zoom, known, row) for row in np.eye(FREQUENCIES, len(known))], 1)
    # Images hold most at low frequencies, and their mean must stay as it is.
    weights = np.where(wanted > 0, 1 / np.sqrt(wanted + 0.1), 1e4)[:, None] if of_image else 1
    gains = tap_gains(radius_at(radius, zoom), wanted)
    return torch.from_numpy(np.linalg.lstsq(weights * gains, weights * stretch, rcond=None)[0]).float()


def tap_gains(radius: int, frequencies: np.ndarray) -> np.ndarray:
    """(frequencies, R + 1): what each tap and its mirror image add to the gains along one side."""
    offsets = np.arange(radius + 1)
    return np.cos(2 * np.pi * frequencies[:, None] * offsets) * np.where(offsets, 2, 1)


def noise_start(seed: Any, row: Any, plane: Any) -> Any:
    """Where a row's white noise starts, for integers or tensors of them. Nothing overflows 64 bits."""
    mixture = (seed * 48271 + row * 69621 + plane * 742938285 + 950706376) % 2147483647
    mixture = (mixture * mixture + seed) % 2147483647
    return mixture * mixture % 2147483647 % 65536


@dataclass(frozen=True)
class Grain:
    """Noise, which depends on a pixel's place in the image and not on the image's size.

    Attributes:
        taps: as in `Detail`. They shape white noise.
        response: (B, 4). A channel's noise is multiplied by a quadratic in its level, of which these are the
            coefficients, plus the last number times the slope of the brightness before the filter.
        seeds: (B,) integers below `SEEDS`.
        white: `WHITE_NOISE`.
    """

    taps: Tensor
    response: Tensor
    seeds: Tensor
    white: Tensor

    def planes(self, like: Tensor) -> Tensor:
        margin, device = self.taps.shape[-1] - 1, like.device
        rows, columns = (torch.arange(-margin, side + margin, device=device) for side in like.shape[2:])
        planes = torch.arange(like.shape[1], device=device)
        starts = noise_start(self.seeds[:, None, None], rows, planes[:, None])
        places = (starts[..., None].int() + columns.int()) & (len(self.white) - 1)
        return _filtered(self.white[places], self.taps)

    def strength(self, levels: Tensor, brightness: Tensor) -> Tensor:
        padded = F.pad(brightness, (1,) * 4, mode="replicate")
        across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        constant, linear, square, by_slope = self.response[:, :, None, None, None].unbind(1)
        slope = (across.square() + down.square() + 1e-12).sqrt()
        return (constant + levels * (linear + levels * square)).clamp_min(0) + by_slope * slope


@dataclass(frozen=True)
class Detail(Kernel):
    """A filter on each plane, with the border repeated, and then any noise.

    Attributes:
        basis: `plane_basis`.
        taps: (B, C, R + 1, R + 1), from the centre outwards.
        limits: (B, C) the most by which the filter may change a plane.
    """

    basis: Tensor
    taps: Tensor
    limits: Tensor
    grain: Grain | None = None

    def __call__(self, images: Tensor) -> Tensor:
        planes = mixed(self.basis, images)
        padded = F.pad(planes, (self.taps.shape[-1] - 1,) * 4, mode="replicate")
        limit = self.limits[..., None, None]
        smooth = _filtered(padded, self.taps).clamp(planes - limit, planes + limit)
        result = mixed(self.basis.T, smooth)
        if self.grain is not None:
            noise = mixed(self.basis.T, self.grain.planes(images))
            result = torch.addcmul(result, noise, self.grain.strength(result, planes[:, :1]))
        return result.clamp(0, 1)


def _filtered_by_mirrors(padded: Tensor, taps: Tensor) -> Tensor:
    """A graph cannot hold a convolution with as many groups as a batch of any size has images."""
    radius = taps.shape[-1] - 1

    def both_sides(planes: Tensor, dim: int, offset: int) -> Tensor:
        length = planes.shape[dim] - 2 * radius
        after = planes.narrow(dim, radius + offset, length)
        return after + planes.narrow(dim, radius - offset, length) if offset else after

    rows = torch.stack([both_sides(padded, 2, y) for y in range(radius + 1)], 2)
    columns = (taps.mT @ rows.flatten(3)).view(rows.shape).unbind(2)
    return sum((both_sides(columns[x], 3, x) for x in range(1, radius + 1)), both_sides(columns[0], 3, 0))


def _filtered(padded: Tensor, taps: Tensor) -> Tensor:
    if is_recording():
        return _filtered_by_mirrors(padded, taps)
    mirror = torch.arange(1 - taps.shape[-1], taps.shape[-1], device=taps.device).abs()
    filters = taps[..., mirror, :][..., mirror]
    filters = filters.flatten(0, 1)[:, None]
    return F.conv2d(padded.flatten(0, 1)[None], filters, groups=len(filters))[0].unflatten(0, taps.shape[:2])


def feature_count(channels: int) -> int:
    return POOLINGS * min(channels, SEEN_PLANES) * BANDS


def detail_features(images: Tensor) -> Tensor:
    """How much detail the centres of (B, C, H, W) floats in [0, 1] hold, pixel for pixel.

    Returns:
        (B, POOLINGS * planes * BANDS) logarithms of amplitudes. The poolings stress the busiest blocks, none,
        and the flattest. The bands are the finest chequer, the finest changes across and down, and changes
        over two and four pixels.
    """
    for dim in (2, 3):
        length = images.shape[dim]
        span = min(max((length - 2 * MARGIN) // BLOCK, 1), MOST_BLOCKS) * BLOCK + 2 * MARGIN
        picks = torch.arange(span, device=images.device) + (length - span) // 2
        images = images.index_select(dim, picks.clamp(0, length - 1))
    planes = mixed(plane_basis(images.shape[1])[:SEEN_PLANES].to(images), images)
    height, width = (length - 2 * MARGIN for length in planes.shape[2:])

    def near(down: int, across: int) -> Tensor:
        return planes[..., MARGIN + down :, MARGIN + across :][..., :height, :width]

    def ring(step: int) -> Tensor:
        return near(-step, 0) + near(step, 0) + near(0, -step) + near(0, step)

    centre, corners = near(0, 0), near(-1, -1) + near(-1, 1) + near(1, -1) + near(1, 1)
    bands = (
        (4 * centre - 2 * ring(1) + corners) / 6,
        (2 * centre - near(0, -1) - near(0, 1)) / 2,
        (2 * centre - near(-1, 0) - near(1, 0)) / 2,
        centre - ring(2) / 4,
        centre - ring(4) / 4,
    )
    energies = torch.stack([F.avg_pool2d(band.square(), BLOCK).flatten(2) for band in bands], 2) + FAINTEST
    pooled = energies.mean(3).sqrt(), energies.sqrt().mean(3), 1 / energies.rsqrt().mean(3)
    return torch.stack(pooled, 1).flatten(1).log()
