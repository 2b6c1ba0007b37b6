"""The per-channel normalisation that a model's inputs have been through."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError
from edt_augment.swapping.backbone import unwrapped

Statistic = float | Sequence[float] | Tensor | None


@dataclass(frozen=True)
class Normalisation:
    """(image - mean) / std. Plain numbers, which casting a model to another dtype cannot round.

    Attributes:
        assumed: whether the numbers come from a timm config, which the user's pipeline may not follow.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    assumed: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, model: nn.Module, mean: Statistic = None, std: Statistic = None) -> "Normalisation":
        """The given statistics; failing that a swapped model's, its timm data config's, or none."""
        if (mean is None) != (std is None):
            raise EdtError("Give both mean and std, or neither. For images in [0, 1], pass mean=0, std=1.")
        if assumed := mean is None:
            model = unwrapped(model)
            if isinstance(known := getattr(model, "normalisation", None), cls):
                return known
            config = getattr(model, "pretrained_cfg", None) or {}
            mean, std = config.get("mean", 0.0), config.get("std", 1.0)
        tensors = (torch.as_tensor(x, dtype=torch.float64, device="cpu") for x in (mean, std))
        means, stds = (tuple(tensor.flatten().tolist()) for tensor in tensors)
        found = cls(means, stds, assumed)
        if not all(value > 0 for value in found.std):
            raise EdtError(f"std must be positive, got {found.std}.")
        return found

    @property
    def bounds(self) -> tuple[float, float]:
        """Roughly what black and white become."""
        return -max(self.mean) / min(self.std), (1 - min(self.mean)) / min(self.std)

    def _statistics(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if len(self.mean) not in (1, images.shape[-3]) or len(self.std) not in (1, images.shape[-3]):
            raise EdtError(
                f"The images have {images.shape[-3]} channels, but mean={self.mean} and std={self.std}. "
                "Pass the mean and std that your pipeline normalises with."
            )
        # A blocking copy would make the host wait for a GPU at every step.
        mean, std = (
            torch.tensor(values, dtype=images.dtype, device="cpu").to(images.device, non_blocking=True)
            for values in (self.mean, self.std)
        )
        return mean[:, None, None], std[:, None, None]

    def undo(self, images: Tensor) -> Tensor:
        if (self.mean, self.std) == ((0,), (1,)):
            return images
        mean, std = self._statistics(images)
        return images * std + mean

    def apply(self, images: Tensor) -> Tensor:
        if (self.mean, self.std) == ((0,), (1,)):
            return images
        mean, std = self._statistics(images)
        return (images - mean) / std
