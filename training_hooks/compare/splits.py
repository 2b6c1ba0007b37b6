"""Which rows a comparison trains on, and which it scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.data import (
    EMPTY,
    ImageSource,
    SplitSpec,
    Table,
    are_binary,
    build_table,
    check_targets,
    code_table,
    copy_ids,
    describe_cell,
    find_column,
)
from edt_augment.toolkit import Progress, listing
from training_hooks.compare.domains import read_again
from training_hooks.compare.fingerprint import fingerprint
from training_hooks.compare.holding_out import hold_out_cells, hold_out_validation, seen_cells
from training_hooks.compare.loading import load_images, training_shape
from training_hooks.compare.subjects import without_incomplete, without_shared_subjects
from training_hooks.examples import Examples
from training_hooks.scores import among
from training_hooks.tasks import Regression, Task, tag_to_score, task_of

_ONE_LABEL = (
    "A comparison trains models of one label: a column of classes, numbers or tags, or several columns of 0 "
    "and 1. Name one, and run it again for each other."
)


@dataclass(frozen=True, eq=False)
class Split:
    """What a run learns from, as a table over the source and at training size, and what it is scored on.

    Attributes:
        test_table: the rows of `test`.
        rows: the position in the source of each of `train.images`.
        train_key, test_key: the fingerprints of the two parts.
    """

    table: Table
    test_table: Table
    train: Examples
    test: Examples
    train_key: str
    test_key: str
    rows: np.ndarray


def plan_tables(
    columns: Any,
    test_columns: Any,
    label: str | Sequence[str],
    factors: Any,
    pair_by: str | None,
    augmenter: Augmenter | None,
    seed: int,
    split: SplitSpec = None,
    read_domains: Callable[[Table], Table] = lambda table: table,
) -> tuple[Table, Table]:
    """The training and the test table. A value has the same code in both, and in the `augmenter`."""
    given = [label] if isinstance(label, str) else list(label)
    if len(given) > 1 and not are_binary(columns, given):
        raise EdtError(_ONE_LABEL)
    if augmenter is None:
        training = build_table(
            columns, label=label, factors=factors, pair_by=pair_by, split=split, fewest_tag_columns=2
        )
    else:
        labels = _labels_in(augmenter, given)
        training = code_table(columns, augmenter.factors, labels=labels, training_only=True, split=split)
    if len(training.labels) != 1:
        raise EdtError(_ONE_LABEL)
    axis = label_axis(training)
    classes = training.factors[axis]
    if len(classes) == 1:
        raise EdtError(f"The label {classes.name!r} has one value, so there is nothing to classify.")
    if classes.scale and (classes.scale.period or classes.name in (augmenter or training).learned):
        raise EdtError(
            f"A comparison cannot regress {classes.name!r} if it is cyclic, or is learned as a factor too. "
            f"Give it as --label {classes.name}:continuous alone, or use FillingHook in your own loop."
        )
    learned = augmenter.domains if augmenter else training.learned
    unread = training
    training = replace(read_domains(replace(training, learned=learned)), learned=training.learned)
    if test_columns is None:
        training, testing = _split_in_two(columns, training, split, seed)
        training = read_again(unread, training, testing, read_domains)
    else:
        try:
            testing = code_table(test_columns, training.factors, labels=training.labels, extend=True)
        except EdtError as error:
            names = listing(factor.name for factor in training.factors)
            raise EdtError(f"The test table needs the columns {names}. {error}") from error
        testing = _scorable(testing)
        training, testing = without_shared_subjects(columns, training, test_columns, testing)
    if not classes.scale and testing.tag_cells[1][:, axis].min() >= len(classes):
        raise EdtError(
            f"No test image has a {classes.name!r} that training has: the test table holds "
            f"{listing(testing.factors[axis].values[len(classes) :], 4)}, and the training table "
            f"{listing(classes.values, 4)}. Write the classes the same way in both."
        )
    if augmenter is not None:
        _require_unseen_by(augmenter, training, testing)
    return training, testing


def _labels_in(augmenter: Augmenter, given: list[str]) -> list[str]:
    """The augmenter's names for the labels, which may be given with their kind, or as the columns of tags."""
    names = [factor.name for factor in augmenter.factors]
    for factor in augmenter.factors:
        if factor.kind == "tags" and all(name in factor for name in ",".join(given).split(",")):
            return [factor.name]
    return [find_column(name if name in names else name.partition(":")[0], names) for name in given]


def _scorable(testing: Table) -> Table:
    """Without the test rows that lack a value, or have it from a model."""
    real = testing.is_scorable | (testing.is_generated & ~testing.is_model_labelled)
    if not real.any():
        raise EdtError("Every test image is model-labelled, so none can be scored. Give some real labels.")
    notes = testing.notes
    if count := len(testing.incomplete) + int((~real).sum()):
        notes += (f"Rows that lack a value or are model-labelled are not scored: {count:,} of them.",)
    return replace(testing.select(real).complete_only(), notes=notes)


