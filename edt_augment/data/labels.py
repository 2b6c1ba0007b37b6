"""What kind of thing each named column holds: classes, numbers or tags."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, name_key
from edt_augment.data import roles
from edt_augment.data.columns import (
    EMPTY,
    Column,
    as_columns,
    encode,
    find_column,
    named_column,
    split_option,
)
from edt_augment.data.factors import KindSpec
from edt_augment.data.numbers import (
    holds_measurements,
    is_measured_finely,
    may_be_quantity,
    period_of,
    read_numbers,
)
from edt_augment.data.tags import (
    NO_TAG,
    Tags,
    from_columns,
    from_lists,
    from_text,
    holds_tags,
    is_binary,
    require_no_slip,
)

# Two columns of 0 and 1 make four classes, and stay two labels. More would soon leave no two images alike.
FEWEST_TAG_COLUMNS = 3
_BINS_OF_SEVERAL_TARGETS = 3
_ROWS_LOOKED_AT = 2000


@dataclass
class Readings:
    """The named columns that are not plain values, over all the rows given.

    Attributes:
        columns: the table, with one column in place of those that were merged into tags.
        factors: for the names in `numbers` and `tags`, once `column` has seen the training rows.
    """

    columns: dict[str, Any]
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    tags: dict[str, Tags] = field(default_factory=dict)
    factors: dict[str, Factor] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _binning: dict[str, tuple[float | None, int | None]] = field(default_factory=dict)
    _encoded: dict[str, Column] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.numbers or name in self.tags

    def column(self, name: str, rows: np.ndarray) -> Column:
        """A named column in `rows`. A number stands as its bin, and tags as the rarest of them."""
        if name in self.tags:
            found = self.tags[name] = self.tags[name].over(rows, self.factors.get(name))
            fix = "Keep the commoner ones."
            limits.require_at_most(limits.MAX_VALUES, len(found.values), f"Label {name!r}", "tags", fix)
            self.factors.setdefault(name, Factor(name, found.values, "tags"))
            return found.rarest(rows)
        if name not in self.numbers:
            column = self._encoded.pop(name, None)
            return (named_column(name, self.columns) if column is None else column.merged()).take(rows)
        numbers = self.numbers[name][rows]
        if (empty := np.isnan(numbers)).all():
            return Column([], np.full(len(rows), EMPTY))
        if name not in self.factors:
            self.factors[name] = Factor.of_numbers(name, numbers[~empty], *self._binning[name])
        factor = self.factors[name]
        assert factor.scale is not None
        return Column(list(factor.values), np.where(empty, EMPTY, factor.scale.bins(numbers)))

    def read_as(self, name: str, spec: KindSpec | None, most_bins: int | None = None) -> None:
        """Read a column as the kind that the user gave, or without one as what it evidently holds."""
        cells = self.columns[name]
        if (period := period_of(name, spec)) is not None:
            self.numbers[name] = read_numbers(name, cells)
            self._binning[name] = None if period == math.inf else period, most_bins
        elif spec is None or is_tags(spec):
            start = encode(cells, _ROWS_LOOKED_AT)
            # The start mostly shows that there are numbers, and a million of them are slow to list.
            sure = start is None or (spec is None and holds_measurements(name, start))
            column = start if sure else encode(cells)
            if column is None:
                self.tags[name] = from_lists(name, cells)
            elif spec is None and holds_measurements(name, column):
                self.read_as(name, "continuous", most_bins)
                if not np.nansum(self.numbers[name] % 1):
                    self.notes.append(
                        f"{name!r} is taken for a quantity. For classes, write '{name}:categorical'."
                    )
            elif spec is not None or holds_tags(column):
                self.tags[name] = from_text(name, column)
            else:
                self._encoded[name] = column
                if may_be_quantity(column):
                    self.notes.append(
                        f"{name!r} is taken for classes. For a quantity, write '{name}:continuous'."
                    )

    def forget_minus_one(self, name: str) -> None:
        """A target that is otherwise never negative has -1 where an image is unlabelled."""
        numbers = self.numbers[name]
        if (marked := numbers == -1).any() and marked.sum() == (numbers < 0).sum() and (numbers > 1).any():
            self.numbers[name] = np.where(marked, np.nan, numbers)
            self.notes.append(f"In {name!r}, -1 is read as empty, since no other number is negative.")

    def merge_tags(self, names: Sequence[str], title: str) -> bool:
        """If the columns `names` hold only yes and no, make them the one label `title`."""
        columns = {}
        for name in names:
            columns[name] = column = encode(self.columns[name])
            if not is_binary(column):
                if column is not None:
                    require_no_slip(name, column)
                return False
        self.tags[title] = from_columns(columns)  # type: ignore[arg-type]
        self.columns = {
            (title if name == names[0] else name): cells
            for name, cells in self.columns.items()
            if name not in names[1:]
        }
        return True


def are_binary(table: Any, names: Sequence[str]) -> bool:
    """Whether these columns hold only yes and no, so that they can be read as tags."""
    raw = as_columns(table)
    return all(is_binary(encode(raw[split_option(name, ":", raw)[0]])) for name in names)


def is_tags(spec: object) -> bool:
    return isinstance(spec, str) and name_key(spec) == "tags"


def read_named(
    raw: Mapping[str, Any],
    labels: Mapping[str, KindSpec | None],
    learned: Mapping[str, KindSpec | None],
    pairing: Collection[str],
    fewest_tag_columns: int = FEWEST_TAG_COLUMNS,
) -> tuple[Readings, tuple[str, ...]]:
    """The readings, and the labels. Columns of 0 and 1 become one; numbers or tags may be found unnamed."""
    readings, labels = Readings(dict(raw)), dict(labels)
    for name, spec in learned.items():
        if is_tags(spec) or is_tags(labels.get(name)) or _are_objects(name, raw):
            raise EdtError(f"{name!r} holds tags, which cannot be learned. Name it with --label alone.")
        if spec is None and is_measured_finely(raw[name]):
            spec = "continuous"
            readings.notes.append(f"Factor {name!r} has so many numbers that it is taken as continuous.")
        readings.read_as(name, spec or "categorical")
    free = [name for name, spec in labels.items() if name not in learned and name not in pairing]
    plain = [name for name in free if labels[name] is None or is_tags(labels[name])]
    title = next(name for count in range(len(raw) + 1) if (name := "tags" + "_" * count) not in raw)
    if len(plain) >= fewest_tag_columns and readings.merge_tags(plain, title):
        readings.notes.append(f"Columns {listing(plain, 4)} are read as one label, {title!r}.")
        free = [name for name in free if name not in plain]
        labels = {title: None} | {name: spec for name, spec in labels.items() if name not in plain}
    for name in free:
        readings.read_as(name, labels[name], _BINS_OF_SEVERAL_TARGETS if len(free) > 1 else None)
        if name in readings.numbers:
            readings.forget_minus_one(name)
    if not labels and (found := _evident_label(readings, bool(learned), pairing)):
        return readings, (found,)
    if len(readings.tags) > 1:
        raise EdtError(
            f"{listing(readings.tags)} all hold tags. Name one as the label, or join them into one."
        )
    return readings, tuple(labels)


def _evident_label(readings: Readings, has_factors: bool, pairing: Collection[str]) -> str | None:
    """An unnamed label of objects, numbers or tags. Like ids and lists, these would otherwise be left out."""
    raw = readings.columns
    if _are_objects(roles.OBJECTS, raw):
        readings.read_as(roles.OBJECTS, "tags")
        return roles.OBJECTS
    name = next((name for name in raw if roles.is_named_as_label(name) and name not in pairing), None)
    if name is None or has_factors:
        return None
    # Records, such as another tool's annotations, are no label.
    with suppress(EdtError) if encode(raw[name], _ROWS_LOOKED_AT) is None else nullcontext():
        readings.read_as(name, None)
    if name not in readings:
        return None
    readings.notes.append(roles.label_note(name))
    if name in readings.numbers:
        readings.forget_minus_one(name)
    return name


def _are_objects(name: str, raw: Mapping[str, Any]) -> bool:
    return name == roles.OBJECTS and name in raw and encode(raw[name], _ROWS_LOOKED_AT) is None


def read_known(
    raw: Mapping[str, Any], factors: Sequence[Factor], labels: Collection[str]
) -> tuple[Readings, list[str]]:
    """The readings for `factors` that were made from another table, and the name of each one's column."""
    readings, keys = Readings(dict(raw)), set(map(name_key, raw))
    for factor in factors:
        columns = [str(value) for value in factor.values if value != NO_TAG]
        has_columns = name_key(factor.name) not in keys and set(map(name_key, columns)) <= keys
        if factor.kind == "tags" and has_columns:
            readings.merge_tags([find_column(name, raw) for name in columns], factor.name)
    names = [find_column(factor.name, readings.columns) for factor in factors]
    for name, factor in zip(names, factors, strict=True):
        if factor.scale or factor.kind == "tags":
            readings.factors[name] = factor
        if factor.scale:
            readings.numbers[name] = read_numbers(name, raw[name])
            if factor.name in labels and factor.scale.edges[0] > -1:
                readings.forget_minus_one(name)
        elif factor.kind == "tags" and name not in readings:
            column = encode(raw[name])
            readings.tags[name] = (
                from_lists(name, raw[name]) if column is None else from_text(name, column, factor)
            )
    return readings, names
