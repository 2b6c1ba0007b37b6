"""Accuracy or another score, cell by cell. A higher score is always the better."""

from dataclasses import dataclass

import numpy as np

from edt_augment.algebra import row_ids


@dataclass(frozen=True, eq=False)
class CellScores:
    """
    Attributes:
        cells: (M, F) distinct codes, sorted.
        totals, counts: (M,) the sum of each cell's scores, and its number of images.
    """

    cells: np.ndarray
    totals: np.ndarray
    counts: np.ndarray

    @classmethod
    def tally(cls, cells: np.ndarray, totals: np.ndarray, counts: np.ndarray | None = None) -> "CellScores":
        """Add up rows that share a cell; without `counts`, each row is one image."""
        ids = row_ids(cells)
        first = np.unique(ids, return_index=True)[1]
        return cls(cells[first], np.bincount(ids, totals), np.bincount(ids, counts).astype(int))

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def by_cell(self) -> np.ndarray:
        return self.totals / self.counts

    @property
    def accuracy(self) -> float:
        """The images' mean score: for classes, the share that are right."""
        return float(self.totals.sum() / self.counts.sum())

    @property
    def worst_cell(self) -> float:
        return float(self.by_cell.min())

    def split(self, is_seen: np.ndarray) -> tuple["CellScores", "CellScores"]:
        """The scores of the seen cells, and of the others."""
        return self._select(is_seen), self._select(~is_seen)

    def _select(self, keep: np.ndarray) -> "CellScores":
        return CellScores(self.cells[keep], self.totals[keep], self.counts[keep])


def among(cells: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(N,) whether each row of `cells` is also a row of `others`."""
    ids = row_ids(np.concatenate([cells, others]) + 1)
    return np.isin(ids[: len(cells)], ids[len(cells) :])
