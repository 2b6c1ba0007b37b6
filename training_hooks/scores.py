"""Accuracy, cell by cell."""

from dataclasses import dataclass

import numpy as np

from edt_augment.algebra import row_ids


@dataclass(frozen=True, eq=False)
class CellScores:
    """
    Attributes:
        cells: (M, F) distinct codes, sorted.
        correct, counts: (M,) images in each that were classified rightly, and in all.
    """

    cells: np.ndarray
    correct: np.ndarray
    counts: np.ndarray

    @classmethod
    def tally(cls, cells: np.ndarray, correct: np.ndarray, counts: np.ndarray | None = None) -> "CellScores":
        """Add up rows that share a cell; without `counts`, each row is one image."""
        ids = row_ids(cells)
        first = np.unique(ids, return_index=True)[1]
        return cls(cells[first], np.bincount(ids, correct).astype(int), np.bincount(ids, counts).astype(int))

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def by_cell(self) -> np.ndarray:
        return self.correct / self.counts

    @property
    def accuracy(self) -> float:
        """The share of images classified rightly."""
        return float(self.correct.sum() / self.counts.sum())

    @property
    def worst_cell(self) -> float:
        return float(self.by_cell.min())

    def split(self, is_seen: np.ndarray) -> tuple["CellScores", "CellScores"]:
        """The scores of the seen cells, and of the others."""
        return self._select(is_seen), self._select(~is_seen)

    def _select(self, keep: np.ndarray) -> "CellScores":
        return CellScores(self.cells[keep], self.correct[keep], self.counts[keep])


def among(cells: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(N,) whether each row of `cells` is also a row of `others`."""
    ids = row_ids(np.concatenate([cells, others]))
    return np.isin(ids[: len(cells)], ids[len(cells) :])
