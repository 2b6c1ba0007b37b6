"""What every compiled kernel offers, and running several in a row."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import FLOAT32, blank_like, from_unit, to_unit
from edt_augment._support.precision import full_precision
from edt_augment.kernels.base import Kernel, folded, run

# Loops take this many pixels through one stage after another, so that the stages meet in the fastest cache.
BLOCK = 256


class Step(ABC):
    """A `Kernel` for arrays. Its parameters are contiguous float32, with one set for each image."""

    # True if it maps colours alone, whatever the pixel's place and the rest of the image.
    maps_colours = False

    @abstractmethod
    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        """Write the result to `out`, which has the same layout, and any depth."""

    def fold(self, following: "Step") -> "Step | None":
        """As `Kernel.fold`."""
        return None

    def floats(self, images: np.ndarray) -> np.ndarray:
        out = blank_like(images, FLOAT32)
        self(images, out)
        return out


# `Family.kernels` for arrays: from (B,) source codes, target codes and noise.
Steps = Callable[[np.ndarray, np.ndarray, np.ndarray | None], list[Step]]


class InTorch(Step):
    """Kernels that have no compiled form."""

    def __init__(self, kernels: list[Kernel]) -> None:
        self.kernels = kernels

    @torch.inference_mode()
    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        unit = to_unit(torch.from_numpy(images.transpose(0, 3, 1, 2).copy()))
        result = torch.from_numpy(out).movedim(3, 1)
        with full_precision(unit.device):
            result.copy_(from_unit(run(self.kernels, unit), result.dtype))

    def fold(self, following: Step) -> Step | None:
        return InTorch(self.kernels + following.kernels) if isinstance(following, InTorch) else None


def run_steps(steps: list[Step], images: np.ndarray, out: np.ndarray) -> None:
    """Floats lie between the steps, since a steep curve would enlarge the rounding to 8 bits."""
    if len(steps) > 1:
        steps = folded(steps)
        for step in steps[:-1]:
            images = step.floats(images)
    steps[-1](images, out)


def copied(parameter: Tensor) -> np.ndarray:
    """Never a view: torch frees a tensor's memory when it moves the tensor to share it with a worker."""
    return np.array(parameter.float().numpy(force=True), order="C")
