"""The table of factors: each image's cell, and each column's role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing, unknown
from edt_augment.algebra import KINDS, Factor, Grid, Kind, Value, name_key, row_ids
from edt_augment.data.choosing import TrainingPart, choose_columns, filled_rows, generated_rows, guess_label
from edt_augment.data.columns import Column, as_columns, find_column, named_column, split_option
from edt_augment.data.order import as_number, natural_key, order_is_evident
from edt_augment.data.splits import SplitSpec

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
        length: the number of rows given, kept or not, which is the number of images expected.
        units: (N, K) int64. Rows that agree in a column, unless it is negative there, show one patient, slide
            or the like. They stay on one side of a held-out split.
        pair_ids: (N,) int64, equal for rows with the same `pair_by` value; None without `pair_by`.
        notes: what was left out and why, as sentences for the user.
        pair_by: the columns behind `pair_ids`.
        generated: for each row given, whether edt-fill made its image; None if the table is not from it.
    """

    factors: tuple[Factor, ...]
    codes: np.ndarray
    rows: np.ndarray
    labels: tuple[str, ...]
    learned: tuple[str, ...]
    length: int
    units: np.ndarray
    pair_ids: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    pair_by: tuple[str, ...] = ()
    generated: np.ndarray | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.factors, self.codes)

    @property
    def is_generated(self) -> np.ndarray:
        """(N,) whether edt-fill made each kept row's image."""
        return np.zeros(len(self.rows), bool) if self.generated is None else self.generated[self.rows]

    @property
    def subject_ids(self) -> list[np.ndarray]:
        """The (N,) ids that `holding_out.tied` joins: each row's own or its pair's, and its units."""
        return [np.arange(len(self.rows)) if self.pair_ids is None else self.pair_ids, *self.units.T]

    def real(self) -> "Table":
        """Without the generated images, which would only confirm the augmenter that made them."""
        made = self.is_generated
        if made.all() or not made.any():
            return self
        note = f"The images that edt-fill made, {made.sum():,} of them, are not learned from."
        return replace(self.select(~made), notes=(*self.notes, note))

    def select(self, keep: np.ndarray) -> "Table":
        pair_ids = None if self.pair_ids is None else self.pair_ids[keep]
        return replace(
            self, codes=self.codes[keep], rows=self.rows[keep], units=self.units[keep], pair_ids=pair_ids
        )

    def require_images(self, count: int) -> None:
        """Raise unless there are as many images as rows were given."""
        if self.length != count:
            raise EdtError(f"There are {count:,} images but {self.length:,} rows. Give one row per image.")


