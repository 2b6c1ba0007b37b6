"""Whether two sets of images show different things, judged by what no change of colour alters."""

import torch
import torch.nn.functional as F
from scipy import special
from torch import Tensor

SIDES = 32, 16, 8, 4


def textures(images: Tensor) -> Tensor:
    """(N, C, h, w) to (N, D): for each scale, how strong, how patchy and how directed the detail is.

    The light that all the images share is divided out. Brightness is then replaced by its rank within the
    image, which tone curves leave as it is.
    """
    grey = F.adaptive_avg_pool2d(images.float().mean(1, keepdim=True), SIDES[0])
    light = F.interpolate(F.adaptive_avg_pool2d(grey.mean(0, keepdim=True), 8), SIDES[0], mode="bilinear")
    grey = (grey / (light + 0.02)).flatten(1)
    # Ties share their ranks, as in `scipy.stats.rankdata`, whose import takes half a second.
    ordered = grey.sort().values
    ranks = (torch.searchsorted(ordered, grey) + torch.searchsorted(ordered, grey, right=True) + 1) / 2
    ranks = ranks.view(-1, 1, SIDES[0], SIDES[0]) / grey.shape[1]
    features = []
    for side in SIDES:
        level = F.avg_pool2d(ranks, SIDES[0] // side)[:, 0]
        across, down = level.diff(dim=2)[:, 1:].flatten(1), level.diff(dim=1)[:, :, 1:].flatten(1)
        energy = across.square() + down.square()
        strength = energy.mean(1) + 1e-6
        directed = torch.hypot((across.square() - down.square()).mean(1), 2 * (across * down).mean(1))
        features += [strength.sqrt(), energy.sqrt().mean(1) / strength.sqrt(), directed / strength]
    return torch.stack(features, 1)


def separation(first: Tensor, second: Tensor) -> tuple[float, float]:
    """How far apart two sets of (n, D) `textures` are, and the probability of that by chance.

    The first is the squared distance of their means in units of their spread, less what chance adds.
    The second is from Hotelling's test.
    """
    count, size = len(first) + len(second), first.shape[1]
    if count < 2 * size:
        return 0.0, 1.0
    centred = torch.cat([first - first.mean(0), second - second.mean(0)])
    spread = centred.T @ centred / (count - 2) + 1e-4 * torch.eye(size)
    gap = first.mean(0) - second.mean(0)
    distance, chance = float(gap @ torch.linalg.solve(spread, gap)), 1 / len(first) + 1 / len(second)
    ratio = distance / chance * (count - size - 1) / (size * (count - 2))
    return distance - size * chance, float(special.fdtrc(size, count - size - 1, ratio))
