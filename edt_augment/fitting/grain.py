"""How much of the error between (B, C, H, W) pairs is sensor noise, which no action can explain.

It is read from each 2 x 2 patch's *chequer*: one diagonal minus the other, over four. White noise is as
strong there as in the patch's mean, while a real change mostly leaves the chequer near zero.
"""

from torch import Tensor

MOST_PAIRS = 64
# Medians ignore the few patches on edges. For Gaussian noise, the mean size is this many times the median.
MEAN_PER_MEDIAN = 1.18


def grain_of(differences: Tensor) -> float:
    """The mean error of 2 x 2 patches that the noise in these differences would leave by itself."""
    return MEAN_PER_MEDIAN * float(_chequers(differences).abs().median())


def most_grain(before: Tensor, after: Tensor) -> float:
    """An upper bound on `grain_of`, so that a change of sharpness is not taken for noise.

    Real detail is correlated between the images of a pair. Only what a regression leaves can be noise.
    """
    first, second = _chequers(before), _chequers(after)
    unshared = _residue(first, second).minimum(_residue(second, first))
    return MEAN_PER_MEDIAN * 2**0.5 * float(unshared.median())


def _chequers(images: Tensor) -> Tensor:
    chequers = images[:MOST_PAIRS].float().diff(dim=2).diff(dim=3).flatten(1) / 4
    return chequers if chequers.numel() else chequers.new_zeros(1, 1)


def _residue(known: Tensor, wanted: Tensor) -> Tensor:
    slope = (known * wanted).sum(1, keepdim=True) / known.square().sum(1, keepdim=True).clamp_min(1e-12)
    return (wanted - slope * known).abs().median(1).values
