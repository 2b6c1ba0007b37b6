"""Accuracy on seen cells, on unseen cells and on the worst cell, gathered over an epoch."""

import numpy as np
import torch.distributed
from torch import Tensor

from training_hooks.scores import CellScores


class CellMeter:
    """Holds one tally for each cell met, however long the epoch."""

    def __init__(self) -> None:
        self._scores: CellScores | None = None
        self._axes: list[int] = []

    def update(self, cells: dict[int, Tensor], correct: Tensor) -> None:
        """Count (B,) outcomes, given (B,) codes for the axes that are known."""
        self._axes = sorted(cells)
        codes = np.stack([cells[axis].numpy(force=True) for axis in self._axes], 1)
        self._scores = _merged([self._scores, CellScores.tally(codes, correct.numpy(force=True))])

    def report(self, seen: np.ndarray) -> dict[str, float]:
        """The figures since the last report, over all processes, given the (S, F) cells seen in training."""
        parts, self._scores = [(self._axes, self._scores)], None
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            own, parts = parts[0], parts * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(parts, own)
        scores = _merged([scores for _, scores in parts])
        if scores is None:
            return {}
        halves = scores.split(seen[:, max((axes for axes, _ in parts), key=len)])
        figures = {
            f"{name}_accuracy": half.accuracy
            for name, half in zip(("seen", "unseen"), halves, strict=True)
            if half
        }
        return figures | {"worst_cell": scores.worst_cell}


def _merged(parts: list[CellScores | None]) -> CellScores | None:
    columns = zip(*((part.cells, part.correct, part.counts) for part in parts if part), strict=True)
    arrays = [np.concatenate(column) for column in columns]
    return CellScores.tally(*arrays) if arrays else None
