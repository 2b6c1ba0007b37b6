"""Does a trained model lean on the domain?"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from edt_augment._support.errors import EdtError, warn_of
from edt_augment._support.progress import Progress, silent
from edt_augment.algebra import Factor, Value, even_sample, row_ids
from edt_augment.augmenter import Augmenter, as_augmenter
from edt_augment.checking import class_order
from edt_augment.checking.cells import RARE, cell_counts, presence
from edt_augment.checking.feeding import Preparation, Runner, Transform, read_for
from edt_augment.checking.findings import Finding
from edt_augment.checking.guessing import TRIED_IMAGES, Size, find_preparation
from edt_augment.checking.held_out import HeldOut, held_out
from edt_augment.checking.signs import Outputs
from edt_augment.data import ImageSource, SplitSpec, check_targets, open_images
from edt_augment.data.sample import small_shape
from edt_augment.data.table import FactorSpecs, Names
from edt_augment.filled.tables import require_channels
from edt_augment.swapping import Normalisation, Statistic

MOST_REAL_IMAGES = 10_000
GENERATED_PER_CELL, MOST_GENERATED_CELLS = 32, 125


@dataclass(frozen=True, repr=False)
class ModelCheck:
    """What `check_model` found. `print` it, or take `as_json()`.

    Attributes:
        findings: for each domain, by name, the model's accuracy in each cell, and a verdict.
        preparation: how the model was given the images.
        classes: the class of each of its outputs.
    """

    findings: dict[str, Finding]
    preparation: Preparation
    classes: list[Value | None]
    notes: list[str]

    @property
    def leans(self) -> bool | None:
        """True if it leans on any domain. False takes real images of every cell; None does not clear it."""
        each = [finding.leans for finding in self.findings.values()]
        return True if any(each) else None if None in each else False

    @property
    def verdict(self) -> str:
        return " ".join(finding.verdict for finding in self.findings.values())

    def as_json(self) -> dict[str, Any]:
        shape, normalisation = self.preparation.shape, self.preparation.normalisation
        given = {"size": list(shape), "mean": list(normalisation.mean), "std": list(normalisation.std)}
        return {
            "leans": self.leans,
            "verdict": self.verdict,
            "domains": {name: finding.as_json() for name, finding in self.findings.items()},
            **(dict.fromkeys(given) if self.preparation.transform else given),
            "classes": self.classes,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return "\n".join(line for each in self.findings.values() for line in (each.verdict, *each.evidence))


def check_model(
    model: nn.Module,
    images: Any,
    table: Any,
    *,
    label: Names = None,
    augmenter: Augmenter | str | os.PathLike[str] | None = None,
    factors: FactorSpecs = None,
    split: SplitSpec = None,
    classes: Sequence[Value] | None = None,
    size: Size = None,
    mean: Statistic = None,
    std: Statistic = None,
    transform: Transform | None = None,
    progress: Progress = silent,
) -> ModelCheck:
    """Map a classifier's accuracy cell by cell, and say whether it leans on the domain.

    Args:
        model: any module from images to class scores. Its mode and state are left as they were.
        images, table: labelled images that it was not trained on, as `fit` takes them.
        label: the column of classes; by default, the augmenter's.
        augmenter: one fitted on the model's training images. It names the cells that training lacked, and
            generates images for those that `images` lack.
        factors: the domains to check; by default, all.
        split: the rows for training, if the table has any. They are not scored.
        classes: the class of each output; by default, in sorted order.
        size, mean, std: how images are resized and normalised. By default, as suits the model best.
        transform: in place of those three, your own function from a PIL image to the model's input.
        progress: called with a task's description, the steps done and the steps in all.
    """
    if transform is not None and not (size is mean is std is None):
        raise EdtError("Give either transform=, or size=, mean= and std=.")
    source, augmenter = open_images(images), None if augmenter is None else as_augmenter(augmenter)
    data = held_out(source, table, label, factors, split, augmenter)
    check_targets(source, data.table)
    notes, target = list(data.notes), data.table.factors[0]
    chosen = even_sample(row_ids(data.table.codes), MOST_REAL_IMAGES)
    if len(chosen) < len(data.table.rows):
        notes.append(f"A sample of {len(chosen):,} real images is scored, spread evenly over the cells.")
    rows, codes = data.table.rows[chosen], data.table.codes[chosen]
    at_home = _at_home(data, codes)

    runner = Runner(model, source.channels)
    listed = None if classes is None else np.asarray(classes, object).tolist()
    orders = partial(class_order.likely_orders, target, classes=listed, model=runner.model)
    if transform is None:
        tried = at_home[even_sample(row_ids(codes[at_home]), TRIED_IMAGES)]
        preparation = find_preparation(runner, source, rows[tried], codes[tried, 0], orders, size, mean, std)
    else:
        preparation = Preparation(small_shape(source, rows.tolist(), 2**14), Normalisation(), transform)
    reader = partial(read_for, preparation, source)
    logits = runner.logits(reader(rows, "Scoring real images", progress), preparation)
    order = class_order.best_order(orders(logits.shape[1]), logits[at_home], codes[at_home, 0])
    if listed is None:
        class_order.require_order(order, target, logits[at_home], codes[at_home, 0])
    elif doubt := class_order.doubt_of(order, target, logits[at_home], codes[at_home, 0]):
        notes.append(doubt)

    def outputs(logits: np.ndarray, classes: np.ndarray, domains: np.ndarray) -> Outputs:
        return Outputs(logits[:, order], logits.argmax(1) == order[classes], classes, domains)

    findings = {}
    for axis, training in enumerate(data.training, 1):
        domain = data.table.factors[axis]
        real = outputs(logits, codes[:, 0], codes[:, axis])
        generated = real.select(np.zeros(0, int))
        if augmenter is not None and _can_generate(augmenter, domain, source, notes):
            places, targets = _plan(real, (len(target), len(domain)), _own_factor(augmenter, domain), domain)
            if len(places):
                originals = reader(rows[places], "Scoring generated images", progress, augmenter.channels)
                made = map(partial(_changed, augmenter, domain), originals, real.domains[places], targets)
                generated = outputs(runner.logits(made, preparation), real.classes[places], targets)
        findings[domain.name] = Finding(target, domain, training, real, generated)
    warn_of(notes)
    return ModelCheck(
        findings, preparation, listed or class_order.names_in(order, target, len(logits.T)), notes
    )


def _at_home(data: HeldOut, codes: np.ndarray) -> np.ndarray:
    """The places of the images that even a shortcut gets right, if there are any; otherwise all."""
    home = np.ones(len(codes), bool)
    for axis, counts in enumerate(data.training, 1):
        if counts is not None:
            home &= presence(counts)[codes[:, 0], codes[:, axis]] >= RARE
    return np.flatnonzero(home if home.any() else ~home)


def _can_generate(augmenter: Augmenter, domain: Factor, source: ImageSource, notes: list[str]) -> bool:
    if domain.name not in augmenter.learned:
        notes.append(f"The augmenter cannot change {domain.name!r}, so no image is generated for it.")
        return False
    require_channels(augmenter, source)
    return True


def _own_factor(augmenter: Augmenter, domain: Factor) -> Factor:
    return augmenter.factors[augmenter.grid.axis(domain.name)]


def _plan(
    real: Outputs, shape: tuple[int, int], known: Factor, domain: Factor
) -> tuple[np.ndarray, np.ndarray]:
    """For each image to generate: the place of a real one of its class, and the domain to give it."""
    movable = np.array([value in known for value in domain.values])
    counts = cell_counts(real.classes, real.domains, shape)
    empty = np.argwhere((counts == 0) & movable & counts[:, movable].any(1, keepdims=True))
    places, targets = [np.zeros(0, int)], [np.zeros(0, int)]
    for code, value in empty[even_sample(empty[:, 0], MOST_GENERATED_CELLS)]:
        donors = np.flatnonzero((real.classes == code) & movable[real.domains])
        places.append(donors[even_sample(real.domains[donors], GENERATED_PER_CELL)])
        targets.append(np.full(len(places[-1]), value))
    return np.concatenate(places), np.concatenate(targets)


def _changed(augmenter: Augmenter, domain: Factor, image: np.ndarray, old: int, new: int) -> np.ndarray:
    return augmenter.apply(image, {domain.name: domain.value(new)}, {domain.name: domain.value(old)})
