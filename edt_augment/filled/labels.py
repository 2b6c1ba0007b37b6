"""The label that goes with a generated image."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edt_augment.algebra import Value
from edt_augment.data import Table
from edt_augment.data.columns import as_columns, encode, find_column
from edt_augment.filled.filler import Cell

_PROBED_CLASSES = 8
_TARGET_KEYS = ("label", "labels", "target")


def target_of(item: Any) -> Any:
    """What a Dataset's item holds beside its image, or None."""
    if isinstance(item, Mapping):
        return next((item[key] for key in _TARGET_KEYS if key in item), None)
    return item[1] if isinstance(item, tuple | list) and len(item) > 1 else None


class Labeller:
    """Labels a cell as the user's own data would, so that training and validation agree on each class.

    That is the Dataset's own target if its targets follow the label; else the table's value if the values are
    whole numbers; else the value's position in its factor. Several labels make a tuple.
    """

    def __init__(self, dataset: Any, columns: Any, table: Table) -> None:
        self._dataset = dataset
        self._axes = [table.grid.axis(name) for name in table.labels] or list(range(len(table.factors)))
        self._unlabelled = not table.labels
        columns = as_columns(columns)
        self._numbers = [_numbers(table, axis, columns) for axis in self._axes]
        self._exemplars = self._own_targets(table) if len(table.labels) == 1 else {}
        self._targets: dict[int, Any] = {}

    def _own_targets(self, table: Table) -> dict[int, int]:
        """A row of each class, if a sample shows that the Dataset's targets follow the label."""
        codes = table.codes[:, self._axes[0]]
        classes, first = np.unique(codes, return_index=True)
        last = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]
        firsts, lasts = (
            [_scalar(target_of(self._dataset[row])) for row in table.rows[ends[:_PROBED_CLASSES]].tolist()]
            for ends in (first, last)
        )
        if None in firsts or firsts != lasts or len(set(firsts)) < len(firsts):
            return {}
        return dict(zip(classes.tolist(), table.rows[first].tolist(), strict=True))

    def __call__(self, cell: Cell, source_cell: np.ndarray, source_item: Any) -> Any:
        if self._unlabelled and (target := target_of(source_item)) is not None:
            return target
        code = cell[self._axes[0]]
        if self._exemplars and code == source_cell[self._axes[0]]:
            return target_of(source_item)
        if code in self._exemplars:
            if code not in self._targets:
                self._targets[code] = target_of(self._dataset[self._exemplars[code]])
            return self._targets[code]
        labels = tuple(numbers[cell[axis]] for axis, numbers in zip(self._axes, self._numbers, strict=True))
        return labels[0] if len(labels) == 1 else labels


def _scalar(target: Any) -> Value | None:
    value = target.item() if getattr(target, "ndim", None) == 0 else target
    return value if isinstance(value, Value) else None


def _numbers(table: Table, axis: int, columns: Mapping[str, Any]) -> list[int]:
    factor = table.factors[axis]
    column = encode(columns[find_column(factor.name, columns)])
    if column and all(type(value) is int for value in column.values):
        spelled = [str(value).removesuffix(".0") for value in factor.values]
        if all(text.removeprefix("-").isdecimal() for text in spelled):
            return list(map(int, spelled))
    return list(range(len(factor)))
