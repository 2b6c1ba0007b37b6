"""Comparing the colours of two sets of images without being fooled by what the images show.

An image is described by the means of some *hinges*, max(0, w . colour + b), over its pixels. More glass and
less tissue moves that description along a line, and the images of one cell already spread along that line.
So a difference is measured along the axes of the cells' own spread, in units of that spread. Content then
shows on a few wide axes, and a wrong colour on many narrow ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

DIRECTIONS = 12
# The shares of a palette's colours that lie below each direction's hinges.
KNEES = (0.03, 0.2, 0.5, 0.8, 0.97)
# Colours that vary by less than about 3 of 255 say nothing about a matrix.
NOISE_VARIANCE = 1e-4
# No description is trusted more finely than this; or than the second, where no map comes near the target.
FINE, COARSE = 1.2 / 255, 12 / 255
# Even where all images are alike, shares may differ as they would between images of this many patches.
PATCHES = 10


def hinges_for(pixels: Tensor) -> Tensor:
    """(..., D, C + 1) hinges that cut through (..., C, n) pixels."""
    channels = pixels.shape[-2]
    # Half-whitened directions: brightness varies far more than hue, and would be all that counts.
    random = torch.randn(max(DIRECTIONS, 2 * channels), channels)
    directions = F.normalize(random @ power(covariance(pixels), -0.25), dim=-1)
    knees = (directions @ pixels).quantile(torch.tensor(KNEES), dim=-1).movedim(0, -1)
    # Hinges open to either side in turn, so that colours beyond both ends are seen.
    signs = (-1.0) ** (torch.arange(len(random))[:, None] + torch.arange(len(KNEES)))
    # Flat colours would put several knees in one place.
    knees = knees + 0.01 * torch.randn(signs.shape)
    planes = torch.cat([directions[..., None, :].expand(*knees.shape, -1), -knees[..., None]], -1)
    return (planes * signs[..., None]).flatten(-3, -2)


def bent(hinges: Tensor, pixels: Tensor) -> Tensor:
    """The (..., D, n) values of `hinges` at (..., C, n) pixels."""
    return (hinges @ F.pad(pixels, (0, 0, 0, 1), value=1.0)).relu_()


def spread_axes(spread: Tensor, resolution: float) -> Tensor:
    """(..., D, D) rows that measure a difference in units of the covariance `spread`, the widest last."""
    variances, axes = torch.linalg.eigh(spread)
    return axes.mT * (variances.clamp_min(0) + resolution**2).rsqrt()[..., None]


def covariance(pixels: Tensor) -> Tensor:
    centred = pixels - pixels.mean(-1, keepdim=True)
    return centred @ centred.mT / pixels.shape[-1] + NOISE_VARIANCE * torch.eye(pixels.shape[-2])


def power(symmetric: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric)
    return vectors * values.clamp_min(1e-12)[..., None, :] ** exponent @ vectors.mT
