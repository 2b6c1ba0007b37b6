"""Which of a table's columns and rows are kept, with a note on each that is not."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import listing
from edt_augment.algebra import row_ids, value_key
from edt_augment.data import roles
from edt_augment.data.columns import EMPTY, Column, encode, named_column
from edt_augment.data.labels import Readings
from edt_augment.data.splits import SplitSpec, may_split, split_note, training_rows, unlabelled_rows

# The share of rows that must keep a partner for an id-like column to be matched on.
_MATCHED_SHARE = 0.9
# More unnamed columns than this are a list of attributes. Hardly two images would agree in them all.
_MOST_MATCHED = 12
# A `study` or a `case` with so few values is a domain.
_MOST_STUDIES = 3


class TrainingPart:
    """A table's rows for training, and its columns within those.

    Args:
        named_only: look at no other column, not even at one that splits the data.

    Attributes:
        rows: their positions in the table.
        columns: the named columns, and the others that could be factors.
        dropped: the columns that could not.
        notes: why, and which columns split the data.
        split_notes: those of them that tell of rows left out.
    """

    def __init__(
        self, readings: Readings, named: Collection[str], split: SplitSpec, named_only: bool = False
    ) -> None:
        raw, self.notes = readings.columns, list(readings.notes)
        self.dropped: dict[str, Column] = {}
        others = [name for name in raw if not (named_only or name in named or roles.is_model_mark(name))]
        spare = {name: column for name in others if (column := self._read(name, raw[name])) is not None}
        self.rows, splits = training_rows(raw, spare, split)
        self._hidden = unlabelled_rows([spare[name] for name in splits if name in spare], self.rows)
        self._real = np.arange(len(self.rows))
        if (made := generated_rows(raw)) is not None and not made[self.rows].all():
            self._real = self._real[~made[self.rows]]
        self.split_notes = [split_note(name, count) for name, count in splits.items() if count]
        # A domain or a label may choose the rows too, and stays.
        marks = [name for name in splits if name in spare and may_split(name, spare[name])]
        self.notes += [split_note(name, count) for name, count in splits.items() if count or name in marks]
        self.columns: dict[str, Column] = {}
        for name in raw:
            if name in named:
                self.columns[name] = readings.column(name, self.rows)
            elif name in spare and name not in marks:
                column = spare.pop(name).take(self.rows)
                # Merging spellings is slow for many values, and needless for ids and captions.
                why = len(column) > roles.MOST_GUESSED_VALUES and roles.never_a_factor(name, column)
                self.columns[name] = column = column if why else column.merged()
                if why := why or roles.never_a_factor(name, column):
                    self.drop(name, why)

    def _read(self, name: str, cells: Any) -> Column | None:
        # If the start of a column shows too many values, the rest need not be read.
        column = encode(cells, most_rows=2 * limits.MAX_VALUES)
        if column is None:
            why = "holds lists or records"
        elif len(column) > limits.MAX_VALUES and not roles.is_named_as_subject(name):
            why = roles.never_a_factor(name, column) or "looks like an id"
        else:
            return column if len(column.codes) == len(cells) else encode(cells)
        self._left_out(name, why)
        return None

    def forget_hidden(self, labels: Iterable[str]) -> None:
        """Empty the labels of the rows that a split calls unlabelled. They are not there to be trained on."""
        for name in labels if self._hidden.any() else ():
            column = self.columns[name]
            self.columns[name] = replace(column, codes=np.where(self._hidden, EMPTY, column.codes)).held()

    def read_marks(self, name: str, reading: tuple[Column, list[str]]) -> None:
        self.columns[name] = reading[0]
        self.notes += reading[1]

    def drop(self, name: str, why: str) -> None:
        self.dropped[name] = self.columns.pop(name)
        self._left_out(name, why)

    def _left_out(self, name: str, why: str) -> None:
        hint = f" If it changes how images look, learn it with --factor '{name}:continuous'."
        is_learnable = why == roles.MEASUREMENT and not roles.is_named_as_size(name)
        self.notes.append(f"Column {name!r} {why}, so it is left out.{hint * is_learnable}")

    def real(self, column: Column) -> Column:
        """Without the rows that edt-fill made. They show a slide in domains that it was never in."""
        return column.take(self._real)

    def unnamed(self, named: Collection[str]) -> list[str]:
        return [name for name in self.columns if name not in named]

    def units(
        self, factors: Collection[str], domains: Collection[str], pairing: Collection[str] = ()
    ) -> dict[str, Column]:
        """The other columns that say which patient, slide or the like an image shows."""
        outer = [self.real(self.columns[name]) for name in domains]
        found = {
            name: column
            for name, column in (self.dropped | self.columns).items()
            if name not in factors and name not in pairing and roles.is_unit(name, self.real(column), outer)
        }
        if not found:
            return {}
        cells = row_ids(np.stack([self.columns[name].codes + 1 for name in factors], 1))
        by_cell = Column(list(range(cells.max() + 1)), cells)
        # A column that only numbers the cells, such as a `group`, says nothing more of an image.
        return {name: column for name, column in found.items() if not roles.follows_from(column, by_cell)}


def choose_columns(
    part: TrainingPart, labels: tuple[str, ...], learned: tuple[str, ...], pairing: tuple[str, ...]
) -> None:
    """Drop the unnamed columns that can be neither learned nor matched on."""
    named, columns = labels + learned + pairing, part.columns
    _drop_sparse(part, part.unnamed(named), labels, learned)
    doubts = {name: why for name in part.unnamed(named) if (why := roles.too_fine(name, columns[name]))}
    plain = [name for name in part.unnamed(named) if name not in doubts]
    if not learned:
        fix = "Name the columns to learn with --factor."
        limits.require_at_most(limits.MAX_FACTORS, len(labels) + len(plain), "The table", "factors", fix)
    elif len(plain) > _MOST_MATCHED:
        part.dropped |= {name: columns.pop(name) for name in plain}
        part.notes.append(
            f"Columns {listing(plain, 3)} are too many to match images on, so they are left out."
        )

    domains = learned or [name for name in plain if not roles.is_named_as_subject(name)]
    for name in part.unnamed(named):
        if roles.is_named_as_subject(name):
            _drop_subject(part, name, domains, bool(labels))
        # Unless both are named, any other column could be the label, or a domain that the user wants learned.
        elif learned and labels:
            _drop_nested(part, name, domains)
    _drop_unmatchable(part, {name: why for name, why in doubts.items() if name in columns}, learned)
    fixed = [name for name in labels if name not in learned]
    _drop_copies(part, part.unnamed(named), [*fixed, *learned] if labels else [], domains_needed=not learned)


def _drop_subject(part: TrainingPart, name: str, domains: Collection[str], has_label: bool) -> None:
    size = len(part.columns[name])
    for domain in domains:
        # A patient or two who were seen at both sites are too little to learn a site from.
        if size > len(part.columns[domain]) and _partnered(part, [name], domain) < 1 - _MATCHED_SHARE:
            part.drop(name, f"is nested in {domain!r}")
            return
    # As an axis of the grid, a patient seen at several sites would be on both sides of a hold-out.
    if has_label and domains and size > _MOST_STUDIES:
        part.drop(name, "says whom or what an image shows")


def _drop_nested(part: TrainingPart, name: str, domains: Collection[str]) -> None:
    column = part.columns[name]
    for domain in domains:
        outer = part.columns[domain]
        if len(column) > len(outer) and roles.follows_from(part.real(outer), part.real(column)):
            part.drop(name, f"is nested in {domain!r}")
            return


def _drop_unmatchable(part: TrainingPart, doubts: Mapping[str, str], learned: Collection[str]) -> None:
    """Columns that look like ids, for the reasons in `doubts`, stay only if images have partners in them."""
    trusted = [name for name in part.columns if name not in doubts]

    def matchable(names: list[str]) -> bool:
        return all(len(part.columns[name]) <= limits.MAX_VALUES for name in names) and all(
            _partnered(part, names + trusted, factor) >= _MATCHED_SHARE for factor in learned
        )

    matched = [name for name in doubts if learned and matchable([name])]
    # In a large table, rows agree in an x or in a y by chance, but not in both.
    if len(matched) > 1 and not matchable(matched):
        matched = []
    for name, why in doubts.items():
        if name not in matched:
            part.drop(name, why)


def _drop_sparse(
    part: TrainingPart, unnamed: list[str], labels: Collection[str], learned: Collection[str]
) -> None:
    """A column that is mostly empty is a domain if its name says so, or if no other column could be one."""
    columns = part.columns
    sparse = [name for name in unnamed if roles.is_mostly_empty(columns[name]) or len(columns[name]) < 2]
    if not sparse:
        return
    possible = [
        name
        for name in unnamed
        if not learned
        and len(columns[name]) > 1
        and not (roles.is_named_as_subject(name) or roles.is_named_as_remark(name))
        and not roles.too_fine(name, columns[name])
        and (
            roles.is_named_as_domain(name)
            or not any(roles.is_nested(columns[label], columns[name]) for label in labels)
        )
    ]
    evident = [name for name in possible if name not in sparse or roles.is_named_as_domain(name)]
    for name in sparse:
        if name not in (evident or possible):
            part.drop(name, roles.never_a_factor(name, columns[name]) or "is mostly empty")


def _partnered(part: TrainingPart, matched: list[str], factor: str) -> float:
    """The share of rows for which another row differs in `factor`, and agrees in the `matched` columns."""
    columns = {name: part.real(part.columns[name]) for name in (*matched, factor)}
    groups = row_ids(np.stack([columns[name].codes + 1 for name in matched if name != factor], 1))
    filled = columns[factor].codes != EMPTY
    groups, values = groups[filled], columns[factor].codes[filled]
    some_value = np.zeros(len(filled), np.int64)
    some_value[groups] = values
    mixed = np.bincount(groups, values != some_value[groups]) > 0
    return float(mixed[groups].sum() / max(len(groups), 1))


def _drop_copies(part: TrainingPart, unnamed: list[str], originals: list[str], domains_needed: bool) -> None:
    """Drop a class's name beside its number, and the like: they add nothing, and cannot vary alone."""
    words = {name: set(roles.name_words(name)) for name in part.columns}
    copies: dict[str, str] = {}
    for name in reversed(unnamed):
        for other, column in part.columns.items():
            # Domains that go together under unrelated names are confounded, which is an error.
            related = other in originals or words[name] & words[other]
            if related and other not in (name, *copies) and roles.follows_from(part.columns[name], column):
                copies[name] = other
    # If no domain would be left, one that follows from the label is the very problem to report.
    if not domains_needed or len(copies) < len(unnamed):
        for name, other in reversed(copies.items()):
            part.drop(name, f"follows from {other!r} and never varies on its own")


def guess_label(part: TrainingPart, pairing: tuple[str, ...]) -> tuple[str, ...]:
    """For a user who names no label. Learned as a domain, it would change in the image alone."""
    for name in filter(roles.is_named_as_label, part.unnamed(pairing)):
        part.notes.append(roles.label_note(name))
        return (name,)
    return ()


def generated_rows(raw: Mapping[str, Any]) -> np.ndarray | None:
    """If the table came from edt-fill, which rows it made."""
    if not raw.keys() >= set(roles.FILL_COLUMNS):
        return None
    column = named_column(roles.FILL_COLUMNS[0], raw)
    return np.array([value_key(value) == "true" for value in [*column.values, ""]])[column.codes]
