"""A reader on one array, without the cost of calling torch."""

from functools import lru_cache

import cv2
import numpy as np

from edt_augment.formats import FLOAT32, UINT8, WHITE
from edt_augment.reader import Reader


class ArrayReader:
    """Gives the logits of `reader` for an (H, W, C) array."""

    def __init__(self, reader: Reader) -> None:
        self.side, self.averaged, self.layout = reader.side, reader.averaged, reader.layout
        state = {name: value.numpy(force=True) for name, value in reader.state_dict().items()}
        self.hinges = np.hstack([state["hinge_weight"], state["hinge_bias"]])
        self.hidden = state["hidden.weight"], state["hidden.bias"]
        self.output = state["output.weight"], state["output.bias"]
        self.mean = np.full(self.side**2, 1 / self.side**2, FLOAT32)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        small = self._shrunk(image).reshape(self.side**2, -1)
        # A last row of ones takes the hinges' bias.
        glimpse = np.empty((self.hinges.shape[1], len(small)), FLOAT32)
        glimpse[:-1], glimpse[-1] = small.T, WHITE[small.dtype]
        glimpse *= 1 / WHITE[small.dtype]
        features = _rectified(self.hinges.dot(glimpse)).dot(self.mean)
        if self.layout:
            features = np.concatenate([features, glimpse[:-1].ravel()])
        hidden = np.maximum(self.hidden[0].dot(np.sqrt(features)) + self.hidden[1], 0)
        return self.output[0].dot(hidden) + self.output[1]

    def _shrunk(self, image: np.ndarray) -> np.ndarray:
        height, width, channels = image.shape
        if not self.averaged:
            return image.reshape(-1, channels).take(_picked(height, width, self.side), 0)
        # The boxes of torch's adaptive average, which overlap, as differences of running sums.
        sums = cv2.integral(
            image, sdepth=cv2.CV_64F if image.dtype != UINT8 or image.size >> 23 else cv2.CV_32S
        )
        boxes = _boxes(height, width, self.side)
        a, b, c, d = sums.reshape(-1, channels).take(boxes[:4], 0)
        return ((a - b - c + d) / (boxes[4, :, None] * WHITE[image.dtype])).clip(0).astype(FLOAT32)


def _rectified(array: np.ndarray) -> np.ndarray:
    return cv2.threshold(array, 0, 0, cv2.THRESH_TOZERO, array)[1]


@lru_cache(256)
def _picked(height: int, width: int, side: int) -> np.ndarray:
    rows, columns = (
        ((np.arange(side) + 0.5) * (length / side)).astype(np.intp) for length in (height, width)
    )
    return (rows[:, None] * width + columns).ravel()


@lru_cache(256)
def _boxes(height: int, width: int, side: int) -> np.ndarray:
    """For each box, where its four corners are in the running sums, and its area."""
    steps = np.arange(side)
    top, left = steps[:, None] * height // side, steps * width // side
    bottom, right = -(-(steps[:, None] + 1) * height // side), -(-(steps + 1) * width // side)
    corners = [row * (width + 1) + column for row in (top, bottom) for column in (left, right)]
    return np.stack([*corners, (bottom - top) * (right - left)]).reshape(5, -1)
