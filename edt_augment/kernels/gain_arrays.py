"""The gain kernel on arrays."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from edt_augment._support.formats import DEPTHS, FLOAT32, WHITE, clip_to_unit
from edt_augment.kernels.tables import interpolation_weights, remembered

# Both count an image's numbers. A band stays in the processor's cache.
KEPT_FIELD = 3 * 256 * 256
BAND = 1 << 16

# A small field's numbers and its count of rows: a key to the stretched ones.
Field = tuple[bytes, int]


class ArrayGain:
    """The stretched field is kept for a small image. For a large one it is made anew, a band at a time."""

    def __init__(self, field: np.ndarray, before: float, after: float) -> None:
        self.field = (field.astype(FLOAT32).tobytes(), len(field))
        self.offsets = (before, after) if before or after else None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if image.size <= KEPT_FIELD:
            return _multiplied(image, _whole_field(self.field, image.shape), self.offsets, None)
        result = np.empty_like(image)
        for rows, band in _bands(self.field, image.shape):
            _multiplied(image[rows], band, self.offsets, result[rows])
        return result

    def plane(self, height: int, width: int) -> np.ndarray:
        """The stretched field, (1, H, W)."""
        expand = _whole_field if height * width <= KEPT_FIELD else _stretched
        return expand(self.field, (height, width, 1)).reshape(1, height, width)


def multiply_planes(gains: list[ArrayGain], chosen: list[int], images: np.ndarray, out: np.ndarray) -> None:
    """Apply one of the `gains` to each of the (B, C, H, W) `images`, with no change of layout."""
    which = np.array(chosen)
    fields = np.concatenate([gain.plane(*images.shape[2:]) for gain in gains]).take(which, 0)[:, None]
    offsets = None
    if any(gain.offsets for gain in gains):
        offsets = np.array([gain.offsets or (0, 0) for gain in gains], FLOAT32)[which].T[
            ..., None, None, None
        ]
    _multiplied(images, fields, offsets, out)


def _multiplied(image: np.ndarray, field: np.ndarray, offsets: Any, out: np.ndarray | None) -> np.ndarray:
    dtype = image.dtype
    if dtype != FLOAT32 and offsets is None and image.ndim == 3:
        return cv2.multiply(image, field, out, 1, DEPTHS[dtype]).reshape(image.shape)
    levels = image if dtype == FLOAT32 else image.astype(FLOAT32)
    into = out if dtype == FLOAT32 else levels
    if offsets is None:
        levels = np.multiply(levels, field, into)
    else:
        levels = np.subtract(levels, offsets[0] * WHITE[dtype], into)
        levels *= field
        levels += offsets[1] * WHITE[dtype]
    flat = levels.reshape(len(levels), -1)
    if dtype == FLOAT32:
        clip_to_unit(flat, below=offsets is not None)
        return levels
    flat_out = None if out is None else out.reshape(flat.shape)
    return cv2.addWeighted(flat, 1, flat, 0, 0, flat_out, DEPTHS[dtype]).reshape(image.shape)


def _bands(field: Field, shape: tuple[int, ...]) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows of the stretched field. Each band lies between a few of the small field's rows."""
    height, width, channels = shape
    wide = _wide_field(field, width, channels)
    weights = interpolation_weights(len(wide), height, True)
    above, step = (weights > 0).argmax(1).tolist(), max(BAND // (width * channels), 1)
    for top in range(0, height, step):
        rows = slice(top, top + step)
        near = slice(above[top], above[rows][-1] + 2)
        yield rows, (weights[rows, near] @ wide[near]).reshape(-1, width, channels)


def _stretched(field: Field, shape: tuple[int, ...]) -> np.ndarray:
    plane = cv2.resize(np.frombuffer(field[0], FLOAT32).reshape(field[1], -1), (shape[1], shape[0]))
    return cv2.merge([plane] * shape[2]).reshape(shape)


_whole_field = remembered(_stretched)


def _wide_field(field: Field, width: int, channels: int) -> np.ndarray:
    return _whole_field(field, (field[1], width, channels)).reshape(field[1], -1)
