"""The rows on which a model is scored, and what is known of the cells that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, Grid, name_key
from edt_augment.augmenter import Augmenter
from edt_augment.checking.cells import cell_counts
from edt_augment.compositional.head import domain_sizes
from edt_augment.data import ImageSource, SplitSpec, Table, as_columns, build_table, code_table, named_column
from edt_augment.data.columns import encode, split_option
from edt_augment.data.splits import chosen_rows, may_split, means_training
from edt_augment.data.table import FactorSpecs, Names


@dataclass(frozen=True)
class HeldOut:
    """
    Attributes:
        table: the real images to score. Its first factor is the label, and the others are domains.
        training: for each domain, the (classes, values) training images; None if they are not known.
    """

    table: Table
    training: list[np.ndarray | None]
    notes: list[str]


def only_label(labels: tuple[str, ...], factors: tuple[Factor, ...]) -> Factor:
    """The one label of a classifier."""
    if len(labels) != 1:
        found = f"These are labels: {listing(labels)}." if labels else "No column is known to be the label."
        raise EdtError(f"{found} Name the one column of classes with --label (label= in Python).")
    label = next(factor for factor in factors if factor.name == labels[0])
    if label.scale or label.kind == "tags" or len(label) < 2:
        held = "numbers" if label.scale else "tags" if label.kind == "tags" else "only one class"
        raise EdtError(f"This needs one of several classes for each image, and {label.name!r} holds {held}.")
    return label


def held_out(
    source: ImageSource,
    columns: Any,
    label: Names,
    factors: FactorSpecs,
    split: SplitSpec,
    augmenter: Augmenter | None,
) -> HeldOut:
    raw, scored, split = _without_held_out_marks(as_columns(columns), split)
    if augmenter is None or not augmenter.labels:
        built = build_table(raw, label=label, factors=factors, split=split)
        grid, labels, names = built.real().grid, built.labels, list(built.learned)
    else:
        grid, labels, names = augmenter.grid, augmenter.labels, _domains_of(augmenter, label, factors, raw)
    target = only_label(labels, grid.factors)
    domains = [grid.factors[grid.axis(name)] for name in names if name != target.name]
    if not domains:
        raise EdtError(f"There is no domain to check {target.name!r} against. Name one with --factor.")

    absent = [each.name for each in domains if name_key(each.name) not in map(name_key, raw)]
    if augmenter is not None and absent and set(absent) <= set(augmenter.learned):
        raw = raw | _read_domains(source, augmenter, absent)
    coded = partial(code_table, raw, [target, *domains], labels=[target.name], extend=True)
    table = coded()
    table.require_images(len(source))
    notes = list(table.notes)

    trained_on = np.zeros(table.length, bool)
    trained_on[coded(training_only=True, split=split).rows] = True
    if has_split := not trained_on[table.rows].all():
        scored = scored & ~trained_on
        notes.append(f"The {trained_on.sum():,} rows that are for training are not scored.")
    knows_training = has_split or (augmenter is not None and bool(augmenter.labels))
    if not knows_training:
        notes.append(
            "The cells that the model was trained on are not known, so they are taken to be those of these "
            "images. An augmenter fitted on its training images (--augmenter) would name them."
        )
    training = [
        _counts(grid, table.factors[0], each) if knows_training else None for each in table.factors[1:]
    ]

    guessed = table.model_labelled.get(target.name, np.zeros(table.length, bool))
    keep = (scored & ~guessed)[table.rows] & ~table.is_generated
    for axis, counts in enumerate(training, 1):
        name = table.factors[axis].name
        was_read = table.model_labelled.get(name, np.full(table.length, name in absent))[table.rows]
        if counts is not None and was_read.any():
            # A misread image of a seen cell would pass for a real image of a missing one, and be right.
            keep &= ~was_read | (counts[table.codes[:, 0], table.codes[:, axis]] > 0)
            notes.append(
                f"A model read {name!r} from the images, so they count only in cells that training had."
            )
    if not keep.any():
        raise EdtError("No row is left to score the model on. Give real, labelled images that it never saw.")
    table = table.select(keep)
    first, own = training[0], _counts(table.grid, *table.factors[:2])
    if not has_split and first is not None and np.array_equal(first, own):
        notes.append(
            "Each cell has as many images as in training. If these are the training images, they flatter the "
            "model: give it held-out ones."
        )
    return HeldOut(table, training, notes)


def _without_held_out_marks(raw: dict[str, Any], split: SplitSpec) -> tuple[dict[str, Any], np.ndarray, Any]:
    """Takes `split=val` for the rows to score, and drops a column that says `val` of every row."""
    chosen = chosen_rows(raw, split)
    scored = np.ones(len(next(iter(raw.values()))), bool)
    for name, mask in chosen.items():
        column = named_column(name, raw)
        if any(map(means_training, column.values)) and not any(
            map(means_training, column.take(np.flatnonzero(mask)).values)
        ):
            scored, split = scored & mask, None
    starts = {name: encode(cells, 1) for name, cells in raw.items() if name not in chosen}
    marks = [name for name, start in starts.items() if start and may_split(name, start)]
    constant = [name for name in marks if len(named_column(name, raw)) == 1]
    return {name: cells for name, cells in raw.items() if name not in constant}, scored, split


def _domains_of(
    augmenter: Augmenter, label: Names, factors: FactorSpecs, raw: Mapping[str, Any]
) -> list[str]:
    options = [label] if isinstance(label, str) else label or ()
    given = [split_option(option, ":", raw)[0] for option in options]
    if given and set(map(name_key, given)) != set(map(name_key, augmenter.labels)):
        raise EdtError(
            f"The augmenter was fitted with the label {listing(augmenter.labels)}, not {listing(given)}. "
            "Use that label, or fit an augmenter on the model's own training table."
        )
    names = [factor.name for factor in augmenter.factors]
    if factors:
        wanted = [factors] if isinstance(factors, str) else factors
        return [split_option(option, ":", names)[0] for option in wanted]
    return list(domain_sizes(augmenter))


def _read_domains(source: ImageSource, augmenter: Augmenter, names: list[str]) -> dict[str, list[Any]]:
    images = source.map(lambda row: source.read(row, channels=augmenter.channels), range(len(source)))
    values = [augmenter.read(image) for image in images]
    return {name: [each[name] for each in values] for name in names}


def _counts(grid: Grid, label: Factor, domain: Factor) -> np.ndarray:
    """`label` and `domain` start with the values that `grid` has for them."""
    classes, values = (grid.seen[:, grid.axis(factor.name)] for factor in (label, domain))
    return cell_counts(classes, values, (len(label), len(domain)), grid.counts)
