"""Training one method on one split, and keeping the outcome so that it is never computed twice.

A kept file that cannot be read, as after a power cut, is made again.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edt_augment import Augmenter, EdtError, load
from edt_augment.data import ImageSource
from edt_augment.fitting import FitContext, fit_table, remove_checkpoints
from edt_augment.toolkit import Progress, atomic_path, checksum
from training_hooks.compare.entries import Entry
from training_hooks.compare.fingerprint import fingerprint
from training_hooks.compare.splits import Split
from training_hooks.frozen import FeatureCache
from training_hooks.methods import METHODS
from training_hooks.scores import CellScores
from training_hooks.training import DivergedError, MethodFactory, Recipe, evaluate, train


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        augmenter: for EDT, the verdict on each factor.
        file: for EDT, its augmenter's file, if that outlives the comparison.
    """

    scores: CellScores
    augmenter: Mapping[str, str]
    file: Path | None = None


@dataclass(frozen=True)
class Runner:
    """
    Attributes:
        folder: where finished runs and fitted augmenters are kept.
        family, unet: how EDT's augmenter is fitted, unless `augmenter` is given.
        rank: this process's number.
        keeps_files: whether `folder` outlives the comparison.
    """

    source: ImageSource
    recipe: Recipe
    folder: Path
    progress: Progress
    family: str
    unet: Mapping[str, Any]
    augmenter: Augmenter | None
    rank: int
    keeps_files: bool
    features: FeatureCache = field(default_factory=dict)

    def run(self, split: Split, entry: Entry, seed: int, task: str) -> Run:
        fitting = self._fitting if entry.method == "edt" else None
        recipe = asdict(self.recipe) | {"device": torch.device(self.recipe.device).type}
        key = fingerprint(split.train_key, split.test_key, entry, seed, recipe, fitting)
        path = self.folder / f"{entry.method}-{key}.json"
        try:
            kept = json.loads(path.read_bytes())
            run = Run(CellScores(*map(np.array, kept["scores"])), kept["augmenter"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            run = self._train(split, entry, seed, f"Training {task}")
            scores = [part.tolist() for part in asdict(run.scores).values()]
            with atomic_path(path) as temporary:
                temporary.write_text(json.dumps({"scores": scores, "augmenter": run.augmenter}))
        else:
            self.progress(f"Reusing {task}", 1, 1)
        if fitting and self.keeps_files and self.augmenter is None:
            return replace(run, file=self._augmenter_file(split, seed))
        return run

    @cached_property
    def _fitting(self) -> str:
        if self.augmenter is None:
            return fingerprint(self.family, self.unet)
        return fingerprint(self.augmenter, self.augmenter.summary, checksum({}, self.augmenter.state_dict()))

    def _train(self, split: Split, entry: Entry, seed: int, task: str) -> Run:
        settings: dict[str, Any] = dict(entry.settings)
        recipe = replace(self.recipe, learning_rate=settings.pop("learning_rate", self.recipe.learning_rate))
        method: MethodFactory = partial(METHODS[entry.method], **settings)
        verdicts, examples = {}, split.train
        if METHODS[entry.method].balance != "class" and (unplaced := (examples.cells < 0).any(1)).any():
            # Its batches are made by domain.
            examples = examples.select(~unplaced)
        if entry.method == "edt":
            augmenter = self.augmenter or self._fit(split, seed)
            verdicts = {name: it["verdict"] for name, it in augmenter.summary.get("factors", {}).items()}
            method = partial(method, augmenter=augmenter)  # type: ignore[call-arg]
        self.progress(task, 0, recipe.steps)
        try:
            model = train(
                examples,
                method,
                recipe,
                seed,
                lambda n: self.progress(task, n, recipe.steps),
                self.features,
            )
        except DivergedError as error:
            raise DivergedError(
                f"{task}, diverged. Lower its learning rate, as in "
                f"{entry.method}:learning_rate={recipe.peak_rate / 10:g}."
            ) from error
        return Run(evaluate(model, split.test), verdicts)

    def _augmenter_file(self, split: Split, seed: int) -> Path:
        return self.folder / f"augmenter-{fingerprint(split.train_key, seed, self._fitting)}.edt"

    def _fit(self, split: Split, seed: int) -> Augmenter:
        """Only the rows of `split.table` enter the fit."""
        path = self._augmenter_file(split, seed)
        with suppress(EdtError, FileNotFoundError):
            return load(path)
        checkpoints = path.with_suffix(f".{self.rank}.unfinished")
        context = FitContext(seed, torch.device(self.recipe.device), self.progress, checkpoints, self.unet)
        fit_table(self.source, split.table, family=self.family, context=context).augmenter.save(path)
        remove_checkpoints(checkpoints)
        return load(path)
