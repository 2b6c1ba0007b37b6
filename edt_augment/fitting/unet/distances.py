"""The distances that a U-Net fit can use besides `l1`. Each is a `Distance`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from edt_augment.algebra import Factor
from edt_augment.families.unet.losses import Distance, l1, over_levels, pyramid
from edt_augment.families.unet.network import coordinates

# Images a side in one comparison of two cells.
SAMPLE = 8
PROJECTIONS = 16
PATCHES_PER_SIDE = 16
# How much a patch's place counts beside its content.
PLACE_WEIGHT = 0.3


def mse(made: Tensor, real: Tensor) -> Tensor:
    return over_levels([level.square() for level in pyramid((made - real).flatten(0, 1))], len(made))


def bce(made: Tensor, real: Tensor) -> Tensor:
    """Binary cross-entropy less its minimum, on levels kept off 0 and 1, where its slope is infinite."""
    errors = []
    for q, p in zip(*(pyramid(0.02 + 0.96 * x.flatten(0, 1)) for x in (made, real)), strict=True):
        errors.append(p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log())
    return over_levels(errors, len(made))


def _projected_patches(made: Tensor, real: Tensor) -> list[Tensor]:
    """For each level, (2, U, K, PROJECTIONS, patches): projections of 3 x 3 patches and places."""
    projected = []
    for level in pyramid(torch.cat([made, real]).flatten(0, 1)):
        channels, stride = level.shape[1], max(max(level.shape[2:]) // PATCHES_PER_SIDE, 1)
        # Half of each direction is flat over the patch, or colour would drown in texture.
        filters = torch.randn(PROJECTIONS, channels, 3, 3) / 3 + torch.randn(PROJECTIONS, channels, 1, 1) / 9
        top, left = torch.randint(stride, (2,)).tolist()
        # A long, thin image may be narrower than its stride.
        shifted = level[..., top % level.shape[2] :, left % level.shape[3] :]
        content = F.conv2d(shifted, filters.to(level) / channels**0.5, None, stride, 1)
        places = coordinates(content.shape[2], content.shape[3], level.device).flatten(1)
        place = PLACE_WEIGHT * torch.randn(PROJECTIONS, 2).to(level) @ places
        projected.append((content.flatten(2) + place).unflatten(0, (2, *made.shape[:2])))
    return projected


def wasserstein(made: Tensor, real: Tensor) -> Tensor:
    """The sliced Wasserstein distance between the two sides' patches."""
    ranked = [level.transpose(2, 3).flatten(3).sort().values for level in _projected_patches(made, real)]
    return over_levels([(ours - theirs).abs() for ours, theirs in ranked], len(made))


def mmd(made: Tensor, real: Tensor) -> Tensor:
    """An unbiased estimate of the squared MMD, for Gaussian kernels on patches, by random features."""
    count, errors = made.shape[1], []
    frequencies = torch.logspace(0, 1, PROJECTIONS, device=made.device)[:, None]
    for level in _projected_patches(made, real):
        phases = level * frequencies
        ours, theirs = torch.cat([phases.cos().mean(4), phases.sin().mean(4)], 3)
        gaps = ours - theirs
        errors.append((gaps.sum(1).square() - gaps.square().sum(1)) / (count * (count - 1)))
    return 10 * over_levels(errors, len(made))


DISTANCES: dict[str, Distance] = {"l1": l1, "mse": mse, "bce": bce, "wasserstein": wasserstein, "mmd": mmd}


class Critic(nn.Module):
    """The GAN's discriminator: a spectrally normalised CNN, told the cell by its values' added embeddings."""

    def __init__(self, factors: Sequence[Factor], channels: int, width: int) -> None:
        super().__init__()
        widths = [channels, width, 2 * width, 4 * width]
        self.convs = nn.ModuleList(
            spectral_norm(nn.Conv2d(widths[level], widths[level + 1], 4, 2, 1)) for level in range(3)
        )
        self.verdict = spectral_norm(nn.Linear(widths[-1], 1))
        self.embeddings = nn.ModuleList(nn.Embedding(len(factor), widths[-1]) for factor in factors)
        for embedding in self.embeddings.parameters():
            nn.init.normal_(embedding, std=0.1)

    def forward(self, images: Tensor, cells: Tensor) -> Tensor:
        """(N,) the logit that each image is a real one of its cell."""
        features = 4 * images - 2
        for conv in self.convs:
            features = F.leaky_relu(2 * conv(features), 0.2)
        pooled = features.mean((2, 3))
        cell = sum(embedding(codes) for embedding, codes in zip(self.embeddings, cells.T, strict=True))
        return (self.verdict(pooled)[:, 0] + (pooled * cell).sum(1)).float()
