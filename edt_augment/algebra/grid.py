"""The grid of cells: which are seen, and which can be reached from those. It is never enumerated."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from edt_augment.algebra.factor import Factor
from edt_augment.algebra.monoid import ProductAction
from edt_augment.errors import unknown


def row_ids(codes: np.ndarray) -> np.ndarray:
    """Number the distinct rows of an (N, F) array of codes from 0, in sorted order."""
    keys, bound = np.zeros(len(codes), np.int64), 1
    for column in codes.T:
        size = int(column.max(initial=0)) + 1
        if bound * size >= 2**63:
            # Renumbering keeps the keys inside 64 bits, whatever the size of the grid.
            keys, bound = np.unique(keys, return_inverse=True)[1], len(codes)
        keys, bound = keys * size + column, bound * size
    return np.unique(keys, return_inverse=True)[1]


def linked_values(values: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` codes, the smallest code that a chain of shared groups links it to."""
    component = np.arange(size)
    while True:
        smallest = np.full(int(groups.max(initial=0)) + 1, size)
        np.minimum.at(smallest, groups, component[values])
        merged = component.copy()
        np.minimum.at(merged, values, smallest[groups])
        merged = merged[merged]
        if np.array_equal(merged, component):
            return component
        component = merged


class Grid:
    """The product of some factors, and the cells of it that hold images.

    Args:
        factors: the axes.
        codes: (N, F), one row per image, or per cell if `counts` is given.
        counts: how many images each row stands for.

    Attributes:
        seen: (M, F) distinct cells, sorted.
        counts: (M,) images in each.
    """

    def __init__(
        self, factors: Sequence[Factor], codes: np.ndarray, counts: np.ndarray | None = None
    ) -> None:
        self.factors = tuple(factors)
        codes = np.asarray(codes, np.int64).reshape(-1, len(self.factors))
        ids = row_ids(codes)
        self.seen = codes[np.unique(ids, return_index=True)[1]]
        self.counts = np.bincount(ids, counts).astype(np.int64)

    @property
    def size(self) -> int:
        """The number of cells, seen or not."""
        return math.prod(len(factor) for factor in self.factors)

    @property
    def generators(self) -> list[ProductAction]:
        """Actions on cells whose products take any cell to any other."""
        sizes = [len(factor) for factor in self.factors]
        return [
            ProductAction.of(action, axis, sizes)
            for axis, factor in enumerate(self.factors)
            for action in factor.generators
        ]

    def axis(self, name: str) -> int:
        names = [factor.name for factor in self.factors]
        if name not in names:
            raise unknown("factor", name, names)
        return names.index(name)

    def components(self, name: str) -> np.ndarray:
        """For each value of a factor, the smallest code that the seen cells link it to.

        Two values are linked when two seen cells differ in nothing else. All zeros means that every action
        of the factor can be learned.
        """
        axis = self.axis(name)
        groups = row_ids(np.delete(self.seen, axis, axis=1))
        return linked_values(self.seen[:, axis], groups, len(self.factors[axis]))

    def reach(self, movable: Collection[str]) -> "Reach":
        """The cells that actions on the `movable` factors lead to from seen cells, those included."""
        return Reach(self, movable)


class Reach:
    """A set of cells, held as disjoint boxes: each box is one component of linked values per factor."""

    def __init__(self, grid: Grid, movable: Collection[str]) -> None:
        self._grid = grid
        self._components = [np.arange(len(factor)) for factor in grid.factors]
        for name in movable:
            self._components[grid.axis(name)] = grid.components(name)
        boxes = self._boxes_of(grid.seen)
        self._box_of_seen = row_ids(boxes)
        self._boxes = boxes[np.unique(self._box_of_seen, return_index=True)[1]]
        self._sides = np.stack(
            [np.bincount(part)[column] for part, column in zip(self._components, self._boxes.T, strict=True)],
            1,
        )
        # Python integers: twenty factors of ten values overflow 64 bits.
        self._ends = np.cumsum(self._sides.astype(object).prod(axis=1))

    def _boxes_of(self, cells: np.ndarray) -> np.ndarray:
        return np.stack([part[column] for part, column in zip(self._components, cells.T, strict=True)], 1)

    @property
    def size(self) -> int:
        return int(self._ends[-1])

    @property
    def unseen(self) -> int:
        """How many of the cells hold no image yet."""
        return self.size - len(self._grid.seen)

    def __contains__(self, cell: Sequence[int]) -> bool:
        return bool((self._boxes == self._boxes_of(np.array([cell]))).all(axis=1).any())

    def __getitem__(self, index: int) -> tuple[int, ...]:
        """The cell numbered `index`, from 0 to `size - 1`; a uniform index gives a uniform cell."""
        if not 0 <= index < self.size:
            raise IndexError(f"cell {index} of {self.size}")
        box = int(np.searchsorted(self._ends, index, side="right"))
        offset = int(index) - (self._ends[box - 1] if box else 0)
        cell = []
        for part, component in zip(self._components[::-1], self._boxes[box, ::-1], strict=True):
            members = np.flatnonzero(part == component)
            offset, place = divmod(offset, len(members))
            cell.append(int(members[place]))
        return tuple(cell[::-1])

    def nearest(self, cell: Sequence[int]) -> np.ndarray:
        """Positions in `grid.seen` of the cells that lead to `cell` by changing fewest factors, least far."""
        matches = np.flatnonzero((self._boxes == self._boxes_of(np.array([cell]))).all(axis=1))
        candidates = np.flatnonzero(np.isin(self._box_of_seen, matches))
        cost = np.zeros(len(candidates))
        for factor, column, code in zip(self._grid.factors, self._grid.seen[candidates].T, cell, strict=True):
            steps = np.abs(column - code)
            if factor.kind == "cyclic":
                steps = np.minimum(steps, len(factor) - steps)
            cost += steps > 0
            if factor.kind != "categorical":
                # Under 1 in total, so that distance only breaks ties in the number of changes.
                cost += steps / (len(factor) * len(cell))
        return candidates[np.isclose(cost, cost.min(initial=np.inf))]
