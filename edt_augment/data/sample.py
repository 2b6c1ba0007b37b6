"""Small copies of chosen images, for fitting."""

import operator
from collections.abc import Sequence
from itertools import islice

import cv2
import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import to_unit_tensor
from edt_augment._support.progress import Progress, silent
from edt_augment.data.images import ImageSource

_MEASURED_IMAGES = 15
# A JPEG is decoded at no less than this many times the size wanted, so that picked pixels keep true colours.
_OVERSAMPLING = 4
_CONVERTED_AT_ONCE = 256


def some_shapes(source: ImageSource, rows: Sequence[int] | np.ndarray, side: int) -> np.ndarray:
    """(n, 2) heights and widths of a few of `rows`. A JPEG's may be smaller, down to `side`."""
    chosen = np.unique(np.linspace(0, len(rows) - 1, _MEASURED_IMAGES).astype(int))
    return np.array([source.read(int(rows[place]), at_least=side).shape[:2] for place in chosen])


def small_shape(source: ImageSource, rows: Sequence[int], side: int) -> tuple[int, int]:
    """The height and width of a typical one of `rows`, shrunk if need be to at most `side`."""
    shapes = some_shapes(source, rows, side)
    middle = len(shapes) // 2
    typical = shapes[np.argsort(shapes[:, 0] / shapes[:, 1])[middle]]
    longest = min(side, np.sort(shapes.max(1))[middle])
    height, width = np.maximum(np.round(typical * longest / typical.max()), 1)
    return int(height), int(width)


def load_small(
    source: ImageSource,
    rows: Sequence[int] | np.ndarray | Tensor,
    side: int = 64,
    progress: Progress = silent,
    *,
    shape: tuple[int, int] | None = None,
) -> tuple[Tensor, Tensor]:
    """Read `rows` at one common shape: `shape` if given, else `small_shape`.

    Returns:
        Two (N, C, h, w) float16 tensors in [0, 1]: the images shrunk by averaging, and by picking pixels.
        They are the same tensor if no image was resized.
    """
    wanted: list[int] = np.asarray(rows).tolist()
    height, width = shape or small_shape(source, wanted, side)
    images = points = torch.empty(len(wanted), source.channels, height, width, dtype=torch.float16)

    def shrunk(row: int) -> tuple[np.ndarray, np.ndarray]:
        image = source.read(row, at_least=_OVERSAMPLING * max(height, width))
        if image.shape[:2] == (height, width):
            return image, image
        down, across = (
            (np.arange(new) + 0.5) * old / new for new, old in zip((height, width), image.shape, strict=False)
        )
        return _averaged(image, height, width), image[np.ix_(down.astype(int), across.astype(int))]

    results = source.map(shrunk, wanted, "Reading images", progress)
    for start in range(0, len(wanted), _CONVERTED_AT_ONCE):
        averaged, picked = zip(*islice(results, _CONVERTED_AT_ONCE), strict=True)
        if points is images and any(map(operator.is_not, averaged, picked)):
            points = images.clone()
        images[start : start + len(averaged)] = _unit_batch(averaged)
        if points is not images:
            points[start : start + len(picked)] = _unit_batch(picked)
    return images, points


def _unit_batch(arrays: Sequence[np.ndarray]) -> Tensor:
    if len({array.dtype for array in arrays}) == 1:
        return to_unit_tensor(np.stack(arrays))
    return torch.stack([to_unit_tensor(array) for array in arrays])


def _averaged(image: np.ndarray, height: int, width: int) -> np.ndarray:
    # OpenCV averages at most four channels at once.
    parts = [image[..., first : first + 4] for first in range(0, image.shape[2], 4)]
    return np.dstack([cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA) for part in parts])
