"""Whether values differ in detail, and how much of that an action removes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from edt_augment.families import Family
from edt_augment.fitting.batches import in_batches, in_eight_bits
from edt_augment.fitting.detail.links import Link
from edt_augment.kernels.detail import BANDS, POOLINGS, SEEN_PLANES, detail_features, mixed, plane_basis

# A difference of amplitudes matters above this logarithm, about 15 %, and beyond so many standard errors.
MATERIAL, STANDARD_ERRORS = 0.14, 3.5
# Between cells it must also be this many of the images' own standard deviations, or it may be their content.
LEAST_CONTRAST = 0.7
# Nobody sees a change in detail that stays below this amplitude.
VISIBLE = 0.5 / 255
# Less contrast than this may be noise alone.
LEAST_PICTURE = 8 / 255


def differ(links: Sequence[Link], exact: bool) -> bool:
    """Whether some value has more of some detail than another, whichever of them is moved to the other.

    What an earlier part does both ways, as a warp blurs, is no difference between the values.
    """
    for forth, back in zip(links[::2], links[1::2], strict=True):
        (one, sure), (other, also_sure) = (_sure_gaps(link, exact) for link in (forth, back))
        if (sure & also_sure & (one * other < 0)).any():
            return True
    return False


def error(links: Sequence[Link], exact: bool, family: Family | None = None) -> float:
    """The root mean square of the gaps in log amplitude, for random draws, less what chance would give."""
    squares = []
    for link in links:
        images = link.moved(family, drawn=True) if family else link.arrived
        gaps, variance, _ = _gaps(images, link.real, exact)
        squares.append((gaps.square() - variance).mean())
    return float(torch.stack(squares).mean().clamp_min(0).sqrt())


def _sure_gaps(link: Link, exact: bool) -> tuple[Tensor, Tensor]:
    gaps, variance, spread = _gaps(link.arrived, link.real, exact)
    count = len(link.real)
    # A few images say little about their own spread.
    sure = gaps.abs() > MATERIAL + STANDARD_ERRORS * (1 + 3 / count) * variance.sqrt()
    return gaps, sure & (count > 2) & (exact | (gaps.abs() > LEAST_CONTRAST * spread))


def _gaps(images: Tensor, real: Tensor, exact: bool) -> tuple[Tensor, Tensor, Tensor]:
    """For each feature, the mean gap, its variance, and the standard deviation among the images."""
    first, second = _shapes(images), _shapes(real)
    correction = int(len(real) > 1)
    apart = first.var(0, correction=correction) + second.var(0, correction=correction)
    variance = (second - first).var(0, correction=correction) if exact else apart
    return (second - first).mean(0), variance / len(real), (apart / 2).sqrt()


def _shapes(images: Tensor) -> Tensor:
    """Each plane's bands over its contrast, which it is colour's work to match."""
    images = in_eight_bits(images)
    features = in_batches(detail_features, images, size=32).view(len(images), POOLINGS, -1, BANDS)[:, 1:]
    contrast = mixed(plane_basis(images.shape[1])[:SEEN_PLANES], images).var((2, 3))[:, None, :, None]
    return ((features.mul(2).exp() + VISIBLE**2) / (contrast + LEAST_PICTURE**2)).log().flatten(1) / 2
