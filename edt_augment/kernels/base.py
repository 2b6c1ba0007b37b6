"""What every kernel offers, and the folding of neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import from_unit_tensor, planar, to_unit_tensor
from edt_augment._support.precision import full_precision

ArrayKernel = Callable[[np.ndarray], np.ndarray]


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

    def for_arrays(self) -> ArrayKernel:
        """A kernel for a batch of one, as a function of one (H, W, C) array that keeps its dtype."""
        return self._through_torch

    @cached_property
    def on_arrays(self) -> ArrayKernel:
        return self.for_arrays()

    @cached_property
    def steepness(self) -> float:
        """For a batch of one, how many times it may enlarge a rounding error in its input."""
        return float("inf") if self.needs_torch else 1.0

    @property
    def is_warp(self) -> bool:
        """Whether it has a `placement`."""
        return type(self).placement is not Kernel.placement

    @property
    def needs_torch(self) -> bool:
        """Whether single arrays gain nothing over a batch."""
        return type(self).for_arrays is Kernel.for_arrays

    @torch.inference_mode()
    def _through_torch(self, image: np.ndarray) -> np.ndarray:
        # Torch is several times as fast on planes, and OpenCV at changing the layout.
        unit = to_unit_tensor(planar(image).transpose(1, 2, 0))[None]
        with full_precision(unit.device):
            changed = self(unit)[0]
        return from_unit_tensor(changed, image.dtype)


def folded(kernels: Iterable[Kernel]) -> list[Kernel]:
    """The same work in as few kernels as their neighbours allow."""
    result: list[Kernel] = []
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
