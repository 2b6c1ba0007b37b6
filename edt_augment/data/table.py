"""The table of factors: each image's cell, and each column's role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing, unknown
from edt_augment.algebra import KINDS, Factor, Grid, Kind, Value, row_ids, value_key
from edt_augment.data import roles
from edt_augment.data.choosing import (
    Chooser,
    filled_rows,
    generated_rows,
    guessing_label,
    named_column,
    split_note,
)
from edt_augment.data.columns import Column, as_columns, encode, find_column
from edt_augment.data.order import as_number, natural_key, order_is_evident

Names = str | Iterable[str] | None
# "ordered", "small<medium<large", "cyclic:north<east<south<west", or the values in order.
KindSpec = str | Sequence[Value]
FactorSpecs = Mapping[str, KindSpec] | Names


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
        generated: for each row given, whether edt-fill made its image; None if the table is not from it.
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
    generated: np.ndarray | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.factors, self.codes)

    @property
    def is_generated(self) -> np.ndarray:
        """(N,) whether edt-fill made each kept row's image."""
        return np.zeros(len(self.rows), bool) if self.generated is None else self.generated[self.rows]

    def real(self) -> "Table":
        """Without the generated images, which would only confirm the augmenter that made them."""
        made = self.is_generated
        if made.all() or not made.any():
            return self
        note = f"The images that edt-fill made, {made.sum():,} of them, are not learned from."
        return replace(self.select(~made), notes=(*self.notes, note))

    def select(self, keep: np.ndarray) -> "Table":
        pair_ids = None if self.pair_ids is None else self.pair_ids[keep]
        return replace(self, codes=self.codes[keep], rows=self.rows[keep], pair_ids=pair_ids)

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
        label: the columns that the user's model predicts. With neither this nor `factors`, one that is
            called `label`, `class` or `target`.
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

    unguided = not labels and not specs
    chooser = guessing_label(raw, pairing) if unguided else Chooser(raw, labels, tuple(specs), pairing)
    kept, labels = chooser.columns, chooser.labels
    learned = tuple(specs) or tuple(name for name in kept if name not in labels + pairing)
    if not learned:
        advice = "Add a column for the domain, or name the factor to learn."
        raise EdtError(" ".join(["There is no factor to learn.", *chooser.notes, advice]))

    rows, notes = filled_rows(kept, np.flatnonzero(~chooser.held_back))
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
        generated=generated_rows(raw),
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
    kept = {name: named_column(name, raw) for name in names}
    held_back, notes = np.zeros(length, bool), []
    for name in [name for name in raw if training_only and name not in kept]:
        if (column := encode(raw[name])) and (held := roles.held_back_rows(name, column)) is not None:
            held_back |= held
            notes += [split_note(name, held)] if held.any() else []

    rows, empty_notes = filled_rows(kept, np.flatnonzero(~held_back))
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
        generated=generated_rows(raw),
    )


def _find(names: Names, raw: Mapping[str, Any]) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else [] if names is None else names
    return tuple(dict.fromkeys(find_column(name, raw) for name in names))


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
        new = sorted((value for value in column.values if value not in factor), key=natural_key)
        factor = Factor(factor.name, (*factor.values, *new), factor.kind) if new else factor
    return factor, column.recoded(list(factor.values), map(factor.code, column.values)).codes
