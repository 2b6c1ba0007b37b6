"""The grid of cells: which are seen, and which can be reached from those. It is never enumerated."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from edt_augment._support.errors import EdtError, unknown
from edt_augment.algebra.factor import Factor
from edt_augment.algebra.monoid import ProductAction
from edt_augment.algebra.reach import Reach
from edt_augment.algebra.rows import adopted, find_row, linked_values, row_ids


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
        codes, sizes = np.asarray(codes, np.int64), [len(factor) for factor in self.factors]
        if codes.ndim == 1 and len(codes) % len(sizes) == 0:
            codes = codes.reshape(-1, len(sizes))
        if codes.shape[1:] != (len(sizes),) or (codes < 0).any() or (codes >= sizes).any():
            raise EdtError(f"A cell needs one code for each factor, from 0 to below its size: {sizes}.")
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

    def has_seen(self, cell: Sequence[int]) -> bool:
        return find_row(self.seen, list(cell)) is not None

    def components(self, name: str) -> np.ndarray:
        """For each value of a factor, the smallest code that the seen cells link it to.

        Two values are linked when two seen cells differ in nothing else. All zeros means that every action
        of the factor can be learned.
        """
        axis = self.axis(name)
        groups = row_ids(np.delete(self.seen, axis, axis=1))
        return linked_values(self.seen[:, axis], groups, len(self.factors[axis]))

    def fitted_components(self, name: str) -> np.ndarray:
        """As `components`, after a fit: a value without a cell was learned from unlabelled images."""
        islands = self.components(name)
        return adopted(islands, np.setdiff1d(range(len(islands)), self.seen[:, self.axis(name)]))

    def reach(self, movable: Collection[str], fitted: bool = False) -> Reach:
        """The cells that actions on the `movable` factors lead to from seen cells, those included."""
        islands = [np.arange(len(factor)) for factor in self.factors]
        for name in movable:
            islands[self.axis(name)] = self.fitted_components(name) if fitted else self.components(name)
        return Reach(self.factors, self.seen, islands)
