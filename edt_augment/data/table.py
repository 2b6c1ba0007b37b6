"""The table of factors: each image's cell, and each column's role."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edt_augment.algebra import Factor, Grid


@dataclass(frozen=True, eq=False)
class Table:
    """
    Attributes:
        factors: every column that images are matched on, labels included; not the `pair_by` column.
        codes: (N, F) int64, each kept row's cell.
        rows: (N,) int64, each kept row's position among the images.
        labels: the factors that the user's model predicts.
        learned: the factors whose actions are to be fitted.
        pair_ids: (N,) int64, equal for rows with the same `pair_by` value; None without `pair_by`.
        notes: what was left out and why, as sentences for the user.
    """

    factors: tuple[Factor, ...]
    codes: np.ndarray
    rows: np.ndarray
    labels: tuple[str, ...]
    learned: tuple[str, ...]
    pair_ids: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.factors, self.codes)
