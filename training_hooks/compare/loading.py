"""A comparison's images, read once at training size."""

import math
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from edt_augment.data import ImageSource
from edt_augment.toolkit import Progress, full_scale, small_shape
from training_hooks.classifier import SMALL, SMALLEST_SIDE

DEFAULT_SIDE_FOR_SMALL, DEFAULT_SIDE_FOR_TIMM = 64, 224
MOST_BYTES_IN_MEMORY = 2**30


def training_shape(
    source: ImageSource, rows: np.ndarray, model: str, size: int | None
) -> tuple[int, int, int]:
    """(C, H, W), with the images' typical proportions and a longer side of `size`, if that is given."""
    default = DEFAULT_SIDE_FOR_SMALL if model == SMALL else DEFAULT_SIDE_FOR_TIMM
    sides = small_shape(source, rows.tolist(), size or default)
    height, width = (max(round(side * (size or max(sides)) / max(sides)), SMALLEST_SIDE) for side in sides)
    return source.channels, height, width


def load_images(
    source: ImageSource,
    rows: np.ndarray,
    shape: tuple[int, int, int],
    scratch: Path | None,
    progress: Progress,
) -> Tensor:
    """(N, C, H, W) uint8, or float16 if any is deeper. A large set is mapped from a file in `scratch`."""
    channels, *sides = shape

    def read(row: int) -> np.ndarray:
        image = source.read(row, channels=channels, at_least=max(sides))
        if list(image.shape[:2]) == sides:
            return image
        return resize(torch.from_numpy(image).movedim(-1, 0), sides).movedim(0, -1).numpy()

    images = _allocate((len(rows), *sides, channels), np.uint8, scratch)
    task = f"Reading {source.origin or 'images'}"
    for index, image in enumerate(source.map(read, rows.tolist(), task, progress)):
        if images.dtype == np.uint8 and image.dtype != np.uint8:
            shallow, images = images, _allocate(images.shape, np.float16, scratch)
            np.divide(shallow[:index], 255, out=images[:index])
            del shallow
        images[index] = image if images.dtype == np.uint8 else image / full_scale(image.dtype)
    return torch.from_numpy(images).movedim(-1, 1)


def _allocate(shape: tuple[int, ...], dtype: type[np.generic], scratch: Path | None) -> np.ndarray:
    if math.prod(shape) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=scratch) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
