"""Finding the object in one (H, W, C) array, as `subject.locate` does in a batch."""

import cv2
import numpy as np

from edt_augment._support.formats import planar
from edt_augment.kernels.subject import FAINT, PIXEL_SPREAD, lean_of


class ArraySubject:
    """
    Attributes:
        background: its colour, in the array's own levels.
        outline: (N, 2) points round the object, from the image's centre.
    """

    def __init__(self, image: np.ndarray) -> None:
        height, width = image.shape[:2]
        corner_colours = (image[row, column].tolist() for row in (0, -1) for column in (0, -1))
        self.background = [sorted(levels)[1] for levels in zip(*corner_colours, strict=True)]
        planes = planar(image)
        for plane, level in zip(planes, self.background, strict=True):
            if level:
                cv2.absdiff(plane, (level, 0, 0, 0), plane)  # type: ignore[call-overload]
        self._contrast = contrast = planes.sum(0, np.uint16 if image.dtype == np.uint8 else np.float32)
        self._faint = FAINT * contrast.item(contrast.argmax())
        present = (contrast > contrast.dtype.type(self._faint)).view(np.uint8)
        contours = cv2.findContours(present, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        self._middle = (width - 1) / 2, (height - 1) / 2
        self._points = np.concatenate(contours).reshape(-1, 2) if contours else None
        self.outline = np.zeros((1, 2)) if self._points is None else self._points - self._middle

    def weighed(self) -> "Weights":
        if self._points is None:
            return Weights(np.zeros((1, 1), np.float32), (0, 0))
        left, top, across, down = cv2.boundingRect(self._points)
        box = self._contrast[top : top + down, left : left + across].astype(np.float32)
        weights = cv2.threshold(box - self._faint, 0, 0, cv2.THRESH_TOZERO)[1]
        return Weights(weights, (left - self._middle[0], top - self._middle[1]))


class Weights:
    """An object's weights within its bounding box, whose first pixel lies at `corner`."""

    def __init__(self, weights: np.ndarray, corner: tuple[float, float]) -> None:
        # OpenCV would take two columns of float32 for a list of points.
        moments = cv2.moments(weights.astype(np.float64) if weights.shape[1] == 2 else weights)
        mass = moments["m00"] or 1
        self._weights, self._x, self._y = weights, moments["m10"] / mass, moments["m01"] / mass
        self._spread = (moments["mu20"] + moments["mu02"]) / mass + PIXEL_SPREAD
        self.centre = corner[0] + self._x, corner[1] + self._y
        self.radius = self._spread**0.5

    def lean(self) -> tuple[float, float]:
        down, across = self._weights.shape
        return lean_of(
            np, self._weights, np.arange(across) - self._x, np.arange(down) - self._y, self._spread
        )

    def window(self, reach: float, side: int) -> np.ndarray:
        """As `Subject.windows`."""
        step = 2 * reach / side
        start = step / 2 - reach
        pull = np.array([[step, 0, self._x + start], [0, step, self._y + start]])
        window = cv2.warpAffine(
            self._weights, pull, (side, side), None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        return window / max(window.max(), 1e-6)
