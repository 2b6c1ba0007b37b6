"""Several kernels in a row on one array, at a depth that keeps their rounding errors small."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from edt_augment._support.formats import UINT8, UINT16, to_depth
from edt_augment.kernels.base import ArrayKernel, Kernel, folded
from edt_augment.kernels.colour_arrays import ArrayCamera, ArrayCurves, ArrayMatrix, ArrayTable

# In 8-bit levels, before the result's own rounding.
MOST_ERROR = 1.0
OPENCV_CHANNELS = 128
# A large image goes through in bands, so that what lies between the steps stays small.
BAND_BYTES = 1 << 20


class ArraySequence:
    """Kernels for a batch of one, as a function of an array."""

    def __init__(self, kernels: Iterable[Kernel], channels: int) -> None:
        self.kernels = folded(kernels)
        self.warps = any(kernel.is_warp for kernel in self.kernels)
        self.steps = [
            kernel.on_arrays if channels <= OPENCV_CHANNELS else Kernel.for_arrays(kernel)
            for kernel in self.kernels
        ]
        # Then several images may go through as one.
        self.pixelwise = all(
            isinstance(step, ArrayMatrix | ArrayTable) or (isinstance(step, ArrayCurves) and not step.pull)
            for step in self.steps
        )
        self._in_bands = self.pixelwise and not all(isinstance(step, ArrayMatrix) for step in self.steps)
        error = 0.0
        for kernel in self.kernels[1:]:
            error = (error + 0.5) * kernel.steepness
        self._steps_for_8_bits = self.steps if error <= MOST_ERROR else _finer(self.steps)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if image.nbytes > 4 * BAND_BYTES and self._in_bands and len(image) > 1:
            result, rows = np.empty_like(image), max(len(image) * BAND_BYTES // image.nbytes, 1)
            for top in range(0, len(image), rows):
                result[top : top + rows] = self(image[top : top + rows])
            return result
        for step in self._steps_for_8_bits if image.dtype == UINT8 else self.steps:
            image = step(image)
        return image


def _finer(steps: list[ArrayKernel]) -> list[ArrayKernel]:
    """The steps from uint8 to uint8, with 16 bits between them."""
    match steps:
        case [ArrayCurves() as first, ArrayMatrix() as matrix, ArrayCurves() as last]:
            camera = ArrayCamera(first, matrix, last)
            if camera.fits:
                return [camera]
    narrow = partial(to_depth, dtype=UINT8)
    if isinstance(steps[0], ArrayCurves):
        return [steps[0].widened, *steps[1:], narrow]
    return [partial(to_depth, dtype=UINT16), *steps, narrow]
