"""The table of factors: each image's cell, and each column's role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment import limits
from edt_augment.algebra import KINDS, Factor, Grid, Kind, Value, row_ids, value_key
from edt_augment.data import roles
from edt_augment.data.columns import EMPTY, Column, as_columns, encode, find_column
from edt_augment.data.order import as_number, natural_key, order_is_evident
from edt_augment.errors import EdtError, listing, unknown

Names = str | Iterable[str] | None
# "ordered", "small<medium<large", "cyclic:north<east<south<west", or the values in order.
KindSpec = str | Sequence[Value]
FactorSpecs = Mapping[str, KindSpec] | Names
# The share of rows that must keep a partner for an id-like column to be matched on.
_MATCHED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Table:
    """
    Attributes:
        factors: every column that images are matched on, labels included; not the `pair_by` column.
        codes: (N, F) int64, each kept row's cell.
        rows: (N,) int64, each kept row's position among the images.
        labels: the factors that the user's model predicts.
        learned: the factors whose actions are to be fitted.
        pair_ids: (N,) int64, equal for rows with the same `pair_by` value; None without `pair_by`.
        notes: what was left out and why, as sentences for the user.
        pair_by: the columns behind `pair_ids`.
        length: the number of rows given, kept or not, which is the number of images expected.
    """

    factors: tuple[Factor, ...]
    codes: np.ndarray
    rows: np.ndarray
    labels: tuple[str, ...]
    learned: tuple[str, ...]
    pair_ids: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    pair_by: tuple[str, ...] = ()
    length: int | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.factors, self.codes)

    def require_images(self, count: int) -> None:
        """Raise unless there are as many images as rows were given."""
        if self.length not in (None, count):
            raise EdtError(f"There are {count:,} images but {self.length:,} rows. Give one row per image.")


def build_table(
    columns: Any, *, label: Names = None, factors: FactorSpecs = None, pair_by: Names = None
) -> Table:
    """Give each column its role, and code the rows.

    >>> build_table({"digit": [0, 0, 1], "colour": ["red", "blue", "Red"]}, label="digit").codes.tolist()
    [[0, 1], [0, 0], [1, 1]]

    Args:
        columns: a dict of columns, a pandas, polars or Arrow frame, or a Hugging Face dataset.
        label: the columns that the user's model predicts.
        factors: the columns to learn, as names or as a dict from name to kind or order. By default, every
            column that looks like a domain.
        pair_by: the columns whose value is shared by exact pairs.
    """
    raw = as_columns(columns)
    length = len(next(iter(raw.values())))
    labels, pairing = _find(label, raw), _find(pair_by, raw)
    specs = factors if isinstance(factors, Mapping) else dict.fromkeys(_find(factors, raw), "categorical")
    specs = {find_column(name, raw): spec for name, spec in specs.items()}
    if both := [name for name in pairing if name in specs]:
        raise EdtError(f"{both[0]!r} cannot both pair images and be learned: a pair shares its value.")

    chooser = _Chooser(raw, labels, tuple(specs), pairing)
    kept = chooser.columns
    learned = tuple(specs) or tuple(name for name in kept if name not in labels + pairing)
    if not learned:
        advice = "Add a column for the domain, or name the factor to learn."
        raise EdtError(" ".join(["There is no factor to learn.", *chooser.notes, advice]))

    rows, notes = _filled_rows(kept, np.flatnonzero(~chooser.held_back))
    names = [name for name in kept if name in labels or name not in pairing]
    limits.require_at_most(limits.MAX_FACTORS, len(names), "The table", "factors", "Leave some columns out.")
    coded = [_factor(name, kept[name].take(rows), specs.get(name), name in learned) for name in names]
    return Table(
        factors=tuple(factor for factor, _ in coded),
        codes=np.stack([codes for _, codes in coded], 1),
        rows=rows,
        labels=labels,
        learned=learned,
        pair_ids=row_ids(np.stack([kept[name].codes[rows] for name in pairing], 1)) if pairing else None,
        notes=(*chooser.notes, *notes, *(note for factor, _ in coded for note in _lookalikes(factor))),
        pair_by=pairing,
        length=length,
    )


def code_table(
    columns: Any,
    factors: Sequence[Factor],
    *,
    labels: Iterable[str] = (),
    extend: bool = False,
    training_only: bool = False,
) -> Table:
    """Code another table against `factors`, so that each value has the index it has there.

    Args:
        extend: append values that a factor lacks to its end, where they would otherwise be an error.
        training_only: leave out rows that a split column marks for testing or validation.
    """
    raw = as_columns(columns)
    length = len(next(iter(raw.values())))
    names = [find_column(factor.name, raw) for factor in factors]
    kept = {name: _named_column(name, raw) for name in names}
    held_back, notes = np.zeros(length, bool), []
    for name in [name for name in raw if training_only and name not in kept]:
        if (column := encode(raw[name])) and (held := roles.held_back_rows(name, column)) is not None:
            held_back |= held
            notes += [_split_note(name, held)] if held.any() else []

    rows, empty_notes = _filled_rows(kept, np.flatnonzero(~held_back))
    coded = [
        _coded(factor, kept[name].take(rows), extend) for factor, name in zip(factors, names, strict=True)
    ]
    return Table(
        factors=tuple(factor for factor, _ in coded),
        codes=np.stack([codes for _, codes in coded], 1),
        rows=rows,
        labels=tuple(labels),
        learned=(),
        notes=(*notes, *empty_notes),
        length=length,
    )


class _Chooser:
    """Decides which columns stay, and notes why the others go. A column that the user named always stays."""

    def __init__(
        self,
        raw: Mapping[str, Any],
        labels: tuple[str, ...],
        learned: tuple[str, ...],
        pairing: tuple[str, ...],
    ) -> None:
        self.named = labels + learned + pairing
        self.columns: dict[str, Column] = {}
        self.notes: list[str] = []
        self.held_back = np.zeros(len(next(iter(raw.values()))), bool)
        for name in raw:
            if name in self.named:
                self.columns[name] = _named_column(name, raw)
            else:
                self._admit(name, raw[name])

        doubts = {name: why for name in self._unnamed if (why := roles.too_fine(name, self.columns[name]))}
        for name, why in doubts.items():
            trusted = [other for other in self.columns if other not in doubts]
            if not learned or not all(self._pairs_survive(name, factor, trusted) for factor in learned):
                self._drop(name, why)
        self._drop_copies(fixed=[name for name in labels if name not in learned], domains_needed=not learned)

    @property
    def _unnamed(self) -> list[str]:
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
            self.notes.append(_split_note(name, held))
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
        for name in reversed(self._unnamed):
            for other in self.columns:
                # Domains that go together under unrelated names are confounded, which is an error.
                related = other in fixed or set(roles.name_words(name)) & set(roles.name_words(other))
                usable = other != name and other not in copies
                if related and usable and roles.follows_from(self.columns[name], self.columns[other]):
                    copies[name] = other
        # If no domain would be left, one that follows from the label is the very problem to report.
        if not domains_needed or len(copies) < len(self._unnamed):
            for name, other in reversed(copies.items()):
                self._drop(name, f"follows from {other!r} and never varies on its own")


def _find(names: Names, raw: Mapping[str, Any]) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else [] if names is None else names
    return tuple(dict.fromkeys(find_column(name, raw) for name in names))


def _named_column(name: str, raw: Mapping[str, Any]) -> Column:
    column = encode(raw[name])
    if column is None:
        raise EdtError(f"Column {name!r} holds lists or records. Give each image one number or word in it.")
    return column.merged()


def _rows(count: int) -> str:
    return "1 row is" if count == 1 else f"{count:,} rows are"


def _split_note(name: str, held: np.ndarray) -> str:
    if held.any():
        return f"Column {name!r} splits the data: {_rows(int(held.sum()))} not for training, and left out."
    return f"Column {name!r} splits the data, so it is left out."


def _filled_rows(columns: Mapping[str, Column], rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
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


def _factor(name: str, column: Column, spec: KindSpec | None, learned: bool) -> tuple[Factor, np.ndarray]:
    limit = limits.MAX_LEARNED_VALUES if learned else limits.MAX_VALUES
    limits.require_at_most(limit, len(column), f"Factor {name!r}", "values", "Group them into fewer.")
    if learned and len(column) == 1:
        raise EdtError(
            f"Factor {name!r} has one value, {column.values[0]!r}, so there is no change to learn. "
            "Add images with another value, or leave it out."
        )
    kind, order = _kind_and_order(name, "categorical" if spec is None else spec)
    if order is not None:
        return _coded(Factor(name, _in_order(name, column.values, order), kind), column)
    values = sorted(column.values, key=natural_key)
    # Two values stand in only one order, up to direction, and so do three on a circle.
    if len(values) > {"ordered": 2, "cyclic": 3}.get(kind, len(values)) and not order_is_evident(values):
        example = ("cyclic:" if kind == "cyclic" else "") + "<".join(map(str, values[:8]))
        raise EdtError(
            f"The order of {name!r} cannot be told from its values, {listing(values)}. "
            f"List them in order in place of {kind!r}, in the form {example!r}."
        )
    return _coded(Factor(name, tuple(values), kind), column)


def _lookalikes(factor: Factor) -> list[str]:
    """A note on values that may be one value mistyped, such as `red.` and `red`, or `dark_blue`."""
    first: dict[object, Value] = {}
    for value in factor.values:
        number = as_number(value)
        key = re.sub(r"(?<=\w)[ _-]+(?=[^\W\d])|[.,;]$", "", value_key(value)) if number is None else number
        if (other := first.setdefault(key, value)) != value:
            return [f"{other!r} and {value!r} look alike, but count as two values of {factor.name!r}."]
    return []


def _kind_and_order(name: str, spec: KindSpec) -> tuple[Kind, Sequence[Value] | None]:
    if not isinstance(spec, str):
        return "ordered", list(spec)
    head, _, order = spec.partition(":")
    for kind in KINDS:
        if value_key(head) == kind:
            return kind, order.split("<") if order else None
    if "<" not in spec:
        raise unknown(f"kind for {name!r}:", spec, [*KINDS, "first<second<third"])
    return "ordered", spec.split("<")


def _in_order(name: str, values: Sequence[Value], order: Sequence[Value]) -> tuple[Value, ...]:
    present = Factor(name, tuple(values))
    ordered = tuple(present.values[present.code(value)] for value in order)
    if missing := [value for value in values if value not in ordered]:
        raise EdtError(f"The order given for {name!r} lacks {listing(missing)}. List every value.")
    return ordered


def _coded(factor: Factor, column: Column, extend: bool = False) -> tuple[Factor, np.ndarray]:
    if extend:
        new = sorted((value for value in column.values if not _has(factor, value)), key=natural_key)
        factor = Factor(factor.name, (*factor.values, *new), factor.kind) if new else factor
    return factor, column.recoded(list(factor.values), map(factor.code, column.values)).codes


def _has(factor: Factor, value: Value) -> bool:
    try:
        factor.code(value)
    except EdtError:
        return False
    return True