def build_table(
    columns: Any,
    *,
    label: Names = None,
    factors: FactorSpecs = None,
    pair_by: Names = None,
    split: SplitSpec = None,
    ask_for_label: bool = True,
) -> Table:
    """Give each column its role, and code the rows.

    >>> build_table({"digit": [0, 0, 1], "colour": ["red", "blue", "Red"]}, label="digit").codes.tolist()
    [[0, 1], [0, 0], [1, 1]]

    Args:
        columns: a dict of columns, a pandas, polars or Arrow frame, or a Hugging Face dataset.
        label: the columns that the user's model predicts. With neither this nor `factors`, one that is
            called `label`, `class` or `target`.
        factors: the columns to learn, as "name", "name:kind" or a dict from name to kind or order. By
            default, every column that looks like a domain.
        pair_by: the columns whose value is shared by exact pairs.
        split: the rows for training, as in "split=0". By default, those that evidently are.
        ask_for_label: refuse to take several columns for domains if any of them could be the label.
    """
    raw = as_columns(columns)
    labels, pairing = _find(label, raw), _find(pair_by, raw)
    if isinstance(factors, Mapping):
        specs = {find_column(name, raw): spec for name, spec in factors.items()}
    else:
        options = (split_option(option, ":", raw) for option in _listed(factors))
        specs = {name: kind or "categorical" for name, kind in options}
    if both := [name for name in pairing if name in specs]:
        raise EdtError(f"{both[0]!r} cannot both pair images and be learned: a pair shares its value.")

    part = TrainingPart(raw, (*labels, *specs, *pairing), split)
    if not labels and not specs:
        labels = guess_label(part, pairing)
    choose_columns(part, labels, tuple(specs), pairing)
    kept = part.columns
    learned = tuple(specs) or tuple(part.unnamed(labels + pairing))
    if not learned:
        advice = "Add a column for the domain, or name the factor to learn."
        raise EdtError(" ".join(["There is no factor to learn.", *part.notes, advice]))
    # A column that changes within a pair is no class, and one that does not cannot be learned.
    if not (labels or specs or pairing) and len(learned) > 1:
        question = (
            f"Which of {listing(learned)} is the label? Name it with --label (label= in Python), or the "
            "transforms would change it at random. If none is, name the columns to learn with --factor."
        )
        if ask_for_label:
            raise EdtError(question)
        part.notes.append(question)

    places, empty_notes = filled_rows(kept, part.rows)
    names = [name for name in kept if name in labels or name not in pairing]
    limits.require_at_most(limits.MAX_FACTORS, len(names), "The table", "factors", "Leave some columns out.")
    coded = [_factor(name, kept[name].take(places), specs.get(name), name in learned) for name in names]
    units = part.units(names, learned, pairing)
    notes = [*part.notes, *empty_notes, *_spelling_notes(kept)]
    notes += [note for factor, _ in coded for note in _lookalikes(factor)]
    if units:
        notes.append(f"Images that share their {listing(units)} stay on one side of any held-out split.")
    return Table(
        factors=tuple(factor for factor, _ in coded),
        codes=np.stack([codes for _, codes in coded], 1),
        rows=part.rows[places],
        labels=labels,
        learned=learned,
        units=_codes(units.values(), places),
        pair_ids=row_ids(_codes((kept[name] for name in pairing), places)) if pairing else None,
        notes=tuple(notes),
        pair_by=pairing,
        length=len(next(iter(raw.values()))),
        generated=generated_rows(raw),
    )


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
    raw, labels = as_columns(columns), tuple(labels)
    length = len(next(iter(raw.values())))
    names = [find_column(factor.name, raw) for factor in factors]
    part = TrainingPart(raw, names, split) if training_only else None
    rows = part.rows if part else np.arange(length)
    kept = {name: part.columns[name] if part else named_column(name, raw) for name in names}
    domains = [name for name, factor in zip(names, factors, strict=True) if factor.name not in labels]
    units, notes = (part.units(names, domains), part.split_notes) if part else ({}, [])
    places, empty_notes = filled_rows(kept, rows)
    coded = [
        _coded(factor, kept[name].take(places), extend) for factor, name in zip(factors, names, strict=True)
    ]
    return Table(
        factors=tuple(factor for factor, _ in coded),
        codes=np.stack([codes for _, codes in coded], 1),
        rows=rows[places],
        labels=labels,
        learned=(),
        units=_codes(units.values(), places),
        notes=(*notes, *empty_notes, *_spelling_notes(kept)),
        length=length,
        generated=generated_rows(raw),
    )


def _codes(columns: Iterable[Column], places: np.ndarray) -> np.ndarray:
    return np.array([column.codes[places] for column in columns], np.int64).reshape(-1, len(places)).T


def _listed(names: Names) -> Iterable[str]:
    return [names] if isinstance(names, str) else [] if names is None else names


def _find(names: Names, raw: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(find_column(name, raw) for name in _listed(names)))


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


def _spelling_notes(columns: Mapping[str, Column]) -> list[str]:
    return [
        f"In {name!r}, {listing(column.respelled)} {'is' if len(column.respelled) == 1 else 'are'} read as "
        f"{listing(column.respelled.values())}."
        for name, column in columns.items()
        if column.respelled
    ]


def _lookalikes(factor: Factor) -> list[str]:
    """A note on values that may be one value mistyped, such as `red.` and `red`, or `dark_blue`."""
    first: dict[object, Value] = {}
    for value in factor.values:
        number = as_number(value)
        key = re.sub(r"(?<=\w)[ _-]+(?=[^\W\d])|[.,;]$", "", name_key(value)) if number is None else number
        if (other := first.setdefault(key, value)) != value:
            return [f"{other!r} and {value!r} look alike, but count as two values of {factor.name!r}."]
    return []


def _kind_and_order(name: str, spec: KindSpec) -> tuple[Kind, Sequence[Value] | None]:
    if not isinstance(spec, str):
        return "ordered", list(spec)
    head, _, order = spec.partition(":")
    for kind in KINDS:
        if name_key(head) == kind:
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
