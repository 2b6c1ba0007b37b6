"""A reader on arrays, without the cost of calling torch."""

from collections.abc import Iterable
from functools import lru_cache

import cv2
import numpy as np

from edt_augment._support.formats import FLOAT32, WHITE, checked, interleaved
from edt_augment.kernels.subject import WINDOW_REACH, pose_features
from edt_augment.kernels.subject_arrays import ArraySubject
from edt_augment.model.reader import Reader

# Their hinges stay in the processor's cache.
PIXELS_AT_ONCE = 4096
# Up to this many, a matrix product averages an image faster than a call for each row of boxes.
FEW_PIXELS = 96 * 96


class ArrayReader:
    """Gives the logits of `reader` for an (H, W, C) array."""

    def __init__(self, reader: Reader) -> None:
        self.side, self.averaged, self.layout = reader.side, reader.averaged, reader.layout
        self.follows = reader.follows
        state = {name: value.numpy(force=True) for name, value in reader.state_dict().items()}
        self.hinges = np.hstack([state["hinge_weight"], state["hinge_bias"]])
        self.hidden = state["hidden.weight"], state["hidden.bias"]
        self.output = state["output.weight"], state["output.bias"]
        self.mean = np.full(self.side**2, 1 / self.side**2, FLOAT32)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if self.follows:
            return self._classified(self._described([image]))[0]
        return self._logits(self._shrunk(image).reshape(self.side**2, -1).T)

    def batch(self, images: np.ndarray) -> np.ndarray:
        """The logits of (B, C, H, W) images."""
        if self.follows:
            return self._classified(self._described(checked(interleaved(image)) for image in images))
        if self.averaged:
            small = self._averaged_planes(images)
        else:
            small = checked(_picked_from_planes(images, self.side))
        step = max(PIXELS_AT_ONCE // self.side**2, 1)
        return np.concatenate([self._logits(small[top : top + step]) for top in range(0, len(small), step)])

    def _logits(self, small: np.ndarray) -> np.ndarray:
        """From (..., C, side * side) pixels."""
        *leading, channels, pixels = small.shape
        # A last row of ones takes the hinges' bias.
        glimpse = np.empty((*leading, channels + 1, pixels), FLOAT32)
        glimpse[..., :-1, :], glimpse[..., -1, :] = small, WHITE[small.dtype]
        glimpse *= 1 / WHITE[small.dtype]
        hinges = _rectified((self.hinges @ glimpse).reshape(-1, pixels))
        features = hinges.dot(self.mean).reshape(*leading, -1)
        if self.layout:
            features = np.concatenate([features, glimpse[..., :-1, :].reshape(*leading, -1)], -1)
        return self._classified(np.sqrt(features))

    def _described(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """As `subject.describe`, for images of one size."""
        poses, looks = [], []
        for image in images:
            weights = ArraySubject(image).weighed()
            window = weights.window(WINDOW_REACH * weights.radius, 2 * self.side)
            looks.append(cv2.resize(window, (self.side, self.side), interpolation=cv2.INTER_AREA).ravel())
            poses.append((*weights.centre, weights.radius))
        x, y, radius = np.array(poses).T
        return np.concatenate([pose_features(np, x, y, radius, *image.shape[:2]), looks], 1, dtype=FLOAT32)

    def _classified(self, features: np.ndarray) -> np.ndarray:
        hidden = np.maximum(features.dot(self.hidden[0].T) + self.hidden[1], 0)
        return hidden.dot(self.output[0].T) + self.output[1]

    def _shrunk(self, image: np.ndarray) -> np.ndarray:
        height, width, channels = image.shape
        if not self.averaged:
            return image.reshape(-1, channels).take(_picked(height, width, self.side), 0)
        rows = image.reshape(height, -1)
        if height * width <= FEW_PIXELS:
            bands, counts = _box_weights(height, self.side) @ rows, np.ones(1, FLOAT32)
        else:
            bands, boxes = np.empty((self.side, 1, rows.shape[1]), FLOAT32), _boxes(height, self.side)
            for band, box in zip(bands, boxes, strict=True):
                cv2.reduce(rows[box], 0, cv2.REDUCE_SUM, band, cv2.CV_32F)
            counts = np.array([box.stop - box.start for box in boxes], FLOAT32)
        # Each channel's bands as one matrix, whose product is far quicker than one for each band.
        planes = bands.reshape(self.side, width, channels).transpose(2, 0, 1).copy()
        sums = planes @ _box_weights(width, self.side).T
        return (sums / (counts[:, None] * WHITE[image.dtype])).reshape(channels, -1).T

    def _averaged_planes(self, images: np.ndarray) -> np.ndarray:
        height, width = images.shape[2:]
        if height * width > FEW_PIXELS:
            return np.stack([self._shrunk(checked(interleaved(image))).T for image in images])
        unit = np.multiply(checked(images), 1 / WHITE[images.dtype], dtype=FLOAT32)
        boxes = _box_weights(height, self.side) @ (unit @ _box_weights(width, self.side).T)
        return boxes.reshape(*images.shape[:2], -1)


def _rectified(array: np.ndarray) -> np.ndarray:
    return cv2.threshold(array, 0, 0, cv2.THRESH_TOZERO, array)[1]


def _picked_from_planes(images: np.ndarray, side: int) -> np.ndarray:
    places = _picked(*images.shape[2:], side)
    if images.flags.c_contiguous:
        return images.reshape(*images.shape[:2], -1).take(places, 2)
    return images[(..., *np.divmod(places, images.shape[3]))]


@lru_cache(256)
def _picked(height: int, width: int, side: int) -> np.ndarray:
    rows, columns = (
        ((np.arange(side) + 0.5) * (length / side)).astype(np.intp) for length in (height, width)
    )
    return (rows[:, None] * width + columns).ravel()


@lru_cache(256)
def _boxes(length: int, side: int) -> list[slice]:
    """Those of torch's adaptive average, which overlap."""
    return [slice(step * length // side, -(-(step + 1) * length // side)) for step in range(side)]


@lru_cache(256)
def _box_weights(length: int, side: int) -> np.ndarray:
    """The (side, length) matrix that averages each box."""
    weights = np.zeros((side, length), FLOAT32)
    for row, box in zip(weights, _boxes(length, side), strict=True):
        row[box] = 1 / (box.stop - box.start)
    return weights
