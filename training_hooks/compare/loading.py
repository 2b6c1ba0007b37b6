"""A comparison's images, read once at training size."""

import math
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from edt_augment.data import ImageSource
from edt_augment.data.sample import load_small, small_shape
from edt_augment.errors import EdtError
from edt_augment.fitting.context import Progress
from edt_augment.formats import from_unit
from training_hooks.classifier import SMALL, SMALLEST_SIDE

DEFAULT_SIDE_FOR_SMALL, DEFAULT_SIDE_FOR_TIMM = 64, 224
MOST_BYTES_IN_MEMORY = 2**30
VALUES_PER_CHUNK = 2**23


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
    """(N, C, H, W) uint8, or float16 for deeper images. A large set is mapped from a file in `scratch`."""
    channels = shape[0]
    if source.channels != channels and {source.channels, channels} != {1, 3}:
        raise EdtError(
            f"The test images have {source.channels} channels and the training images {channels}. "
            "Give them the same."
        )
    dtype = np.dtype(np.uint8 if source.read(int(rows[0])).dtype == np.uint8 else np.float16)
    images = torch.from_numpy(_allocate((len(rows), *shape[1:], channels), dtype, scratch)).movedim(-1, 1)
    step = max(VALUES_PER_CHUNK // math.prod(shape), 1)
    for start in range(0, len(rows), step):
        chunk = load_small(source, rows[start : start + step], shape=shape[1:])[0].float()
        images[start : start + step] = from_unit(
            rgb_to_grayscale(chunk) if channels < source.channels else chunk, images.dtype
        )
        progress(f"Reading {source.origin or 'images'}", start + len(chunk), len(rows))
    return images


def _allocate(shape: tuple[int, ...], dtype: np.dtype, scratch: Path | None) -> np.ndarray:
    if math.prod(shape) * dtype.itemsize <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=scratch) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
