"""The score on seen cells, on unseen cells and on the worst cell, gathered over an epoch."""

import numpy as np
import torch.distributed
from torch import Tensor

from edt_augment import Augmenter
from edt_augment.toolkit import UNKNOWN
from training_hooks.scores import CellScores, among
from training_hooks.tasks import task_of

# An axis that is neither given nor readable. A single image that the reader cannot place is UNKNOWN.
_ABSENT = UNKNOWN - 1


class CellMeter:
    """Adds up each cell's scores. The `augmenter` knows the cells seen in training, and the task."""

    def __init__(self, augmenter: Augmenter) -> None:
        self._grid = grid = augmenter.grid
        self.task = task_of([grid.factors[grid.axis(name)] for name in augmenter.labels])
        self._sums: dict[tuple[int, ...], list[float]] = {}

    def update(self, cells: dict[int, Tensor], scores: Tensor) -> None:
        """Count (B,) scores, given (B,) codes for the axes that are known."""
        unknown = torch.full_like(scores, _ABSENT, dtype=torch.long)
        columns = [cells.get(axis, unknown).tolist() for axis in range(len(self._grid.factors))]
        for cell, score in zip(zip(*columns, strict=True), scores.tolist(), strict=True):
            sums = self._sums.setdefault(cell, [0, 0])
            sums[0] += score
            sums[1] += 1

    def report(self) -> dict[str, float]:
        """The figures since the last report, over all processes, by the axes known for every image."""
        parts, self._sums = [self._sums], {}
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            own, parts = parts[0], parts * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(parts, own)
        if not any(parts):
            return {}
        cells = np.array([cell for part in parts for cell in part])
        totals, times = np.array([sums for part in parts for sums in part.values()]).T
        axes = np.flatnonzero((cells != _ABSENT).all(0))
        # An image that cannot be placed is in no known cell, seen or unseen.
        placed = (cells[:, axes] != UNKNOWN).all(1)
        unplaced = {} if placed.all() else {"unplaced": float(times[~placed].sum() / times.sum())}
        if not placed.any():
            return unplaced
        scores = CellScores.tally(cells[placed][:, axes], totals[placed], times[placed])
        seen, unseen = scores.split(among(scores.cells, self._grid.seen[:, axes]))
        halves, task = {"seen": seen, "unseen": unseen}, self.task
        figures = {f"{name}_{task.metric}": half.accuracy for name, half in halves.items() if half}
        figures["worst_cell"] = scores.worst_cell
        return {name: task.sign * figure + 0.0 for name, figure in figures.items()} | unplaced
