"""The cells that actions lead to from the seen ones. There may be far too many to list."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment.algebra.factor import Factor
from edt_augment.algebra.rows import find_row, grouped, row_ids


class Reach:
    """A set of cells, held as disjoint boxes: each box is one island of linked values per factor."""

    def __init__(self, factors: Sequence[Factor], seen: np.ndarray, islands: Sequence[np.ndarray]) -> None:
        self._factors, self._seen, self._islands = factors, seen, islands
        boxes = self._boxes_of(seen, range(len(factors)))
        self._box_of_seen = row_ids(boxes)
        self._boxes = boxes[np.unique(self._box_of_seen, return_index=True)[1]]
        # Python integers: twenty factors of ten values overflow 64 bits.
        self._sizes = [np.bincount(islands).astype(object) for islands in self._islands]
        volumes = np.ones(len(self._boxes), object)
        for sizes, column in zip(self._sizes, self._boxes.T, strict=True):
            volumes *= sizes[column]
        self._starts = np.append(0, volumes.cumsum())

    @property
    def size(self) -> int:
        return int(self._starts[-1])

    @property
    def unseen(self) -> int:
        """How many of the cells hold no image yet."""
        return self.size - len(self._seen)

    def __contains__(self, cell: Sequence[int]) -> bool:
        return self._box_around(cell) is not None

    def __getitem__(self, index: int) -> tuple[int, ...]:
        """The cell numbered `index`, from 0 to `size - 1`; a uniform index gives a uniform cell."""
        if not 0 <= index < self.size:
            raise IndexError(f"cell {index} of {self.size}")
        box = bisect_right(self._starts, index) - 1
        return tuple(map(int, self._codes(box, int(index) - self._starts[box])))

    def cells(self) -> np.ndarray:
        """(size, F) every cell, in the order of their numbers."""
        boxes = np.arange(len(self._boxes)).repeat(np.diff(self._starts).astype(np.intp))
        return np.stack(self._codes(boxes, np.arange(self.size) - self._starts[boxes]), 1)

    def has_codes(self, codes: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """For (K, len(axes)) codes of some of the factors, whether any cell has them."""
        ids = row_ids(np.concatenate([self._boxes_of(codes, axes), self._boxes[:, axes]]))
        return np.isin(ids[: len(codes)], ids[len(codes) :])

    def nearest(self, cell: Sequence[int]) -> np.ndarray:
        """Positions in `grid.seen` of the cells that lead to `cell` by changing fewest factors, least far."""
        box = self._box_around(cell)
        if box is None:
            return np.empty(0, np.intp)
        positions, starts, columns = self._seen_by_box
        part = slice(starts[box], starts[box + 1])
        changes = (columns[:, part] != np.array(cell, columns.dtype)[:, None]).sum(0, np.uint8)
        closest = positions[part][changes == changes.min()]
        distance = np.zeros(len(closest))
        for axis, factor in enumerate(self._factors):
            if factor.has_ends or factor.kind == "cyclic":
                steps = np.abs(self._seen[closest, axis] - cell[axis])
                around = len(factor) - steps if factor.kind == "cyclic" else steps
                distance += np.minimum(steps, around) / len(factor)
        return closest[distance < distance.min() + 1e-9]

    def _boxes_of(self, codes: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        return np.stack([self._islands[axis][column] for axis, column in zip(axes, codes.T, strict=True)], 1)

    def _box_around(self, cell: Sequence[int]) -> int | None:
        return find_row(
            self._boxes, [part.item(code) for part, code in zip(self._islands, cell, strict=True)]
        )

    def _codes(self, box: Any, offset: Any) -> list[Any]:
        """Each factor's code in a box's cell number `offset`; for arrays of both, arrays of codes."""
        codes = []
        for axis, (members, starts) in reversed(list(enumerate(self._members))):
            island = self._boxes[box, axis]
            size = self._sizes[axis][island]
            codes.append(members[starts[island] + np.intp(offset % size)])
            offset = offset // size
        return codes[::-1]

    @cached_property
    def _members(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [grouped(islands) for islands in self._islands]

    @cached_property
    def _seen_by_box(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With the seen cells as narrow columns, since `nearest` scans a whole box of them."""
        positions, starts = grouped(self._box_of_seen)
        narrow = np.min_scalar_type(max(map(len, self._factors)))
        return positions, starts, np.ascontiguousarray(self._seen.astype(narrow)[positions].T)
