"""What two values' patches hold at each frequency, in all their parts and in the flat ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.detail import COARSE
from edt_augment.fitting.alignment import REACH, shifted
from edt_augment.fitting.detail.links import Link
from edt_augment.kernels.detail import FREQUENCIES, mixed, plane_basis

PERIOD = 2 * (FREQUENCIES - 1)
FLAT_SHARE = 0.25
# Keeps ratios finite where an image is blank. It is a tenth of the power of rounding to 8 bits.
FAINTEST = 0.1 / 12 / 255**2
# Pairs of this `likeness` can be compared pixel by pixel. At the second, they differ only in tone and detail.
IN_REGISTER, ALIKE = 0.6, 0.85
# A shift must leave at most this share of a pair's mismatch.
CLEARLY_CLOSER = 0.6


@dataclass(frozen=True)
class Spectra:
    """One link's. White noise has its variance at every frequency.

    Attributes:
        arrived, real: (2, C, F, F) power in all blocks, and in the flattest.
        shared, own: (C, F, F) the cross power of pairs, and their source's power; None unless in register.
    """

    arrived: Tensor
    real: Tensor
    shared: Tensor | None = None
    own: Tensor | None = None

    @classmethod
    def of(cls, link: Link, paired: bool) -> "Spectra":
        arrived, real = link.arrived, link.real
        if not paired:
            before, after, _ = _powers(arrived, real)
            before = before * _chance_contrast(before, after)
            return cls(_strata(before, _busyness(before)), _strata(after, _busyness(after)))
        real = aligned(real, arrived)
        before, after, cross = _powers(arrived, real)
        busyness = _busyness(before + after)
        # Each pair counts by its relative error, so that a few mismatched ones do not drag the filter.
        errors = (arrived - real).var((2, 3)).mean(1)
        weights = F.normalize(1 / (errors + 0.5 * errors.median() + FAINTEST), 1, 0)
        shared, own = (torch.tensordot(weights, each.mean(1), 1) for each in (cross, before))
        return cls(_strata(before, busyness), _strata(after, busyness), shared + FAINTEST, own + FAINTEST)


def aligned(moving: Tensor, fixed: Tensor) -> Tensor:
    """Shifted where that clearly helps. It compares brightness, since a blurred image has no edges."""
    first, second = (each.mean(1) - each.mean((1, 2, 3))[:, None, None] for each in (moving, fixed))
    inner = second[:, REACH:-REACH, REACH:-REACH].flatten(1)
    height, width = (side - 2 * REACH for side in first.shape[1:])
    shifts = torch.cartesian_prod(*[torch.arange(2 * REACH + 1)] * 2)
    views = (first[:, y : y + height, x : x + width].flatten(1) for y, x in shifts.tolist())
    errors = torch.stack(
        [(1 - torch.linalg.vecdot(F.normalize(view), F.normalize(inner))) for view in views], 1
    )
    errors[:, len(shifts) // 2] = CLEARLY_CLOSER * errors[:, len(shifts) // 2] - 1e-4
    return shifted(moving, shifts[errors.argmin(1)] - REACH)


def likeness(first: Tensor, second: Tensor) -> float:
    """The median correlation of pairs of patches, slightly blurred, in the half that shows most."""
    first, second = (F.avg_pool2d(each, 4, 2, ceil_mode=True) for each in (first, second))
    first, second = ((each - each.mean((2, 3), keepdim=True)).flatten(1) for each in (first, second))
    contrast = first.norm(dim=1) + second.norm(dim=1)
    return float(F.cosine_similarity(first, second)[contrast >= contrast.median()].median())


def _powers(first: Tensor, second: Tensor) -> Iterator[Tensor]:
    """The power of each, and their cross power. A few patches at a time stay in the processor's cache."""
    parts = zip(map(_waves, first.split(16)), map(_waves, second.split(16)), strict=True)
    return map(torch.cat, zip(*((_power(x, x), _power(y, y), _power(x, y)) for x, y in parts), strict=True))


def _waves(patches: Tensor) -> Tensor:
    """(n, blocks, C, PERIOD, PERIOD) Fourier transforms of a block in each corner.

    They are taken of the gradient, as one complex image, or the strong low frequencies would leak into all.
    """
    planes = mixed(plane_basis(patches.shape[1]), patches)
    blocks = torch.complex(planes.diff(dim=3)[:, :, :-1], planes.diff(dim=2)[..., :-1])
    windows, responses = [], []
    for dim in (2, 3):
        side = min(blocks.shape[dim], PERIOD - 1)
        blocks = blocks.unfold(dim, side, max(blocks.shape[dim] - side, 1))
        window = F.normalize(torch.hann_window(side + 2, periodic=False)[1:-1], dim=0)
        windows.append(window)
        responses.append(
            2 - 2 * (window[1:] @ window[:-1]) * torch.cos(torch.arange(PERIOD) * 2 * torch.pi / PERIOD)
        )
    blocks = blocks.flatten(2, 3).transpose(1, 2) * torch.outer(*windows)
    return torch.fft.fft2(blocks, (PERIOD, PERIOD)) * (responses[0][:, None] + responses[1]).rsqrt()


def _power(first: Tensor, second: Tensor) -> Tensor:
    """(n, blocks, C, F, F), averaged over the mirror images of each frequency."""
    steps = torch.arange(FREQUENCIES)
    fold = (F.one_hot(steps, PERIOD) + F.one_hot(-steps % PERIOD, PERIOD)) / 2
    return fold @ torch.addcmul(first.real * second.real, first.imag, second.imag) @ fold.T


def _busyness(power: Tensor) -> Tensor:
    """By the frequencies that blur and noise change least."""
    return power[..., :COARSE, :COARSE].sum((2, 3, 4)) + FAINTEST


def _chance_contrast(before: Tensor, after: Tensor) -> Tensor:
    """The part of a ratio in contrast that another choice of scenes could have made."""
    first, second = (_busyness(power).mean(1).sqrt() for power in (before, after))
    variance = sum(each.var(correction=0) / each.mean().square() / len(each) for each in (first, second))
    gap = (second.mean() / first.mean()).log()
    return (2 * gap * (9 * variance / (gap.square() + 1e-12)).clamp_max(1)).exp()


def _strata(power: Tensor, busyness: Tensor) -> Tensor:
    power, busyness = power.flatten(0, 1), busyness.flatten()
    # A few very busy blocks would otherwise be all that counts.
    weights = (busyness + busyness.mean() / 4).rsqrt()
    flat = (busyness <= busyness.quantile(FLAT_SHARE)).float()
    return torch.tensordot(F.normalize(torch.stack([weights, flat]), 1), power, 1) + FAINTEST