def _in_scored_cells(testing: Table, training: Table) -> Table:
    """With each image in the cell of an unseen tag of its own, if it has one."""
    if not testing.tags:
        return testing
    places, cells = testing.tag_cells
    return replace(testing, codes=cells[tag_to_score(places, cells, seen_cells(training))])


def task_for(training: Table) -> Task:
    task = task_of([training.factors[label_axis(training)]])
    if not isinstance(task, Regression):
        return task
    numbers = training.numbers[training.labels[0]][training.rows]
    return Regression(float(numbers.mean()), float(numbers.std()) or 1.0)


def label_axis(table: Table) -> int:
    return table.grid.axis(table.labels[0])


def _split_in_two(columns: Any, training: Table, split: SplitSpec, seed: int) -> tuple[Table, Table]:
    """The rows that are marked for testing if they hold an unseen cell, and else cells that are held out."""
    whole = code_table(columns, training.factors, labels=training.labels, extend=True)
    unmarked = code_table(
        columns, training.factors, labels=training.labels, extend=True, training_only=True, split=split
    )
    marked = whole.select(~np.isin(whole.rows, unmarked.rows) & whole.is_scorable)
    marked = replace(marked.complete_only(), notes=())
    # A generated image would show a held-out cell, or its own source.
    training = training.real()
    if not among(marked.tag_cells[1], seen_cells(training)).all():
        return without_shared_subjects(columns, training, None, marked)
    training, testing = hold_out_cells(training, seed)
    if not len(testing.rows):
        raise EdtError(
            "No cell can be held out: without any one of them, a value would be lost or cut off from the "
            "others, or a patient or slide would be on both sides. "
            "Give images of missing combinations with --test."
        )
    return training, replace(testing, notes=())


def _require_unseen_by(augmenter: Augmenter, training: Table, testing: Table) -> None:
    cells = testing.occurrences.seen
    leaked = cells[among(cells, augmenter.grid.seen) & ~among(cells, training.occurrences.seen)]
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
    rows, gaps = np.concatenate([training.rows, training.incomplete.rows]), training.incomplete
    images = load_images(source, rows, shape, scratch, progress)
    test_rows, test_images = testing.rows, load_images(test_source, testing.rows, shape, scratch, progress)
    copies, gap_copies, originals = np.split(
        copy_ids(_in_bytes(images, test_images)), [len(training.rows), len(rows)]
    )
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
    gaps = replace(gaps, units=np.column_stack([gaps.units, gap_copies]))
    training = replace(training, units=np.column_stack([training.units, copies]), incomplete=gaps)
    training = without_incomplete(training, np.isin(gap_copies, originals[~shared]), "are test images too")
    testing = _in_scored_cells(testing, training)
    train = _examples(training, images, rows, task_for(training))
    test = _examples(testing, test_images, test_rows, train.task, train.outputs)
    train_key, test_key = map(_fingerprint, (train, test))
    roles = training.factors, training.labels, training.learned, training.pair_ids, training.is_generated
    train_key = fingerprint(train_key, *roles, training.is_model_labelled, training.units)
    return Split(training, testing, train, test, train_key, test_key, rows)


def _examples(
    table: Table, images: Tensor, rows: np.ndarray, task: Task, tags: int | None = None
) -> Examples:
    """The rows of `table`, among `images` that show `rows`. Only the first `tags` tags are predicted."""
    axis, name, order = label_axis(table), table.labels[0], rows.argsort()

    def part(wanted: np.ndarray, codes: np.ndarray) -> Examples:
        places = order[np.searchsorted(rows, wanted, sorter=order)]
        return Examples(images, torch.from_numpy(codes), axis, torch.from_numpy(places), task=task)

    spare = table.unlabelled
    # An image whose domain is unknown still teaches its label.
    unplaced = table.incomplete.select(table.incomplete.codes[:, axis] != EMPTY)
    labelled = np.concatenate([table.rows, unplaced.rows])
    targets = None
    if name in table.tags:
        targets = torch.from_numpy(table.tags[name].multi_hot(labelled)[:, :tags])
    elif name in table.numbers:
        targets = torch.from_numpy(table.numbers[name][labelled, None]).float()
    return replace(
        part(labelled, np.concatenate([table.codes, unplaced.codes])),
        targets=targets,
        unlabelled=part(spare.rows, spare.codes) if len(spare) else None,
    )


def _fingerprint(examples: Examples) -> str:
    spare = examples.unlabelled
    parts = [examples.images.movedim(1, -1), examples.cells, examples.rows, examples.targets]
    parts += [] if spare is None else [spare.cells, spare.rows]
    return fingerprint(*(part.numpy() for part in parts if part is not None))


def _in_bytes(*batches: Tensor) -> Iterator[np.ndarray]:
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
    held = _in_scored_cells(held, rest)
    whole = split.train
    train, test = (_examples(part, whole.images, split.rows, whole.task) for part in (rest, held))
    train_key, test_key = (fingerprint(split.train_key, it.rows, it.incomplete.rows) for it in (rest, held))
    return Split(rest, held, train, test, train_key, test_key, split.rows)
