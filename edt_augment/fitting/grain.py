"""How much of the error between (B, C, H, W) pairs is sensor noise, which no action can explain.

White noise is as strong in a 2 x 2 patch's chequer as in its mean, and a real change is mostly far weaker.
"""

from torch import Tensor

MOST_PAIRS = 64
# The median passes over edges. For Gaussian noise, the mean is this many times as large.
MEAN_PER_MEDIAN = 1.18


def grain_of(differences: Tensor) -> float:
    """The mean error of 2 x 2 patches that the noise in these differences would leave by itself."""
    return MEAN_PER_MEDIAN * float(_chequers(differences).abs().median())


def most_grain(before: Tensor, after: Tensor) -> float:
    """A bound on that. Noise is in both images and, unlike detail, one does not foretell the other."""
    first, second = _chequers(before), _chequers(after)
    unforetold = _residue(first, second).minimum(_residue(second, first))
    return MEAN_PER_MEDIAN * 2**0.5 * float(unforetold.median())


def _chequers(images: Tensor) -> Tensor:
    chequers = images[:MOST_PAIRS].float().diff(dim=2).diff(dim=3).flatten(1) / 4
    return chequers if chequers.numel() else chequers.new_zeros(1, 1)


def _residue(known: Tensor, wanted: Tensor) -> Tensor:
    slope = (known * wanted).sum(1, keepdim=True) / known.square().sum(1, keepdim=True).clamp_min(1e-12)
    return (wanted - slope * known).abs().median(1).values
