"""A whole comparison: split, tune, train and gather."""

import math
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from edt_augment import Augmenter, EdtError
from edt_augment.data import OBJECTS, SplitSpec, open_images, require_linked
from edt_augment.fitting import UNetSettings, check_family, usable_device
from edt_augment.toolkit import (
    Encoder,
    Processes,
    Progress,
    as_augmenter,
    discover_in,
    make_writable_folder,
    read_domains,
    silent,
    warn_of,
)
from training_hooks.compare.domains import plan_with_looks
from training_hooks.compare.entries import Entry, parse_methods
from training_hooks.compare.results import Comparison
from training_hooks.compare.runs import Run, Runner
from training_hooks.compare.splits import Split, load_split, plan_tables, task_for, validation_split
from training_hooks.methods import METHODS
from training_hooks.training import DEFAULT_RECIPE, DivergedError, Recipe


def compare_methods(
    images: Any,
    table: Any,
    *,
    label: str | Sequence[str],
    test: tuple[Any, Any] | None = None,
    methods: str | Iterable[str] = ("erm", "edt"),
    recipe: Recipe = DEFAULT_RECIPE,
    size: int | None = None,
    seeds: int = 1,
    seed: int = 0,
    trials: int = 1,
    factors: Iterable[str] | Mapping[str, Any] | None = None,
    pair_by: str | None = None,
    split: SplitSpec = None,
    family: str = "auto",
    unet: Mapping[str, Any] | None = None,
    augmenter: Augmenter | str | os.PathLike[str] | None = None,
    discover: bool = False,
    encoder: str | os.PathLike[str] | None = None,
    runs: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Train a model of `label` with each method, and score it on the cells that training lacked.

    Under torchrun or accelerate, the processes share out the runs and each returns the whole result.

    Args:
        images, table, factors, pair_by, split, family, unet: as for `edt_augment.fit`.
        label: a column of classes, numbers or tags; or several columns of 0 and 1.
        test: the test images and their table. Without them, whole cells of `table` are held out.
        methods: names, each with any settings, as in "colorjitter:hue=0.5"; or "all".
        size: the longer side of the images in training.
        seeds, seed: how many runs each method gets, and the first one's seed.
        trials: how many settings each method tries on validation data, its defaults included.
        augmenter: a fitted one for EDT to use. It must not have seen any cell that is scored as unseen.
        discover: find looks in the training images, as `edt_augment.discover` does, and use them as a domain.
        encoder: a pretrained timm model or its folder, by which domains are read or found.
        runs: a folder in which finished runs are kept, and looked for.
    """
    methods = methods if isinstance(methods, str) else list(methods)
    parse_methods(methods, recipe.freeze)
    if min(seeds, trials) < 1 or seed < 0:
        raise EdtError(f"seeds and trials start at 1, and seed at 0; not {seeds}, {trials} and {seed}.")
    if augmenter is not None and (test is None or trials > 1):
        raise EdtError(
            "A given augmenter has seen the images that would be held out. Give test images and one trial, "
            "or leave it out, and it is fitted on the training part."
        )
    if augmenter is not None and discover:
        raise EdtError("A given augmenter has its domains already. Leave out either it or --discover.")
    check_family(family)
    UNetSettings.parse(unet or {})
    processes = Processes.join(usable_device(recipe.device))
    recipe = replace(recipe, device=str(processes.device))
    given = None if augmenter is None else as_augmenter(augmenter)
    source = open_images(images)
    test_source = source if test is None else open_images(test[0])
    if source.annotations is not None and (not label or OBJECTS in label):
        raise EdtError(
            "edt-compare does not train detectors or segmenters, and this data set has boxes or masks. Train "
            "your own model with and without FilledDataset or edt-fill, as docs/detection.md shows."
        )
    if not label:
        raise EdtError("Name the column to predict with --label.")
    how: dict[str, Any] = {"encoder": Encoder(encoder, processes.device), "seed": seed, "progress": progress}
    roles: dict[str, Any] = {"label": label, "factors": factors, "pair_by": pair_by, "split": split}
    read = partial(read_domains, source, **how)
    plan = partial(plan_tables, **roles, augmenter=given, seed=seed, read_domains=read)
    if discover:
        search = partial(discover_in, source, table, **roles, **how)
        training, testing = plan_with_looks(search, plan, test and (test_source, test[1]), seed)
    else:
        training, testing = plan(columns=table, test_columns=test and test[1])
    entries = parse_methods(methods, recipe.freeze, task_for(training).predicts)
    training.require_images(len(source))
    testing.require_images(len(test_source))
    if given is None and any(entry.method == "edt" for entry in entries.values()):
        require_linked(training.real())

    with tempfile.TemporaryDirectory() if runs is None else nullcontext(runs) as place:
        folder = Path(place)
        make_writable_folder(folder)
        data = load_split(
            source, training, test_source, testing, recipe.model, size, folder, progress, test is not None
        )
        warn_of([*data.table.notes, *data.test_table.notes])
        for entry in entries.values():
            METHODS[entry.method].check(data.train)
        runner = Runner(
            source, recipe, folder, progress, family, unet or {}, given, processes.rank, runs is not None
        )
        if trials > 1:
            entries = _tuned(entries, trials, seed, validation_split(data, seed), runner, processes)
        jobs = [(name, number) for number in range(seed, seed + seeds) for name in entries]
        own = [
            ((name, number), runner.run(data, entries[name], number, f"{name}, seed {number}"))
            for name, number in processes.share(jobs)
        ]
    done: dict[tuple[str, int], Run] = dict(processes.gather(own))
    if isinstance(augmenter, str | os.PathLike):
        done = {job: replace(run, file=Path(augmenter)) for job, run in done.items()}
    return Comparison(
        data.table,
        data.test_table,
        replace(recipe, device=processes.device.type),
        tuple(data.train.images.shape[2:]),
        trials,
        entries,
        {name: {number: done[name, number] for number in range(seed, seed + seeds)} for name in entries},
    )


def _tuned(
    entries: Mapping[str, Entry], trials: int, seed: int, split: Split, runner: Runner, processes: Processes
) -> dict[str, Entry]:
    """Each method's best settings, by the mean score of the validation cells; the earliest, in a tie."""
    drawn: dict[str, Sequence[Entry]] = {
        name: entry.trials(trials, runner.recipe.peak_rate, seed) for name, entry in entries.items()
    }

    def score(name: str, trial: int) -> float:
        try:
            return runner.run(
                split, drawn[name][trial], seed, f"{name}, trial {trial + 1}"
            ).scores.by_cell.mean()
        except DivergedError:
            return -math.inf

    jobs = [(name, trial) for name in entries for trial in range(trials)]
    scores = dict(processes.gather([(job, score(*job)) for job in processes.share(jobs)]))
    return {name: drawn[name][max(range(trials), key=lambda trial: scores[name, trial])] for name in entries}
