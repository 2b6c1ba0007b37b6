"""The colour kernels on one (H, W, C) array, in OpenCV."""

import math
from functools import cached_property, lru_cache

import cv2
import numpy as np
import stringzilla

from edt_augment._support.formats import FLOAT32, UINT8, UINT16, WHITE, clip_to_unit, planar, to_depth
from edt_augment.kernels.tables import interpolation_weights, remembered

LEVELS = 256
# Keeps the logarithm of a black image's brightness finite.
BLACK = 1 / 510
# Below this many numbers in an image, the count of calls matters more than the speed of each.
FEW = 3 * 64 * 64
# The 16-bit range holds three stretches for each of three channels.
STRETCH = (1 << 16) // 9
LONGEST_REMAP = 32766


class ArrayCurves:
    """Tone curves as a look-up. Floats in all but small images are looked up at 16 bits."""

    def __init__(self, curves: np.ndarray, pull: float, level: float) -> None:
        self.curves, self.pull, self.level = np.ascontiguousarray(curves, FLOAT32), pull, level
        self.key = self.curves.tobytes()

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if image.dtype == UINT8:
            table = self._levelled_table(image, UINT8) if self.pull else self._table
            if image.size < FEW:
                return cv2.LUT(image, table.T[None] if self.pull else self._interleaved).reshape(image.shape)
            return _merged([_translated(*each) for each in zip(planar(image), table, strict=True)])
        gain = self._levelling(image) if self.pull else 1.0
        if image.size < FEW:
            return to_depth(self._interpolated(image, gain), image.dtype)
        levels = to_depth(image, UINT16, gain)
        return cv2.LUT(levels, _fetched(_fine_table(self.key, image.dtype), image)).reshape(image.shape)

    def widened(self, image: np.ndarray) -> np.ndarray:
        """The result for a uint8 image, as uint16."""
        table = self._levelled_table(image, UINT16) if self.pull else self._wide_table
        if image.size < FEW:
            return cv2.LUT(image, table.T[None]).reshape(image.shape)
        # A byte look-up is so much faster than any other that it pays to fetch each half by itself.
        halves = table[..., None].view(UINT8).transpose(0, 2, 1).copy()
        planes = [
            cv2.merge([_translated(plane, half) for half in both]).view(UINT16)
            for plane, both in zip(planar(image), halves, strict=True)
        ]
        return _merged(planes)

    @cached_property
    def _table(self) -> np.ndarray:
        return to_depth(self.curves, UINT8)

    @cached_property
    def _interleaved(self) -> np.ndarray:
        return self._table.T[None].copy()

    @cached_property
    def _wide_table(self) -> np.ndarray:
        # Column-major, so that its transpose is what OpenCV takes.
        return np.asfortranarray(to_depth(self.curves, UINT16))

    def _levelling(self, image: np.ndarray) -> float:
        mean = cv2.mean(image.reshape(len(image), -1))[0] / WHITE[image.dtype]
        return math.exp(self.pull * (self.level - math.log(mean + BLACK)))

    def _levelled_table(self, image: np.ndarray, dtype: np.dtype) -> np.ndarray:
        channels, levels = _indices(len(self.curves))
        return to_depth(_sample(self.curves, levels * self._levelling(image), channels), dtype)

    def _interpolated(self, image: np.ndarray, gain: float) -> np.ndarray:
        levels = image.reshape(len(image), -1) * np.float32(gain * (LEVELS - 1) / WHITE[image.dtype])
        return _sample(self.curves, levels, _channel_of_each(image.shape)).reshape(image.shape)


class ArrayMatrix:
    def __init__(self, weights: np.ndarray) -> None:
        mix, offset = weights[:, :-1], weights[:, -1:]
        self.weights = {dtype: np.concatenate([mix, offset * white], 1) for dtype, white in WHITE.items()}

    def __call__(self, image: np.ndarray) -> np.ndarray:
        mixed = cv2.transform(image, self.weights[image.dtype]).reshape(image.shape)
        return clip_to_unit(mixed) if image.dtype == FLOAT32 else mixed


class ArrayCamera:
    """Curves, a matrix and curves on a uint8 image, with more than 8 bits between them.

    A look-up is twice as fast with one table for all channels, so the matrix also sends each channel to
    its own stretch of the 16-bit range, with one on either side for what falls outside [0, 1].

    Attributes:
        fits: whether the stretches are long enough for these parameters. If not, it must not be called.
    """

    def __init__(self, first: ArrayCurves, matrix: ArrayMatrix, last: ArrayCurves) -> None:
        self.first, self.last = first, last
        weights = matrix.weights[FLOAT32]
        mix, offset = weights[:, :-1], weights[:, -1]
        low, high = offset + mix.clip(max=0).sum(1), offset + mix.clip(min=0).sum(1)
        within_room = len(mix) <= 3 and low.min() > -0.99 and high.max() < 1.99
        # Rounding to a place in the stretch must cost less than one 8-bit level.
        error = 0.5 / STRETCH * np.abs(np.diff(last.curves)).max() * (LEVELS - 1) ** 2
        self.fits = bool(within_room and error < 1 and not last.pull)
        starts = (np.arange(len(mix)) * 3 + 1 + offset) * STRETCH
        self.weights = np.column_stack([mix * STRETCH / WHITE[UINT16], starts]).astype(FLOAT32)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        places = cv2.transform(self.first.widened(image), self.weights)
        return cv2.LUT(places, _fetched(_stretched_table(self.last.key), image)).reshape(image.shape)


