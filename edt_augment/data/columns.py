"""Columns of any kind of table, as distinct values and one code per row."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, unknown
from edt_augment.algebra import Value, name_key, value_key

EMPTY = -1


@dataclass(frozen=True, eq=False)
class Column:
    """`values[codes[i]]` is the value in row `i`, unless `codes[i]` is EMPTY.

    Attributes:
        respelled: the spellings that `merged` replaced, each with the value that it stands for.
    """

    values: list[Value]
    codes: np.ndarray
    respelled: Mapping[Value, Value] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes != EMPTY], minlength=len(self))

    def recoded(self, values: list[Value], new_codes: Iterable[int]) -> "Column":
        """The same rows over other values, given each old value's new code."""
        return replace(self, values=values, codes=np.array([*new_codes, EMPTY], np.int64)[self.codes])

    def take(self, rows: np.ndarray) -> "Column":
        """Some rows, and only the values that they hold."""
        return self if len(rows) == len(self.codes) else replace(self, codes=self.codes[rows]).held()

    def held(self) -> "Column":
        """Without the values that no row holds."""
        held = self.counts > 0
        return self.recoded([self.values[code] for code in np.flatnonzero(held)], held.cumsum() - 1)

    def merged(self) -> "Column":
        """One value for all its spellings, written as most rows write it."""
        keys = [value_key(value) for value in self.values]
        spellings: dict[str, Value] = {}
        for code in np.argsort(-self.counts, kind="stable"):
            value = self.values[code]
            spellings.setdefault(
                keys[code], unicodedata.normalize("NFC", value.strip()) if isinstance(value, str) else value
            )
        codes = {key: code for code, key in enumerate(spellings)}
        respelled = {
            value: spellings[key]
            for value, key in zip(self.values, keys, strict=True)
            if unicodedata.normalize("NFC", str(value).strip()) != str(spellings[key])
        }
        return replace(
            self.recoded(list(spellings.values()), map(codes.__getitem__, keys)), respelled=respelled
        )


def as_columns(table: Any) -> dict[str, Any]:
    """The columns of a dict, a pandas, polars or Arrow frame or a Hugging Face dataset, by name."""
    if isinstance(table, Mapping):
        columns = dict(table)
    elif hasattr(table, "features") and hasattr(table, "with_format"):
        arrow = table.with_format("arrow")
        columns = {name: arrow[name] for name in table.features if name not in image_features(table)}
    elif hasattr(table, "column_names") or hasattr(table, "columns"):
        names = table.column_names if hasattr(table, "column_names") else table.columns
        columns = {name: table[name] for name in names}
    else:
        raise TypeError(f"The table must be a dict of columns or a data frame, got {type(table).__name__}.")

    for name, column in columns.items():
        if isinstance(column, str) or not hasattr(column, "__len__"):
            raise TypeError(f"Column {name!r} must hold one value per image, got {type(column).__name__}.")
    lengths = {str(name): len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise EdtError(f"The columns differ in length: {lengths}. Give one value per image in each.")
    if not any(lengths.values()):
        raise EdtError("The table is empty. It needs a row for each image and a column for each factor.")
    limits.require_at_most(
        limits.MAX_ROWS, max(lengths.values()), "The table", "rows", "Use a sample of them."
    )
    return {str(name): column for name, column in columns.items()}


def image_features(dataset: Any) -> list[str]:
    """The columns of a Hugging Face dataset that hold images."""
    return [name for name, feature in dataset.features.items() if type(feature).__name__ == "Image"]


def find_column(name: str, names: Iterable[str]) -> str:
    """The table's own spelling of a column's name."""
    names = list(names)
    alike = [name] if name in names else [other for other in names if name_key(other) == name_key(name)]
    if len(alike) != 1:
        raise unknown("column", name, names)
    return alike[0]


def split_option(option: str, mark: str, names: Collection[str]) -> tuple[str, str]:
    """The column that an option starts with, and what follows `mark`. A name may itself hold the mark."""
    parts, keys = option.split(mark), set(map(name_key, names))
    count = next((n for n in range(len(parts), 0, -1) if name_key(mark.join(parts[:n])) in keys), 1)
    return find_column(mark.join(parts[:count]), names), mark.join(parts[count:])


def named_column(name: str, raw: Mapping[str, Any]) -> Column:
    """A column that the user asked for, with its spellings merged."""
    column = encode(raw[name])
    if column is None:
        raise EdtError(f"Column {name!r} holds lists or records. Give each image one number or word in it.")
    return column.merged()


def encode(column: Any, most_rows: int | None = None) -> Column | None:
    """A column's distinct values in order of appearance, or None if its cells are lists or records."""
    column = column[:most_rows] if most_rows and len(column) > most_rows else column
    if hasattr(column, "replace_strict") and str(column.dtype) == "String":
        # polars codes its own text several times as fast.
        texts = column.unique(maintain_order=True).drop_nulls()
        texts = texts.filter(texts.str.strip_chars() != "")
        codes = column.replace_strict(texts, np.arange(len(texts)), default=EMPTY, return_dtype=int)
        return Column(texts.to_list(), codes.to_numpy())
    if str(getattr(column, "dtype", "")).startswith("List("):
        return None
    cells = as_list(column)
    try:
        distinct = dict.fromkeys(cells, EMPTY)
    except TypeError:
        return None
    values: list[Value] = []
    for cell in distinct:
        value = cell if type(cell) is str else _plain(cell)
        if value is not None and not (isinstance(value, str) and not value.strip()):
            distinct[cell] = len(values)
            values.append(value)
    return Column(values, np.fromiter(map(distinct.__getitem__, cells), np.int64, len(cells)))


def as_list(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = np.where(np.isnat(column), "", column.astype(str))
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    cells = list(column)
    # Tensors hash by identity, so a list of them would look like a list of ids.
    if hasattr(cells[0], "requires_grad"):
        return [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
    return cells


def _plain(cell: Any) -> Value | None:
    """A cell as JSON data; None for each library's mark of a missing value."""
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell:
        return None
    return cell if isinstance(cell, Value) else str(cell)
