"""Training rows that lack a label or a domain, and the mark on values that a model gave."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import name_key
from edt_augment.data.columns import EMPTY, Column, named_column
from edt_augment.data.roles import BLANKS, LOOK, is_model_mark, name_words


@dataclass(frozen=True, eq=False)
class Incomplete:
    """Rows as in a `Table`, whose `units` and `pair_ids` they share, but with -1 for each empty value."""

    rows: np.ndarray
    codes: np.ndarray
    units: np.ndarray
    pair_ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, keep: np.ndarray | slice) -> "Incomplete":
        pair_ids = None if self.pair_ids is None else self.pair_ids[keep]
        return Incomplete(self.rows[keep], self.codes[keep], self.units[keep], pair_ids)


def usable_rows(
    columns: Mapping[str, Column], rows: np.ndarray, labels: Collection[str], domains: Collection[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The places in `rows` that are of use, which of those have every value, and notes on the others.

    A label or a domain can be read from an image. What only matches or pairs images cannot.
    """
    gaps = {name: column.codes == EMPTY for name, column in columns.items()}
    whole = ~np.any(list(gaps.values()), 0)
    if not whole.any():
        if blank := [name for name, empty in gaps.items() if empty.all()]:
            raise EdtError(f"Column {blank[0]!r} is empty in every usable row. Fill it in, or leave it out.")
        raise EdtError(f"No row has a value in all of {listing(columns)}. Fill them all in for some images.")
    readable = np.any([np.zeros_like(whole), *(gaps[name] for name in (*labels, *domains))], 0)
    notes = []
    for name, empty in gaps.items():
        if name in labels:
            one, many = f"has no {name!r}: an unlabelled image", f"have no {name!r}: unlabelled images"
        elif name in domains:
            one, many = f"has no {name!r}", f"have no {name!r}"
        else:
            empty = empty & ~readable
            one, many = f"is left out for an empty {name!r}", f"are left out for an empty {name!r}"
        if count := int(empty.sum()):
            subject = f"1 row {one}" if count == 1 else f"{count:,} rows {many}"
            notes.append(f"{subject}. The first is row {rows[empty.argmax()] + 1:,}.")
    places = np.flatnonzero(whole | readable)
    return places, whole[places], notes


def model_marks(
    raw: Mapping[str, Any], names: Sequence[str], labels: Collection[str]
) -> dict[str, np.ndarray]:
    """For each of the factors `names` that has any, the rows whose value a model gave.

    The mark's column lists such columns, as in `kind;lab`. A word that names no column, such as `true` or
    a name that was since changed, marks them all; but a discovered column's old name marks no label.
    """
    title = next(filter(is_model_mark, raw), None)
    if title is None:
        return {}
    column, known = named_column(title, raw), {*map(name_key, [*raw, *names])}
    lists = [set(map(name_key, str(value).removesuffix(".0").split(";"))) - BLANKS for value in column.values]

    def is_marked(name: str, words: set[str]) -> bool:
        renamed = words - known
        return name_key(name) in words or any(
            name not in labels or LOOK not in name_words(it) for it in renamed
        )

    marks = {
        name: np.array([*(is_marked(name, each) for each in lists), False])[column.codes] for name in names
    }
    return {name: mark for name, mark in marks.items() if mark.any()}


def mark_cells(marks: Mapping[str, np.ndarray], rows: Iterable[int]) -> list[str]:
    """What to write in the column `MODEL_MARK` for these rows, so that `model_marks` reads `marks` back."""
    return [";".join(name for name, mark in marks.items() if mark[row]) for row in rows]
