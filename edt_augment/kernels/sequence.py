"""Several kernels in a row on one array, at a depth that keeps their rounding errors small."""

from collections.abc import Iterable

import numpy as np

from edt_augment.formats import UINT8, UINT16, to_depth
from edt_augment.kernels.base import Kernel, folded
from edt_augment.kernels.colour_arrays import ArrayCurves

# In 8-bit levels, before the result's own rounding.
MOST_ERROR = 1.0
OPENCV_CHANNELS = 128


class ArraySequence:
    """Kernels for a batch of one, as a function of an array that returns a new one."""

    def __init__(self, kernels: Iterable[Kernel], channels: int) -> None:
        self.kernels = folded(kernels)
        self.warps = any(kernel.is_warp for kernel in self.kernels)
        self._steps = [
            kernel.on_arrays if channels <= OPENCV_CHANNELS else Kernel.for_arrays(kernel)
            for kernel in self.kernels
        ]
        error = 0.0
        for kernel in self.kernels[1:]:
            error = (error + 0.5) * kernel.steepness
        self._needs_16_bits = error > MOST_ERROR

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if self._needs_16_bits and image.dtype == UINT8:
            return self._at_16_bits(image)
        for step in self._steps:
            image = step(image)
        return image if self._steps else image.copy()

    def _at_16_bits(self, image: np.ndarray) -> np.ndarray:
        last = len(self._steps) - 1
        for index, step in enumerate(self._steps):
            if isinstance(step, ArrayCurves):
                image = step(image, UINT8 if index == last else UINT16)
            else:
                image = step(to_depth(image, UINT16))
        return to_depth(image, UINT8)
