"""A finished comparison, and its figures."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment.data import Table, cell_values
from edt_augment.toolkit import listing
from training_hooks.compare.entries import Entry
from training_hooks.compare.holding_out import seen_cells
from training_hooks.compare.runs import Run
from training_hooks.compare.splits import task_for
from training_hooks.scores import CellScores, among
from training_hooks.tasks import Task
from training_hooks.training import Recipe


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
        return among(self.testing.grid.seen, seen_cells(self.training))

    @cached_property
    def task(self) -> Task:
        return task_for(self.training)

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
        image = "labelled training image" if len(training.unlabelled) else "training image"
        for factor, trained, tested in zip(
            testing.factors, training.occurrences.seen.T, testing.occurrences.seen.T, strict=True
        ):
            if new := [factor.values[code] for code in np.setdiff1d(tested, trained)]:
                notes.append(f"No {image} has {factor.name} {listing(new)}.")
        if self.is_seen.all():
            notes.append(
                "Every test cell is also a training cell, so these figures say nothing of unseen ones."
            )
        for name, mark in testing.model_labelled.items():
            if mark[testing.rows].any():
                notes.append(
                    f"The test images' {name!r} is model-labelled, and so is which cells are unseen."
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
        grid, unlabelled = self.testing.grid, len(self.training.unlabelled)
        return {
            "methods": self.methods,
            "label": self.training.labels[0],
            "metric": self.task.metric,
            "training_images": len(self.training.rows) + len(self.training.incomplete) - unlabelled,
            "unlabelled_images": unlabelled,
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
        for figure in list(runs[0])[1:]:
            values = [value for run in runs if (value := run[figure]) is not None]
            summary[figure] = float(np.mean(values)) if values else None
            summary[f"{figure}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        by_cell = self.task.sign * np.mean([run.scores.by_cell for run in self.runs[name].values()], 0)
        return summary | {
            "settings": dict(self.entries[name].settings),
            "runs": runs,
            "cells": by_cell.tolist(),
        }

    def _figures(self, scores: CellScores) -> dict[str, Any]:
        seen, unseen = scores.split(self.is_seen)
        metric, sign = self.task.metric, self.task.sign
        return {
            metric: sign * (unseen or seen).accuracy,
            "worst_cell": sign * scores.worst_cell,
            f"seen_{metric}": sign * seen.accuracy if seen else None,
        }
