"""A very large image, made one tile at a time so that no step holds all of it as floats.

A tile is a band of whole rows, which lies together in memory. Arrays are (1, H, W, C).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.formats import FLOAT32, WHITE, blank_like, checked, to_unit_tensor

LARGE_PIXELS, TILE_PIXELS, OVERVIEW_PIXELS = 2**23, 2**20, 2**20
_FEWEST_ROWS, _WINDOW_COLUMNS = 16, 512

# Writes some rows of an image to an array of any depth.
Painter = Callable[[slice, np.ndarray], None]


def is_large(images: np.ndarray) -> bool:
    return len(images) == 1 and images.shape[1] * images.shape[2] > LARGE_PIXELS


@dataclass(frozen=True)
class Tiled:
    """
    Attributes:
        like: an array of the image's shape, layout and depth. It is the image, unless there is a `paint`.
    """

    like: np.ndarray
    paint: Painter | None = None

    @property
    def height(self) -> int:
        return self.like.shape[1]

    def tiles(self) -> list[slice]:
        count = max(self.height // max(TILE_PIXELS // self.like.shape[2], _FEWEST_ROWS), 1)
        return [slice(*ends) for ends in pairwise(self.height * i // count for i in range(count + 1))]

    def tile(self, rows: slice) -> np.ndarray:
        """Some rows: as they are stored, or else as floats."""
        stored = self.like[:, rows]
        if self.paint is None:
            return checked(stored) if _in_planes(stored) else stored
        out = blank_like(stored, FLOAT32)
        self.paint(rows, out)
        return out

    def write(self, out: np.ndarray) -> np.ndarray:
        assert self.paint is not None
        for rows in self.tiles():
            part = blank_like(out[:, rows], out.dtype) if _in_planes(out) else out[:, rows]
            self.paint(rows, part)
            if _in_planes(out):
                out[:, rows] = part
        return out

    def dump(self, stream: BinaryIO) -> None:
        """Write the rows at the stored depth, with each pixel's channels together."""
        assert self.paint is not None
        for rows in self.tiles():
            self.paint(rows, part := blank_like(self.like[:, rows], self.like.dtype))
            stream.write(np.ascontiguousarray(part).data)

    def whole(self, dtype: np.dtype | None = None) -> np.ndarray:
        """For a step that takes pixels from anywhere. By default at the stored depth, to save memory."""
        return (
            self.like if self.paint is None else self.write(blank_like(self.like, dtype or self.like.dtype))
        )

    def mean(self) -> float:
        """From 0 to 1."""
        parts = map(self.tile, self.tiles())
        return sum(float(part.sum(dtype=float)) / WHITE[part.dtype] for part in parts) / self.like.size


def _in_planes(images: np.ndarray) -> bool:
    return images.shape[3] > 1 and images.strides[2] == images.itemsize


def overview(image: np.ndarray) -> Tensor:
    """The image shrunk by averaging, as (1, C, h, w) floats."""
    height, width = image.shape[1:3]
    scale = min(math.sqrt(OVERVIEW_PIXELS / (height * width)), 1)
    rows, columns = (math.ceil(side * scale) for side in (height, width))
    lines = []
    for top, bottom in pairwise(height * row // rows for row in range(rows + 1)):
        line = torch.from_numpy(image[:, top:bottom].mean(1, dtype=FLOAT32)).mT
        lines.append(F.adaptive_avg_pool1d(line, columns))
    return torch.stack(lines, 2) / WHITE[image.dtype]


def sampled_from(image: np.ndarray, places: Tensor) -> Tensor:
    """The image at (1, 2, h, w) places, from -1 at one edge to 1 at the other, as (1, C, h, w) floats."""
    size, parts = torch.tensor(image.shape[2:0:-1])[:, None, None], []
    # However the places are turned, a short run of them needs only a small window of the image.
    for run in places.split(_WINDOW_COLUMNS, 3):
        points = ((run[0] + 1) * (size / 2) - 0.5).clamp_min(0).minimum(size - 1)
        low, high = points.amin((1, 2), keepdim=True).floor(), points.amax((1, 2), keepdim=True).ceil() + 1
        (left, top), (right, bottom) = (ends.long().flatten().tolist() for ends in (low, high))
        window = to_unit_tensor(image[:, top:bottom, left:right])
        grid = ((points - low + 0.5) * (2 / (high - low)) - 1).movedim(0, -1)[None]
        parts.append(F.grid_sample(window, grid, padding_mode="border", align_corners=False))
    return torch.cat(parts, 3)
