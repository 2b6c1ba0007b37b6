"""Accuracy on seen cells, on unseen cells and on the worst cell, gathered over an epoch."""

from collections import Counter

import numpy as np
import torch.distributed
from torch import Tensor

from edt_augment.algebra import Grid
from edt_augment.toolkit import UNKNOWN
from training_hooks.scores import CellScores, among

# An axis that is neither given nor readable. A single image that the reader cannot place is UNKNOWN.
_ABSENT = UNKNOWN - 1


class CellMeter:
    """Counts each cell's right and wrong answers. The `grid` holds the cells seen in training."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._counts: Counter[tuple[int, ...]] = Counter()

    def update(self, cells: dict[int, Tensor], correct: Tensor) -> None:
        """Count (B,) outcomes, given (B,) codes for the axes that are known."""
        unknown = torch.full_like(correct, _ABSENT, dtype=torch.long)
        columns = [*(cells.get(axis, unknown) for axis in range(len(self._grid.factors))), correct]
        self._counts.update(zip(*(column.tolist() for column in columns), strict=True))

    def report(self) -> dict[str, float]:
        """The figures since the last report, over all processes, by the axes known for every image."""
        counts, self._counts = self._counts, Counter()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            parts = [counts] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(parts, counts)
            counts = sum(parts, Counter())
        if not counts:
            return {}
        outcomes, times = np.array(list(counts)), np.array(list(counts.values()))
        axes = np.flatnonzero((outcomes[:, :-1] != _ABSENT).all(0))
        # An image that cannot be placed is in no known cell, seen or unseen.
        placed = (outcomes[:, axes] != UNKNOWN).all(1)
        unplaced = {} if placed.all() else {"unplaced": float(times[~placed].sum() / times.sum())}
        if not placed.any():
            return unplaced
        outcomes, times = outcomes[placed], times[placed]
        scores = CellScores.tally(outcomes[:, axes], outcomes[:, -1] * times, times)
        seen, unseen = scores.split(among(scores.cells, self._grid.seen[:, axes]))
        halves = {"seen_accuracy": seen, "unseen_accuracy": unseen}
        return (
            {name: half.accuracy for name, half in halves.items() if half}
            | {"worst_cell": scores.worst_cell}
            | unplaced
        )
