"""Which rows a comparison trains on, and which it scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edt_augment import Augmenter, EdtError
from edt_augment.data import (
    ImageSource,
    SplitSpec,
    Table,
    build_table,
    check_targets,
    code_table,
    copy_ids,
    describe_cell,
    find_column,
)
from edt_augment.toolkit import Progress, listing
from training_hooks.compare.fingerprint import fingerprint
from training_hooks.compare.holding_out import hold_out_cells, hold_out_validation
from training_hooks.compare.loading import load_images, training_shape
from training_hooks.examples import Examples
from training_hooks.scores import among


@dataclass(frozen=True, eq=False)
class Split:
    """What a run learns from, as a table over the source and at training size, and what it is scored on.

    Attributes:
        test_table: the rows of `test`.
        train_key, test_key: the fingerprints of the two parts.
    """

    table: Table
    test_table: Table
    train: Examples
    test: Examples
    train_key: str
    test_key: str


def plan_tables(
    columns: Any,
    test_columns: Any,
    label: str,
    factors: Any,
    pair_by: str | None,
    augmenter: Augmenter | None,
    seed: int,
    split: SplitSpec = None,
) -> tuple[Table, Table]:
    """The training and the test table. A value has the same code in both, and in the `augmenter`."""
    if augmenter is None:
        training = build_table(columns, label=label, factors=factors, pair_by=pair_by, split=split)
    else:
        name = find_column(label, (factor.name for factor in augmenter.factors))
        training = code_table(columns, augmenter.factors, labels=[name], training_only=True, split=split)
    if len(training.labels) != 1:
        raise EdtError(
            "A comparison trains classifiers of one label. Name one, and run it again for each other."
        )
    axis = label_axis(training)
    classes = training.factors[axis]
    if len(classes) == 1:
        raise EdtError(f"The label {classes.name!r} has one value, so there is nothing to classify.")
    if test_columns is None:
        training, testing = _split_in_two(columns, training, split, seed)
    else:
        try:
            testing = code_table(test_columns, training.factors, labels=training.labels, extend=True)
        except EdtError as error:
            names = listing(factor.name for factor in training.factors)
            raise EdtError(f"The test table needs the columns {names}. {error}") from error
    if testing.codes[:, axis].min() >= len(classes):
        raise EdtError(
            f"No test image has a {classes.name!r} that training has: the test table holds "
            f"{listing(testing.factors[axis].values[len(classes) :], 4)}, and the training table "
            f"{listing(classes.values, 4)}. Write the classes the same way in both."
        )
    if augmenter is not None:
        _require_unseen_by(augmenter, training, testing)
    return training, testing


def label_axis(table: Table) -> int:
    return table.grid.axis(table.labels[0])


def _split_in_two(columns: Any, training: Table, split: SplitSpec, seed: int) -> tuple[Table, Table]:
    """The rows that are marked for testing if they hold an unseen cell, and else cells that are held out."""
    whole = code_table(columns, training.factors, labels=training.labels, extend=True)
    unmarked = code_table(columns, training.factors, extend=True, training_only=True, split=split)
    marked = replace(whole.select(~np.isin(whole.rows, unmarked.rows) & ~whole.is_generated), notes=())
    # A generated image would show a held-out cell, or its own source.
    training = training.real()
    if not among(marked.codes, training.grid.seen).all():
        return training, marked
    training, testing = hold_out_cells(training, seed)
    if not len(testing.rows):
        raise EdtError(
            "No cell can be held out: without any one of them, a value would be lost or cut off from the "
            "others, or a patient or slide would be on both sides. "
            "Give images of missing combinations with --test."
        )
    return training, replace(testing, notes=())


def _require_unseen_by(augmenter: Augmenter, training: Table, testing: Table) -> None:
    cells = testing.grid.seen
    leaked = cells[among(cells, augmenter.grid.seen) & ~among(cells, training.grid.seen)]
    if len(leaked):
        raise EdtError(
            f"The augmenter was fitted on images of ({describe_cell(testing.factors, leaked[0])}), which is "
            "scored as unseen. Fit it on the training images alone, or leave it out."
        )


def load_split(
    source: ImageSource,
    training: Table,
    test_source: ImageSource,
    testing: Table,
    model: str,
    size: int | None,
    scratch: Path,
    progress: Progress,
    test_is_given: bool = False,
) -> Split:
    """Read the images. A test image that is also trained on is refused if it was given, and else left out."""
    check_targets(source, training)
    check_targets(test_source, testing)
    for each in dict.fromkeys([source, test_source]):
        each.check(progress)
    shape = training_shape(source, training.rows, model, size)
    axis = label_axis(training)
    train, test = (
        Examples(load_images(each, table.rows, shape, scratch, progress), torch.from_numpy(table.codes), axis)
        for each, table in ((source, training), (test_source, testing))
    )
    copies, originals = np.split(copy_ids(_in_bytes(train.images, test.images)), [len(training.rows)])
    if (shared := originals < len(copies)).any():
        first = int(shared.argmax())
        finding = (
            f"{shared.sum():,} of the {len(shared):,} test images are also training images. The first is "
            f"{test_source.describe(testing.rows[first])}, which has the pixels of "
            f"{source.describe(training.rows[originals[first]])}."
        )
        if test_is_given or shared.all():
            raise EdtError(f"{finding} Give --test only images that are not trained on.")
        testing = replace(testing.select(~shared), notes=(*testing.notes, f"{finding} They are not scored."))
        test = test.select(torch.from_numpy(~shared))
    training = replace(training, units=np.column_stack([training.units, copies]))
    train_key, test_key = (
        fingerprint(part.images.movedim(1, -1).numpy(), part.cells.numpy()) for part in (train, test)
    )
    roles = training.factors, training.labels, training.learned, training.pair_ids, training.is_generated
    return Split(training, testing, train, test, fingerprint(train_key, *roles, training.units), test_key)


def _in_bytes(*batches: torch.Tensor) -> Iterator[np.ndarray]:
    """Each image at one depth: a single deep image makes its whole batch floats."""
    same_depth = len({batch.dtype for batch in batches}) == 1
    for batch in batches:
        for image in batch.movedim(1, -1).numpy():
            yield image if same_depth or image.dtype == np.uint8 else (image * 255.0).round().astype(np.uint8)


def validation_split(split: Split, seed: int) -> Split:
    """The training part, split again."""
    rest, held = hold_out_validation(split.table, seed)
    if not len(held.rows):
        raise EdtError("No training image can be spared to tune on. Use one trial.")
    masks = [np.isin(split.table.rows, part.rows) for part in (rest, held)]
    train, test = (split.train.select(torch.from_numpy(mask)) for mask in masks)
    return Split(rest, held, train, test, *(fingerprint(split.train_key, mask) for mask in masks))
