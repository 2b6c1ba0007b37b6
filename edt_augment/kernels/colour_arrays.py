"""The colour kernels on one (H, W, C) array, in OpenCV."""

import math

import cv2
import numpy as np

from edt_augment.formats import FLOAT32, UINT8, UINT16, WHITE, to_depth
from edt_augment.kernels.tables import interpolation_weights, remembered

LEVELS = 256
# Keeps the logarithm of a black image's brightness finite.
BLACK = 1 / 510
# 16-bit levels to one 8-bit level.
STEPS = 257


class ArrayCurves:
    """Tone curves as one look-up, which can change the depth at no cost. Floats are looked up at 16 bits."""

    def __init__(self, tables: np.ndarray, pull: float, level: float) -> None:
        # OpenCV is faster with one table for all channels.
        self.tables = (tables[:1] if (tables == tables[0]).all() else tables).astype(FLOAT32).tobytes()
        self.pull, self.level = pull, level

    def __call__(self, image: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        dtype = image.dtype if dtype is None else dtype
        gain = self._levelling(image) if self.pull else 1.0
        if image.dtype != UINT8:
            levels = to_depth(image, UINT16, gain)
            return cv2.LUT(levels, _table_16_bit(self.tables, dtype)).reshape(image.shape)
        if gain == 1:
            table = _table_8_bit(self.tables, dtype)
        else:
            fine = _table_16_bit(self.tables, dtype)
            table = cv2.LUT(to_depth(_ramp(fine.shape[2]), UINT16, gain), fine)
        return cv2.LUT(image, table).reshape(image.shape)

    def _levelling(self, image: np.ndarray) -> float:
        mean = cv2.mean(image.reshape(len(image), -1))[0] / WHITE[image.dtype]
        return math.exp(self.pull * (self.level - math.log(mean + BLACK)))


@remembered
def _ramp(channels: int) -> np.ndarray:
    return np.arange(LEVELS, dtype=UINT8).repeat(channels).reshape(1, LEVELS, channels)


@remembered
def _table_8_bit(tables: bytes, dtype: np.dtype) -> np.ndarray:
    return to_depth(np.frombuffer(tables, FLOAT32).reshape(-1, LEVELS).T[None].copy(), dtype)


@remembered
def _table_16_bit(tables: bytes, dtype: np.dtype) -> np.ndarray:
    curves = np.frombuffer(tables, FLOAT32).reshape(-1, LEVELS, 1)
    between = np.diff(curves, axis=1, append=curves[:, -1:]) * (np.arange(STEPS, dtype=FLOAT32) / STEPS)
    fine = (curves + between).reshape(len(curves), 1, -1)[..., : 1 << 16]
    return to_depth(cv2.merge(list(fine)).reshape(1, 1 << 16, -1), dtype)


class ArrayMatrix:
    def __init__(self, weights: np.ndarray) -> None:
        mix, offset = weights[:, :-1], weights[:, -1:]
        self.weights = {dtype: np.concatenate([mix, offset * white], 1) for dtype, white in WHITE.items()}

    def __call__(self, image: np.ndarray) -> np.ndarray:
        mixed = cv2.transform(image, self.weights[image.dtype]).reshape(image.shape)
        return mixed.clip(0, 1, out=mixed) if image.dtype == FLOAT32 else mixed


class ArrayTable:
    """A 3-D table as a picture: its blue slices are stacked, and `remap` interpolates within a slice."""

    def __init__(self, table: np.ndarray) -> None:
        self.side = table.shape[-1]
        self.table = np.moveaxis(table, 0, -1).astype(FLOAT32).tobytes()

    def __call__(self, image: np.ndarray) -> np.ndarray:
        side = self.side
        step = (side - 1) / WHITE[image.dtype]
        red, green, blue = cv2.split(image)
        across = cv2.addWeighted(red, step, red, 0, 0, dtype=cv2.CV_32F)
        if image.dtype == UINT8:
            down = cv2.addWeighted(blue, side, green, step, 0, dtype=cv2.CV_32F)
            return _sample(_slice_per_level(self.table, side), across, down)
        depth = cv2.addWeighted(blue, step, blue, 0, 0, dtype=cv2.CV_32F)
        below = np.floor(depth)
        down = cv2.addWeighted(below, side, green, step, 0, dtype=cv2.CV_32F)
        slices = np.frombuffer(self.table, FLOAT32).reshape(-1, side, 3)
        low, high = _sample(slices, across, down), _sample(slices[side:], across, down)
        share = depth - below
        result = cv2.accumulateProduct(high - low, cv2.merge([share] * 3), low)
        return to_depth(result.clip(0, 1, out=result), image.dtype)


def _sample(picture: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    return cv2.remap(picture, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@remembered
def _slice_per_level(table: bytes, side: int) -> np.ndarray:
    slices = interpolation_weights(side, LEVELS) @ np.frombuffer(table, FLOAT32).reshape(side, -1)
    return to_depth(slices.reshape(-1, side, 3), UINT8)
