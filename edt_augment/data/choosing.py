"""Which of a table's columns and rows are kept, with a note on each that is not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment.algebra import row_ids, value_key
from edt_augment.data import roles
from edt_augment.data.columns import EMPTY, Column, encode

# The share of rows that must keep a partner for an id-like column to be matched on.
_MATCHED_SHARE = 0.9


class Chooser:
    """Decides which columns stay, and notes why the others go. A column that the user named always stays."""

    def __init__(
        self,
        raw: Mapping[str, Any],
        labels: tuple[str, ...],
        learned: tuple[str, ...],
        pairing: tuple[str, ...],
    ) -> None:
        self.labels, self.named = labels, labels + learned + pairing
        self.columns: dict[str, Column] = {}
        self.notes: list[str] = []
        self.held_back = np.zeros(len(next(iter(raw.values()))), bool)
        for name in raw:
            if name in self.named:
                self.columns[name] = named_column(name, raw)
            else:
                self._admit(name, raw[name])

        doubts = {name: why for name in self.unnamed if (why := roles.too_fine(name, self.columns[name]))}
        for name, why in doubts.items():
            trusted = [other for other in self.columns if other not in doubts]
            if not learned or not all(self._pairs_survive(name, factor, trusted) for factor in learned):
                self._drop(name, why)
        self._drop_copies(fixed=[name for name in labels if name not in learned], domains_needed=not learned)

    @property
    def unnamed(self) -> list[str]:
        return [name for name in self.columns if name not in self.named]

    def _drop(self, name: str, why: str) -> None:
        self.columns.pop(name, None)
        self.notes.append(f"Column {name!r} {why}, so it is left out.")

    def _admit(self, name: str, cells: Any) -> None:
        # If the start of a column shows too many values, the rest need not be read.
        column = encode(cells, most_rows=2 * limits.MAX_VALUES)
        if column is not None and len(column) <= limits.MAX_VALUES and len(column.codes) < len(cells):
            column = encode(cells)
        if column is None:
            return self._drop(name, "holds lists or records")
        if len(column) > limits.MAX_VALUES:
            return self._drop(name, roles.never_a_factor(name, column) or "looks like an id")
        column = column.merged()
        if (held := roles.held_back_rows(name, column)) is not None:
            self.held_back |= held
            self.notes.append(split_note(name, held))
        elif why := roles.never_a_factor(name, column):
            self._drop(name, why)
        else:
            self.columns[name] = column
        return None

    def _pairs_survive(self, name: str, factor: str, trusted: list[str]) -> bool:
        """Whether nearly every row still has a partner in `factor` when images must also agree in `name`."""
        shared = [self.columns[other].codes + 1 for other in [name, *trusted] if other != factor]
        groups, values = row_ids(np.stack(shared, 1)), self.columns[factor].codes
        some_value = np.zeros(len(groups), np.int64)
        some_value[groups] = values
        mixed = np.bincount(groups, values != some_value[groups]) > 0
        return bool(mixed[groups].mean() >= _MATCHED_SHARE)

    def _drop_copies(self, fixed: list[str], domains_needed: bool) -> None:
        """Drop a class's name beside its number, and the like: they add nothing, and cannot vary alone."""
        copies: dict[str, str] = {}
        for name in reversed(self.unnamed):
            for other in self.columns:
                # Domains that go together under unrelated names are confounded, which is an error.
                related = other in fixed or set(roles.name_words(name)) & set(roles.name_words(other))
                usable = other != name and other not in copies
                if related and usable and roles.follows_from(self.columns[name], self.columns[other]):
                    copies[name] = other
        # If no domain would be left, one that follows from the label is the very problem to report.
        if not domains_needed or len(copies) < len(self.unnamed):
            for name, other in reversed(copies.items()):
                self._drop(name, f"follows from {other!r} and never varies on its own")


def guessing_label(raw: Mapping[str, Any], pairing: tuple[str, ...]) -> Chooser:
    """For a user who names no label. Learned as a domain, it would change in the image alone."""
    for name in filter(roles.is_named_as_label, raw):
        column = None if name in pairing else encode(raw[name])
        if column and len(column) <= limits.MAX_VALUES and not roles.never_a_factor(name, column):
            chooser = Chooser(raw, (name,), (), pairing)
            if chooser.unnamed:
                chooser.notes.append(
                    f"Column {name!r} is taken for the label. To learn it, name it with --factor."
                )
                return chooser
    chooser = Chooser(raw, (), (), pairing)
    if len(chooser.unnamed) > 1:
        chooser.notes.append(
            "No label is named, so every column counts as a domain, which the transforms change at random. "
            "If your model predicts one of them, name it with --label."
        )
    return chooser


def named_column(name: str, raw: Mapping[str, Any]) -> Column:
    column = encode(raw[name])
    if column is None:
        raise EdtError(f"Column {name!r} holds lists or records. Give each image one number or word in it.")
    return column.merged()


def generated_rows(raw: Mapping[str, Any]) -> np.ndarray | None:
    """If the table came from edt-fill, which rows it made."""
    if not raw.keys() >= set(roles.FILL_COLUMNS):
        return None
    column = named_column(roles.FILL_COLUMNS[0], raw)
    return np.array([value_key(value) == "true" for value in [*column.values, ""]])[column.codes]


def _rows(count: int) -> str:
    return "1 row is" if count == 1 else f"{count:,} rows are"


def split_note(name: str, held: np.ndarray) -> str:
    if held.any():
        return f"Column {name!r} splits the data: {_rows(int(held.sum()))} not for training, and left out."
    return f"Column {name!r} splits the data, so it is left out."


def filled_rows(columns: Mapping[str, Column], rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Those of `rows` that have a value in every column, and a note on the others."""
    notes = []
    for name, column in columns.items():
        empty = column.codes[rows] == EMPTY
        if empty.all():
            raise EdtError(f"Column {name!r} is empty in every usable row. Fill it in, or leave it out.")
        if empty.any():
            notes.append(
                f"{_rows(int(empty.sum()))} left out for an empty {name!r}. "
                f"The first is row {rows[empty][0] + 1:,}."
            )
            rows = rows[~empty]
    return rows, notes
