"""From a user's columns to a `Table`: with roles that are found, or with another table's factors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, name_key, row_ids
from edt_augment.data.blanks import without_marks, without_minus_one
from edt_augment.data.choosing import TrainingPart, choose_columns, generated_rows, guess_label
from edt_augment.data.columns import EMPTY, Column, as_columns, find_column, split_option
from edt_augment.data.factors import KindSpec, coded, gap_notes, lookalikes, make_factor, spelling_notes
from edt_augment.data.incomplete import Incomplete, model_marks, usable_rows
from edt_augment.data.labels import FEWEST_TAG_COLUMNS, Readings, read_known, read_named
from edt_augment.data.roles import OBJECTS
from edt_augment.data.splits import SplitSpec
from edt_augment.data.table import FactorSpecs, Names, Table


def build_table(
    columns: Any,
    *,
    label: FactorSpecs = None,
    factors: FactorSpecs = None,
    pair_by: Names = None,
    split: SplitSpec = None,
    ask_for_label: bool = True,
    fewest_tag_columns: int = FEWEST_TAG_COLUMNS,
) -> Table:
    """Give each column its role, and code the rows.

    >>> build_table({"digit": [0, 0, 1], "colour": ["red", "blue", "Red"]}, label="digit").codes.tolist()
    [[0, 1], [0, 0], [1, 1]]

    Args:
        columns: a dict of columns, a pandas, polars or Arrow frame, or a Hugging Face dataset.
        label: the columns that the user's model predicts, each with a kind if need be, as in
            "age:continuous". With neither this nor `factors`, one called `label`, `class` or `target`.
        factors: the columns to learn, as "name", "name:kind" or a dict from name to kind or order. By
            default, every column that looks like a domain.
        pair_by: the columns whose value is shared by exact pairs.
        split: the rows for training, as in "split=0". By default, those that evidently are.
        ask_for_label: refuse to take several columns for domains if any of them could be the label.
        fewest_tag_columns: so many labels of 0 and 1, or more, are one label of tags.
    """
    raw = as_columns(columns)
    pairing = tuple(dict.fromkeys(find_column(name, raw) for name in _listed(pair_by)))
    label_specs = _specs(label, raw)
    specs = {name: spec or label_specs.get(name) for name, spec in _specs(factors, raw).items()}
    if both := [name for name in pairing if name in specs]:
        raise EdtError(f"{both[0]!r} cannot both pair images and be learned: a pair shares its value.")

    readings, labels = read_named(raw, label_specs, specs, pairing, fewest_tag_columns)
    part = TrainingPart(readings, (*labels, *specs, *pairing), split)
    if not labels and not specs:
        labels = guess_label(part, pairing)
    part.forget_hidden(labels)
    for name in [name for name in part.columns if name not in pairing and name not in readings]:
        if not specs or name in specs or name in labels:
            part.read_marks(name, without_marks(name, part.columns[name], is_label=name in labels))
        if name in labels and name not in specs and not label_specs.get(name):
            part.read_marks(name, without_minus_one(name, part.columns[name]))
    choose_columns(part, labels, tuple(specs), pairing)
    learned = tuple(specs) or _domains(part, labels, pairing, ask_for_label)
    names = [name for name in part.columns if name in labels or name not in pairing]
    limits.require_at_most(limits.MAX_FACTORS, len(names), "The table", "factors", "Leave some columns out.")

    def factor_of(name: str, column: Column) -> tuple[Factor, np.ndarray]:
        kind = specs.get(name) or label_specs.get(name)
        return make_factor(name, column, kind, name in learned, readings.factors.get(name))

    table = _table(readings, part, names, factor_of, labels, learned, pairing)
    notes = [*table.notes, *(note for factor in table.factors for note in lookalikes(factor))]
    for name in filter(readings.numbers.__contains__, learned):
        notes += gap_notes(readings.factors[name], readings.numbers[name][part.rows])
    if units := table.unit_columns:
        notes.append(f"Images that share their {listing(units)} stay on one side of any held-out split.")
    return replace(table, learned=learned, notes=tuple(notes))


def _domains(
    part: TrainingPart, labels: tuple[str, ...], pairing: tuple[str, ...], ask_for_label: bool
) -> tuple[str, ...]:
    """What is learned for a user who names no factor."""
    if not (domains := tuple(part.unnamed(labels + pairing))):
        advice = "Add a column for the domain, name the factor to learn, or find domains with --discover."
        if OBJECTS in labels:
            advice = "Join a table that gives each image's domain with --table, or use --discover."
        raise EdtError(" ".join(["There is no factor to learn.", *part.notes, advice]))
    # A column that changes within a pair is no class, and one that does not cannot be learned.
    if not (labels or pairing) and len(domains) > 1:
        question = (
            f"Which of {listing(domains)} is the label? Name it with --label (label= in Python), or the "
            "transforms would change it at random. If none is, name the columns to learn with --factor."
        )
        if ask_for_label:
            raise EdtError(question)
        part.notes.append(question)
    return domains


def code_table(
    columns: Any,
    factors: Sequence[Factor],
    *,
    labels: Iterable[str] = (),
    extend: bool = False,
    training_only: bool = False,
    split: SplitSpec = None,
) -> Table:
    """Code another table against `factors`, so that each value has the index it has there.

    Args:
        extend: append values that a factor lacks to its end, where they would otherwise be an error.
        training_only: keep the rows for training and find their units, as `build_table` does with `split`.
    """
    readings, names = read_known(as_columns(columns), factors, labels := tuple(labels))
    known = dict(zip(names, factors, strict=True))
    domains = [name for name in names if known[name].name not in labels]
    part = TrainingPart(readings, names, split, named_only=not training_only)
    part.notes = part.split_notes
    part.forget_hidden(set(names) - set(domains))
    for name in [name for name in names if name not in readings]:
        is_label, factor = name not in domains, known[name]
        part.read_marks(name, without_marks(name, part.columns[name], is_label=is_label, values=factor))
        if is_label and -1 not in factor:
            part.columns[name] = without_minus_one(name, part.columns[name])[0]

    def factor_of(name: str, column: Column) -> tuple[Factor, np.ndarray]:
        is_tags = extend and name in readings.tags
        factor = replace(known[name], values=readings.tags[name].values) if is_tags else known[name]
        return coded(factor, column, extend)

    return _table(readings, part, names, factor_of, labels, domains)


def _table(
    readings: Readings,
    part: TrainingPart,
    names: Sequence[str],
    factor_of: Callable[[str, Column], tuple[Factor, np.ndarray]],
    labels: tuple[str, ...],
    domains: Sequence[str],
    pairing: tuple[str, ...] = (),
) -> Table:
    """The table of the columns `names`, in which nothing is learned yet."""
    raw, kept = readings.columns, {name: part.columns[name] for name in (*names, *pairing)}
    label_columns = [find_column(name, names) for name in labels]
    places, whole, empty_notes = usable_rows(kept, part.rows, label_columns, domains)
    factors, codes = zip(*(factor_of(name, kept[name].take(places)) for name in names), strict=True)
    units = part.units(names, domains, pairing)
    pair_ids = _pair_ids(_codes(map(kept.__getitem__, pairing), places)) if pairing else None
    every = Incomplete(part.rows[places], np.stack(codes, 1), _codes(units.values(), places), pair_ids)
    return Table(
        factors,
        **vars(every if whole.all() else every.select(whole)),
        incomplete=every.select(~whole),
        labels=labels,
        learned=(),
        length=len(next(iter(raw.values()))),
        notes=(*part.notes, *empty_notes, *spelling_notes(kept)),
        pair_by=pairing,
        unit_columns=tuple(units),
        generated=generated_rows(raw),
        model_labelled=model_marks(raw, [factor.name for factor in factors], labels),
        numbers={readings.factors[name].name: found for name, found in readings.numbers.items()},
        tags={readings.factors[name].name: found for name, found in readings.tags.items()},
    ).with_spread_tags()


def _pair_ids(codes: np.ndarray) -> np.ndarray:
    """A row that names no pair is paired with no other."""
    alone = (codes == EMPTY).any(1)
    return row_ids(np.column_stack([alone.cumsum() * alone, codes + 1]))


def _codes(columns: Iterable[Column], places: np.ndarray) -> np.ndarray:
    return np.array([column.codes[places] for column in columns], np.int64).reshape(-1, len(places)).T


def _listed(names: Names) -> Iterable[str]:
    return [names] if isinstance(names, str) else [] if names is None else names


def _specs(given: FactorSpecs, raw: Mapping[str, Any]) -> dict[str, KindSpec | None]:
    """The columns that `label` or `factors` names, each with the kind that it gives, if any."""
    if isinstance(given, Mapping):
        return {find_column(name, raw): spec for name, spec in given.items()}
    keys, options = set(map(name_key, raw)), []
    for option in map(str, _listed(given)):
        is_list = name_key(option) not in keys and set(map(name_key, option.split(","))) <= keys
        options += option.split(",") if is_list else [option]
    return {name: kind or None for name, kind in (split_option(option, ":", raw) for option in options)}
