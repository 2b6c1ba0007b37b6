"""A finished comparison, and its figures."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment.data import Table, cell_values
from edt_augment.toolkit import listing
from training_hooks.compare.entries import Entry
from training_hooks.compare.runs import Run
from training_hooks.scores import CellScores, among
from training_hooks.training import Recipe

FIGURES = ("accuracy", "worst_cell", "seen_accuracy")


@dataclass(frozen=True, eq=False)
class Comparison:
    """
    Attributes:
        size: the height and width that the classifiers saw.
        entries: each method's settings, after any tuning.
        runs: for each method, its run by seed.
    """

    training: Table
    testing: Table
    recipe: Recipe
    size: tuple[int, ...]
    trials: int
    entries: Mapping[str, Entry]
    runs: Mapping[str, Mapping[int, Run]]

    @cached_property
    def is_seen(self) -> np.ndarray:
        """For each test cell, whether training had it too."""
        return among(self.testing.grid.seen, self.training.grid.seen)

    @property
    def seeds(self) -> list[int]:
        return list(next(iter(self.runs.values())))

    @cached_property
    def methods(self) -> dict[str, dict[str, Any]]:
        """Each method's figures: means over the seeds, and sample standard deviations."""
        return {name: self._summary(name) for name in self.runs}

    @cached_property
    def notes(self) -> list[str]:
        training, testing = self.training, self.testing
        notes = [*training.notes, *(f"Test table: {note}" for note in testing.notes)]
        for factor, trained, tested in zip(
            testing.factors, training.grid.seen.T, testing.grid.seen.T, strict=True
        ):
            if new := [factor.values[code] for code in np.setdiff1d(tested, trained)]:
                notes.append(f"No training image has {factor.name} {listing(new)}.")
        if self.is_seen.all():
            notes.append(
                "Every test cell is also a training cell, so these figures say nothing of unseen ones."
            )
        if testing.pair_ids is not None and np.isin(testing.pair_ids, training.pair_ids).any():  # type: ignore[arg-type]
            notes.append(f"The test images share their {listing(training.pair_by)} with training images.")
        verdicts = {
            f"EDT, {factor}: {verdict}": None
            for runs in self.runs.values()
            for index, run in enumerate(runs.values())
            for factor, verdict in run.augmenter.items()
            if not index or not verdict.startswith("Applied")
        }
        return [*notes, *verdicts]

    def as_json(self) -> dict[str, Any]:
        grid = self.testing.grid
        return {
            "methods": self.methods,
            "label": self.training.labels[0],
            "training_images": len(self.training.rows),
            "cells": [
                {"values": cell_values(grid.factors, cell), "images": int(count), "seen": bool(seen)}
                for cell, count, seen in zip(grid.seen, grid.counts, self.is_seen, strict=True)
            ],
            "recipe": asdict(self.recipe) | {"learning_rate": self.recipe.peak_rate, "size": list(self.size)},
            "seeds": self.seeds,
            "trials": self.trials,
            "notes": self.notes,
        }

    def _summary(self, name: str) -> dict[str, Any]:
        runs = [{"seed": seed} | self._figures(run.scores) for seed, run in self.runs[name].items()]
        summary: dict[str, Any] = {}
        for figure in FIGURES:
            values = [value for run in runs if (value := run[figure]) is not None]
            summary[figure] = float(np.mean(values)) if values else None
            summary[f"{figure}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        by_cell = np.mean([run.scores.by_cell for run in self.runs[name].values()], 0)
        return summary | {
            "settings": dict(self.entries[name].settings),
            "runs": runs,
            "cells": by_cell.tolist(),
        }

    def _figures(self, scores: CellScores) -> dict[str, Any]:
        seen, unseen = scores.split(self.is_seen)
        return {
            "accuracy": (unseen or seen).accuracy,
            "worst_cell": scores.worst_cell,
            "seen_accuracy": seen.accuracy if seen else None,
        }
