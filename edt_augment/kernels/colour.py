"""Maps of each pixel's colour: tone curves, a matrix, and a 3-D table."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.kernels.base import Kernel

LEVELS = 256
# Keeps the logarithm of a black image's brightness finite.
BLACK = 1 / 510


def look_up(tables: Tensor, inputs: Tensor) -> Tensor:
    """Interpolate (..., K) tables, spread evenly over [0, 1], at (..., N) inputs."""
    last = tables.shape[-1] - 1
    position = inputs.clamp(0, 1) * last
    below = position.detach().long().clamp_max(last - 1)
    return torch.addcmul(tables.gather(-1, below), tables.diff().gather(-1, below), position - below)


def log_brightness(images: Tensor) -> Tensor:
    """(B,) logarithms of the images' means."""
    return (images.mean((1, 2, 3)) + BLACK).log()


@dataclass(frozen=True)
class Curves(Kernel):
    """A tone curve per channel.

    Attributes:
        tables: (B, C, LEVELS) outputs in [0, 1].
        levelling: (B, 2) pull and level. If given, each image is first scaled by
            `exp(pull * (level - log_brightness(image)))`, which allows for its own darkness.
    """

    tables: Tensor
    levelling: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self.levelling is not None:
            pull, level = self.levelling.unbind(1)
            images = images * (pull * (level - log_brightness(images))).exp()[:, None, None, None]
        return look_up(self.tables, images.flatten(2)).view(images.shape)

    def fold(self, following: Kernel) -> Kernel | None:
        if isinstance(following, Curves) and following.levelling is None:
            return replace(self, tables=look_up(following.tables, self.tables))
        return None


@dataclass(frozen=True)
class Matrix(Kernel):
    """An affine mix of the channels.

    Attributes:
        weights: (B, C, C + 1); the last column is the offset.
    """

    weights: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        mixed = torch.baddbmm(self.weights[..., -1:], self.weights[..., :-1], images.flatten(2))
        return mixed.clamp(0, 1).view(images.shape)

    def fold(self, following: Kernel) -> Kernel | None:
        if isinstance(following, Matrix):
            return Matrix(compose_affine(following.weights, self.weights))
        return None

    def only(self, chosen: Tensor) -> Kernel:
        identity = torch.eye(*self.weights.shape[1:], dtype=self.weights.dtype, device=chosen.device)
        return Matrix(self.weights.where(chosen[:, None, None], identity))


def compose_affine(second: Tensor, first: Tensor) -> Tensor:
    """The product of (..., C, C + 1) affine maps."""
    return second[..., :-1] @ first + F.pad(second[..., -1:], (first.shape[-1] - 1, 0))


@dataclass(frozen=True)
class ColourTable(Kernel):
    """Any smooth map of RGB, interpolated trilinearly.

    Attributes:
        tables: (B, 3, S, S, S) outputs in [0, 1], indexed by blue, green, red.
    """

    tables: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        where = images.movedim(1, -1)[:, None] * 2 - 1
        return F.grid_sample(self.tables, where, padding_mode="border", align_corners=True)[:, :, 0]

    def fold(self, following: Kernel) -> Kernel | None:
        if isinstance(following, Matrix | ColourTable) or (
            isinstance(following, Curves) and following.levelling is None
        ):
            return ColourTable(following(self.tables.flatten(3)).reshape(self.tables.shape))
        return None
