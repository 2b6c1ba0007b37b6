"""Acting on a file's pixels, whose channels need not be those of the fit."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryFile

import cv2
import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import full_scale, to_array
from edt_augment.applying import Applier
from edt_augment.applying.arrays import suits_loops
from edt_augment.data.files import Pixels
from edt_augment.kernels.compiled.base import tiled
from edt_augment.kernels.compiled.warp import moved_alpha
from edt_augment.kernels.tiles import is_large

_ROWS_AT_ONCE = 256


class Layers:
    """An image as colours with the augmenter's channels, and what it takes to put the image together again.

    Each step replaces the colours, so that no earlier form of a very large image stays in memory.
    """

    def __init__(self, pixels: Pixels, applier: Applier) -> None:
        array, wanted = to_array(pixels.array), applier.channels
        self._applier, self._dtype, count = applier, pixels.array.dtype, array.shape[2]
        # A TIFF may not say that its last band is alpha.
        apart = count != wanted and count in (2, 4)
        self._alpha = array[..., -1:].copy() if apart else None
        self._colours = np.ascontiguousarray(array[..., :-1]) if apart else array
        self._grey = (count - apart, wanted) == (1, 3)
        if self._grey:
            self._colours = cv2.cvtColor(self._colours, cv2.COLOR_GRAY2RGB)
        elif count - apart != wanted:
            raise EdtError(
                f"It has {count} channels, and the augmenter was fitted on images with {wanted}. "
                "Fit one on images like it."
            )

    def read(self, axes: Iterable[int]) -> dict[int, int]:
        colours, axes = self._colours, tuple(axes)
        if axes and self._alpha is not None and self._applier.alpha:
            # On black, as the fit saw its images.
            colours, white = np.empty_like(colours), np.float32(full_scale(colours.dtype))
            for top in range(0, len(colours), _ROWS_AT_ONCE):
                rows = slice(top, top + _ROWS_AT_ONCE)
                colours[rows] = self._colours[rows] * (self._alpha[rows] / white)
        return self._applier.read(colours, axes) if axes else {}

    def change(self, target: Mapping[int, int], source: Mapping[int, int], scratch: Path) -> None:
        """A very large result waits in the folder `scratch` until its original is out of memory."""
        arrays, shape, dtype = self._applier.arrays, self._colours.shape, self._colours.dtype
        moves_alpha = self._alpha is not None and not arrays.warps.isdisjoint(target)
        large = is_large(self._colours[None])
        if (moves_alpha or large) and suits_loops(*shape):
            axes = filter(target.__contains__, self._applier.actions.axes)
            steps = arrays.steps([(a, np.array([source[a]]), np.array([target[a]]), None) for a in axes])
            if self._alpha is not None:
                self._alpha = moved_alpha(steps, self._colours[None], self._alpha[None])[0]
            if large:
                with TemporaryFile(dir=scratch) as stream:
                    tiled(steps, self._colours[None]).dump(stream)
                    del self._colours
                    stream.seek(0)
                    self._colours = np.fromfile(stream, dtype).reshape(shape)
                return
        self._colours = self._applier.apply(self._colours, target, source)

    def joined(self) -> np.ndarray:
        """The image with its own channels and depth."""
        array = cv2.cvtColor(self._colours, cv2.COLOR_RGB2GRAY)[..., None] if self._grey else self._colours
        if self._alpha is not None:
            array = np.concatenate([array, self._alpha], 2)
        return array.astype(self._dtype, copy=False)
