"""What every kernel offers, and the folding of neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import to_unit_tensor

# Kernels, or their compiled forms.
Foldable = TypeVar("Foldable", bound=Any)


class Kernel(ABC):
    """One operation, holding one set of parameters for each image of a batch."""

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor:
        """Map (B, C, H, W) floats in [0, 1] to the same, differentiably and without a host sync."""

    def fold(self, following: "Kernel") -> "Kernel | None":
        """One kernel that does this one and then `following`, if there is one."""
        return None

    def placement(self, images: Tensor) -> Tensor | None:
        """(B, 3, 3) maps from old to new pixel coordinates (x, y, 1), or None if nothing moves.

        The top left pixel's centre is (0, 0).
        """
        return None

    def bends(self, images: Tensor) -> Tensor | None:
        """(B,) whether it moves an image's pixels in a way that no `placement` describes. None for never."""
        return None

    def by_rows(self, image: np.ndarray) -> Callable[[slice], Tensor]:
        """Act on one very large (1, H, W, C) array. The result gives any rows of the new image, as floats."""
        changed = self(to_unit_tensor(image))
        return lambda rows: changed[:, :, rows]

    def only(self, chosen: Tensor) -> "Kernel":
        """The kernel that leaves all but the (B,) `chosen` images alone. A warp must give its own."""
        return _Only(self, chosen)

    @property
    def is_warp(self) -> bool:
        """Whether it has a `placement`."""
        return type(self).placement is not Kernel.placement


@dataclass(frozen=True)
class _Only(Kernel):
    kernel: Kernel
    chosen: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        return torch.where(self.chosen[:, None, None, None], self.kernel(images), images)

    def bends(self, images: Tensor) -> Tensor | None:
        bent = self.kernel.bends(images)
        return None if bent is None else bent & self.chosen


def folded(kernels: Iterable[Foldable]) -> list[Foldable]:
    """The same work in as few kernels as their neighbours allow."""
    result: list[Foldable] = []
    for kernel in kernels:
        merged = result[-1].fold(kernel) if result else None
        if merged is None:
            result.append(kernel)
        else:
            result[-1] = merged
    return result


def run(kernels: Iterable[Kernel], images: Tensor) -> Tensor:
    for kernel in folded(kernels):
        images = kernel(images)
    return images
