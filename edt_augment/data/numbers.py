"""Columns of numbers: a target to regress, or a continuous factor."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment.algebra import Value, name_key
from edt_augment.data import roles
from edt_augment.data.blanks import is_mark
from edt_augment.data.columns import Column, encode
from edt_augment.data.order import THOUSANDS_OR_DECIMALS, as_number

_VALUES_LOOKED_AT = 1000
# Thousands that cannot be decimals: spaces or apostrophes, two equal marks, or one before another mark.
_GROUPED = re.compile(r"[-+−]?\d{1,3}(?:([\s'\u2019]|[.,](?=\d{3}[.,]))\d{3}(?:\1\d{3})*)(?:(?!\1)[.,]\d+)?")


def period_of(name: str, spec: object) -> float | None:
    """For a kind of factor that is made of numbers, its period: 24 for "cyclic:24", and else infinity."""
    if not isinstance(spec, str):
        return None
    kind, _, rest = spec.partition(":")
    if name_key(spec) == "continuous":
        return math.inf
    if name_key(kind) != "cyclic" or not rest or "<" in rest:
        return None
    if (period := as_number(rest)) is None or period <= 0:
        raise EdtError(f"The period of {name!r} must be a number above 0, as in 'cyclic:24', not {rest!r}.")
    return period


def holds_measurements(name: str, column: Column) -> bool:
    """Whether a label is evidently a quantity. Whole numbers are classes, unless the name says otherwise."""
    # With a unit they are quantities still, and are refused when they are read.
    texts = (str(value).strip("%$€£°") for value in column.values[:_VALUES_LOOKED_AT] if not is_mark(value))
    numbers = list(map(_parsed, texts))
    found = [number for number in numbers if number is not None]
    # A slip among the numbers is to be reported, and not to turn them all into classes.
    if len(found) <= roles.FEW_VALUES or len(found) < 0.9 * len(numbers):
        return False
    return any(number % 1 for number in found) or roles.is_named_as_measurement(name)


def may_be_quantity(column: Column) -> bool:
    """Whether whole numbers are too scattered to be evidently the numbers of classes."""
    if len(column) <= roles.FEW_VALUES or 3 * len(column) <= column.counts.sum():
        return False
    numbers = np.array([as_number(value) for value in column.values[:_VALUES_LOOKED_AT]], float)
    return bool(np.ptp(numbers) > 2 * len(column))


def is_measured_finely(cells: Any) -> bool:
    """Whether a factor starts with more fractions than could be settings, each with images of its own."""
    start = encode(cells, 2 * _VALUES_LOOKED_AT)
    return start is not None and len(start) > roles.MOST_GUESSED_VALUES and holds_measurements("", start)


def read_numbers(name: str, cells: Any) -> np.ndarray:
    """(N,) float64, with NaN where a cell is empty."""
    with suppress(TypeError, ValueError):
        numbers = np.asarray(cells, float)
        if numbers.ndim == 1 and not np.isinf(numbers).any():
            return numbers
    column = encode(cells)
    if column is None:
        raise EdtError(f"Column {name!r} holds lists or records. Give each number a column of its own.")

    def error(code: int, fault: str) -> EdtError:
        row = int(np.argmax(column.codes == code)) + 1
        return EdtError(
            f"Column {name!r} holds numbers, but row {row:,} has {column.values[code]!r}, {fault}"
        )

    commas = [code for code, value in enumerate(column.values) if isinstance(value, str) and "," in value]
    # Beside `1,250,000` or `1,250.5`, the comma of `1,250` is still in doubt. Beside `1,5` it is not.
    commas = [code for code in commas if not _GROUPED.fullmatch(str(column.values[code]))]
    if commas and all(THOUSANDS_OR_DECIMALS.search(str(column.values[code])) for code in commas):
        raise error(
            commas[0], "whose comma may mark thousands or decimals. Write the numbers without commas."
        )
    numbers = np.array([*map(_number, column.values), math.nan])
    if (wrong := np.isinf(numbers)).any():
        code = int(wrong.argmax())
        fix = "Write 13:45 as 13.75" if ":" in str(column.values[code]) else "Correct it"
        raise error(code, f"which is not a finite number. {fix}, or leave the cell empty.")
    return numbers[column.codes]


def _parsed(text: str) -> float | None:
    grouped = _GROUPED.fullmatch(text)
    return as_number(text.replace(grouped[1], "") if grouped else text)


def _number(value: Value) -> float:
    """NaN for the mark of an empty cell, and infinity for what is no number."""
    try:
        return float(value)
    except ValueError:
        number = math.nan if is_mark(value) else _parsed(str(value))
        return math.inf if number is None else number
