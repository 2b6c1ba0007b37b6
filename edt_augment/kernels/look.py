"""Measuring an image's look, and giving it another.

A *look* is a row of numbers: the brightness halfway between the image's dark and light parts, the log of the
span between those, the log of how far colours stray from their tint, and the tint at each of `TONES`
brightnesses. A *tint* is a colour less its brightness. Unlike a mean or a covariance, a look hardly depends
on how much of the frame the dark and the light parts take up.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from edt_augment.kernels.base import Kernel

TONES = 4
# A look is measured on at most this many pixels along each side.
SIDE = 32
# Added before a logarithm, so that a blank or a grey image has a look too.
FAINTEST_SPAN, FAINTEST_STRAY = 0.02, 0.005
# Gives a tone that no pixel has the tint of its neighbours.
SMOOTHNESS = 0.002
# The log of the most by which a measured look changes contrast, and colours' strays from their tint.
MOST_CHANGE = math.log(3)


def look_size(channels: int) -> int:
    return 3 + TONES * channels


def looks_of(images: Tensor) -> Tensor:
    """The (B, F) looks of (B, C, H, W) floats in [0, 1]."""
    for dim in (2, 3):
        count = min(images.shape[dim], SIDE)
        picks = (2 * torch.arange(count, device=images.device) + 1) * images.shape[dim] // (2 * count)
        images = images.index_select(dim, picks)
    pixels = images.flatten(2)
    levels = pixels.mean(1, keepdim=True)
    mean = levels.mean(2, keepdim=True)
    above, below = (
        side.pow(3).sum(2, keepdim=True) / (side.square().sum(2, keepdim=True) + 1e-6)
        for side in ((levels - mean).relu(), (mean - levels).relu())
    )
    middle, span = mean + (above - below) / 2, above + below + FAINTEST_SPAN
    shares, colours = _shares(levels, middle, span), pixels - levels
    steps = torch.eye(TONES, device=images.device).diff(dim=0)
    normal = shares @ shares.mT + SMOOTHNESS * pixels.shape[2] * steps.T @ steps
    tints = torch.linalg.inv_ex(normal)[0] @ shares @ colours.mT
    stray = ((colours - tints.mT @ shares).square().mean((1, 2), keepdim=True) + FAINTEST_STRAY**2).log() / 2
    return torch.cat([part.flatten(1) for part in (middle, span.log(), stray, tints)], 1)


def _shares(levels: Tensor, middle: Tensor, span: Tensor) -> Tensor:
    """(B, TONES, N): how much each of the (B, 1, N) brightnesses has of each tone."""
    places = ((levels - middle) / span + 0.5).clamp(0, 1) * (TONES - 1)
    return (1 - (places - torch.arange(TONES, device=levels.device)[:, None]).abs()).relu()


@dataclass(frozen=True)
class Recolour(Kernel):
    """The map of colours from one (B, F) look to another. Brightness changes linearly, so shapes stay."""

    old: Tensor
    new: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        old, new, pixels = self.old[..., None], self.new[..., None], images.flatten(2)
        levels, change = pixels.mean(1, keepdim=True), new - old
        gain, span = change[:, 2:3].clamp(-MOST_CHANGE, MOST_CHANGE).exp(), new[:, 1:2].exp().clamp_max(1)
        # Neither end is pushed out of range, where its contents would be clipped.
        middle = new[:, :1].minimum(1 - (span - FAINTEST_SPAN) / 2).maximum((span - FAINTEST_SPAN) / 2)
        shifts = (new[:, 3:] - gain * old[:, 3:])[..., 0].unflatten(1, (TONES, -1))
        result = middle + change[:, 1:2].exp() * (levels - old[:, :1]) + gain * (pixels - levels)
        shares = _shares(levels, old[:, :1], old[:, 1:2].exp())
        return torch.baddbmm(result, shifts.mT, shares).clamp(0, 1).view(images.shape)


@dataclass(frozen=True)
class Relook(Kernel):
    """Measures each image's look, and changes it to `look @ keep + donors`.

    Attributes:
        donors: (B, F).
        keep: (F, F), the part of its own look that an image keeps, because it shows its class.
        chosen: (B,) whether to change it at all.
    """

    donors: Tensor
    keep: Tensor
    chosen: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        old = looks_of(images.detach())
        change = old @ self.keep + self.donors - old
        # Contrast that differs this much is content, as between bare glass and tissue, so the change fades.
        share = (2 - change[:, 1:2].abs() / MOST_CHANGE).clamp(0, 1)
        return Recolour(old, old + share * change)(images).where(self.chosen[:, None, None, None], images)
