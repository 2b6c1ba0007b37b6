"""Training one method on one split, and keeping the outcome so that it is never computed twice."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import edt_augment
import training_hooks
from edt_augment.atomic import atomic_path
from edt_augment.augmenter import Augmenter, load
from edt_augment.data import ImageSource, Table
from edt_augment.families.unet.checkpoints import remove_checkpoints
from edt_augment.fitting.context import FitContext, Progress
from edt_augment.fitting.fit import fit_table
from training_hooks.compare.entries import Entry
from training_hooks.examples import Examples
from training_hooks.methods import METHODS, Method
from training_hooks.scores import CellScores
from training_hooks.training import MethodFactory, Recipe, evaluate, train


def fingerprint(*parts: object) -> str:
    """Equal only for equal parts, and for the same code: a kept run is never a stale one."""
    digest = hashlib.sha256(_code())
    for part in parts:
        digest.update(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode()
        )
    return digest.hexdigest()[:16]


@cache
def _code() -> bytes:
    folders = (Path(package.__file__).parent for package in (edt_augment, training_hooks))  # type: ignore[arg-type]
    return b"".join(
        [
            torch.__version__.encode(),
            *(file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py"))),
        ]
    )


@dataclass(frozen=True, eq=False)
class Split:
    """What a run learns from, as a table over the source and at training size, and what it is scored on."""

    table: Table
    train: Examples
    test: Examples

    @cached_property
    def key(self) -> str:
        parts: list[Any] = [self.table.factors, self.table.learned, self.table.pair_ids]
        for examples in (self.train, self.test):
            rows = None if examples.rows is None else examples.rows.numpy()
            pixels = examples.images.movedim(1, -1).numpy()
            parts += [pixels.shape, pixels, rows, examples.cells.numpy(), examples.label_axis]
        return fingerprint(*parts)


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        augmenter: for EDT, the verdict on each factor.
    """

    scores: CellScores
    augmenter: Mapping[str, str]


@dataclass(frozen=True)
class Runner:
    """
    Attributes:
        folder: where finished runs and fitted augmenters are kept.
        family, unet: how EDT's augmenter is fitted, unless `augmenter` is given.
        rank: this process's number.
    """

    source: ImageSource
    recipe: Recipe
    folder: Path
    progress: Progress
    family: str
    unet: Mapping[str, Any]
    augmenter: Augmenter | None
    rank: int

    def run(self, split: Split, entry: Entry, seed: int, task: str) -> Run:
        fitting = self._fitting if entry.method == "edt" else None
        recipe = asdict(self.recipe) | {"device": torch.device(self.recipe.device).type}
        path = self.folder / f"{entry.method}-{fingerprint(split.key, entry, seed, recipe, fitting)}.json"
        try:
            kept = json.loads(path.read_bytes())
            run = Run(CellScores(*map(np.array, kept["scores"])), kept["augmenter"])
        except (FileNotFoundError, ValueError, KeyError):
            run = self._train(split, entry, seed, f"Training {task}")
            scores = [part.tolist() for part in asdict(run.scores).values()]
            with atomic_path(path) as temporary:
                temporary.write_text(json.dumps({"scores": scores, "augmenter": run.augmenter}))
        else:
            self.progress(f"Reusing {task}", 1, 1)
        return run

    @cached_property
    def _fitting(self) -> str:
        if self.augmenter is None:
            return fingerprint(self.family, self.unet)
        return fingerprint(*(tensor.numpy() for tensor in self.augmenter.state_dict().values()))

    def _train(self, split: Split, entry: Entry, seed: int, task: str) -> Run:
        settings: dict[str, Any] = dict(entry.settings)
        recipe = replace(self.recipe, learning_rate=settings.pop("learning_rate", self.recipe.learning_rate))
        method: MethodFactory = partial(METHODS[entry.method], **settings)
        verdicts = {}
        if entry.method == "edt":
            augmenter = self.augmenter or self._fit(split, seed)
            verdicts = {name: it["verdict"] for name, it in augmenter.summary.get("factors", {}).items()}
            method = partial(method, augmenter=augmenter) if augmenter.learned else Method  # type: ignore[call-arg]
        self.progress(task, 0, recipe.steps)
        model = train(split.train, method, recipe, seed, lambda done: self.progress(task, done, recipe.steps))
        return Run(evaluate(model, split.test), verdicts)

    def _fit(self, split: Split, seed: int) -> Augmenter:
        """Only the rows of `split.table` enter the fit."""
        path = self.folder / f"augmenter-{fingerprint(split.key, seed, self._fitting)}.edt"
        if not path.exists():
            checkpoints = path.with_suffix(f".{self.rank}.unfinished")
            context = FitContext(
                seed, torch.device(self.recipe.device), self.progress, checkpoints, self.unet
            )
            fit_table(self.source, split.table, family=self.family, context=context).augmenter.save(path)
            remove_checkpoints(checkpoints)
        return load(path)