class ArrayTable:
    """A 3-D table as a picture: its blue slices are stacked, and `remap` interpolates within a slice."""

    def __init__(self, table: np.ndarray) -> None:
        self.side = table.shape[-1]
        self.key = np.moveaxis(table, 0, -1).astype(FLOAT32).tobytes()

    def __call__(self, image: np.ndarray) -> np.ndarray:
        side = self.side
        step = (side - 1) / WHITE[image.dtype]
        red, green, blue = planar(image)
        across = cv2.addWeighted(red, step, red, 0, 0, None, cv2.CV_32F)
        if image.dtype == UINT8:
            down = cv2.addWeighted(blue, side, green, step, 0, None, cv2.CV_32F)
            slices = _fetched(_slice_per_level(self.key, side), image)
            return cv2.cvtColor(_sample(slices, across, down), cv2.COLOR_RGBA2RGB)
        depth = blue * np.float32(step)
        below = np.floor(depth)
        depth -= below
        down = cv2.addWeighted(below, side, green, step, 0, None, cv2.CV_32F)
        result, rise = (_sample(picture, across, down) for picture in _slices_and_rises(self.key, side))
        cv2.accumulateProduct(rise, cv2.merge([depth] * 4), result)
        return to_depth(clip_to_unit(cv2.cvtColor(result, cv2.COLOR_RGBA2RGB)), image.dtype)


def _fetched(table: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Reading a table from end to end brings it into the processor's cache far faster than look-ups do."""
    if image.size >= FEW:
        cv2.norm(table, cv2.NORM_INF)
    return table


def _translated(plane: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.frombuffer(stringzilla.translate(plane.data.cast("B"), table.data), UINT8).reshape(plane.shape)


def _merged(planes: list[np.ndarray]) -> np.ndarray:
    return cv2.merge(planes).reshape(*planes[0].shape[:2], -1)


def _sample(picture: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    if max(across.shape) > LONGEST_REMAP:
        axis = int(np.argmax(across.shape))
        halves = zip(np.array_split(across, 2, axis), np.array_split(down, 2, axis), strict=True)
        return np.concatenate([_sample(picture, *half) for half in halves], axis)
    return cv2.remap(picture, across, down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


@lru_cache(4)
def _indices(channels: int) -> np.ndarray:
    return np.indices((channels, LEVELS), FLOAT32)


@lru_cache(64)
def _channel_of_each(shape: tuple[int, int, int]) -> np.ndarray:
    return np.tile(np.arange(shape[2], dtype=FLOAT32), shape[:2])


@remembered
def _fine_table(key: bytes, dtype: np.dtype) -> np.ndarray:
    """The curves at every 16-bit level. There are 257 of those to an 8-bit one."""
    curves = np.frombuffer(key, FLOAT32).reshape(-1, LEVELS).T
    ends = np.hstack([curves, np.vstack([curves[1:], curves[-1:]])])
    fine = ends @ _between_levels(curves.shape[1])
    return to_depth(fine.reshape(1, -1, curves.shape[1])[:, : 1 << 16], dtype)


@remembered
def _between_levels(channels: int) -> np.ndarray:
    return np.kron(interpolation_weights(2, 258)[:-1].T, np.eye(channels, dtype=FLOAT32))


@remembered
def _stretched_table(key: bytes) -> np.ndarray:
    curves = np.frombuffer(key, FLOAT32).reshape(-1, LEVELS)
    table = np.zeros(1 << 16, UINT8)
    for channel, curve in enumerate(curves):
        inside = np.interp(np.arange(STRETCH) * (LEVELS - 1) / STRETCH, np.arange(LEVELS), curve)
        stretches = table[3 * channel * STRETCH :][: 3 * STRETCH].reshape(3, -1)
        stretches[0], stretches[1], stretches[2] = (
            np.rint(part * 255) for part in (curve[0], inside, curve[-1])
        )
    return table


def _slices(key: bytes, side: int) -> np.ndarray:
    """(blue, green and red, 4): `remap` is twice as fast with a fourth channel."""
    return cv2.cvtColor(np.frombuffer(key, FLOAT32).reshape(side, -1, 3), cv2.COLOR_RGB2RGBA)


@remembered
def _slice_per_level(key: bytes, side: int) -> np.ndarray:
    slices = interpolation_weights(side, LEVELS) @ _slices(key, side).reshape(side, -1)
    return to_depth(slices.reshape(-1, side, 4), UINT8)


@remembered
def _slices_and_rises(key: bytes, side: int) -> np.ndarray:
    slices = _slices(key, side)
    return np.stack([slices, np.diff(slices, axis=0, append=slices[-1:])]).reshape(2, -1, side, 4)
