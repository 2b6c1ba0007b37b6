"""The centres of chosen images at their own resolution, which small copies have lost."""

import copy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import to_unit_tensor
from edt_augment.data.images import ImageSource
from edt_augment.data.sample import some_shapes


class Patches:
    """`patches[positions]` is (n, C, h, w) float32 in [0, 1], at most `side` a side.

    They are read when they are first asked for, since a large file must then be decoded in full.
    """

    def __init__(self, source: ImageSource, rows: np.ndarray, side: int = 64) -> None:
        self._rows, self._store = rows, _Store(source, rows, side)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, positions: Tensor) -> Tensor:
        return self._store.read(self._rows[np.asarray(positions)].tolist())

    def select(self, positions: Tensor) -> "Patches":
        some = copy.copy(self)
        some._rows = self._rows[np.asarray(positions)]
        return some

    @property
    def shape(self) -> tuple[int, int]:
        return self._store.shape

    @property
    def areas(self) -> tuple[int, int]:
        """The pixels in the smallest and in the largest image that has been read."""
        return min(self._store.areas), max(self._store.areas)


class _Store:
    """What all selections of one `Patches` share."""

    def __init__(self, source: ImageSource, rows: np.ndarray, side: int) -> None:
        self.source, self.rows, self.side = source, rows, side
        self.patches: dict[int, Tensor] = {}
        self.areas: set[int] = set()

    @cached_property
    def shape(self) -> tuple[int, int]:
        shapes = some_shapes(self.source, self.rows, self.side)
        height, width = np.sort(shapes, 0)[len(shapes) // 2].clip(max=self.side).tolist()
        return height, width

    def read(self, rows: list[int]) -> Tensor:
        missing, shape = sorted(set(rows) - self.patches.keys()), self.shape

        def centre(row: int) -> Tensor:
            image = self.source.read(row)
            self.areas.add(image.shape[0] * image.shape[1])
            top, left = (max(had - wanted, 0) // 2 for had, wanted in zip(image.shape, shape, strict=False))
            patch = image[top : top + shape[0], left : left + shape[1]]
            if patch.shape[:2] != shape:
                lacking = [(0, wanted - had) for had, wanted in zip(patch.shape, shape, strict=False)]
                patch = np.pad(patch, [*lacking, (0, 0)], "symmetric")
            return to_unit_tensor(patch).half()

        self.patches.update(zip(missing, self.source.map(centre, missing), strict=True))
        return torch.stack([self.patches[row] for row in rows]).float()
