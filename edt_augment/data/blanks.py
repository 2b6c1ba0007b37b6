"""The words and numbers that people and programs write where a label or a domain is missing."""

import re
from collections.abc import Container

import numpy as np

from edt_augment._support.errors import listing
from edt_augment.algebra import Value, name_key
from edt_augment.data.columns import EMPTY, Column
from edt_augment.data.order import as_number

UNLABELLED = {"unlabelled", "unlabeled"}
_SURE = {"nan", "NaN", "null", "NULL", "<NA>", "#N/A", "\\N"}
# These may be values too: North America, no defect.
_DOUBTFUL = {"NA", "N/A", "n/a", "None", "?", "-", "unknown", "Unknown"}
_CODE = re.compile(r"0\d")
_LONGEST_MARK = max(map(len, UNLABELLED))


def without_marks(
    name: str, column: Column, *, is_label: bool = False, values: Container[object] = ()
) -> tuple[Column, list[str]]:
    """The column with each mark of a missing value made empty, and notes on how the marks were read.

    Args:
        values: what is known to be a value, however it looks.
    """
    found = {
        code: value for code, value in enumerate(column.values) if is_mark(value) and value not in values
    }
    if not found:
        return column, []
    others = [value for code, value in enumerate(column.values) if code not in found]
    shares = column.counts / len(column.codes)
    marks = [
        code
        for code, text in found.items()
        if text not in _DOUBTFUL or _is_out_of_place(text, others, is_label or shares[code] > 0.5)
    ]
    notes = [f"In {name!r}, {listing(found[code] for code in marks)} is read as empty."] if marks else []
    if doubts := [text for code, text in found.items() if code not in marks and is_label]:
        notes.append(_counted_as_class(name, doubts[0]))
    return _emptied(column, marks), notes


def without_minus_one(name: str, column: Column) -> tuple[Column, list[str]]:
    """For a column of classes. Beside class numbers from 0, -1 marks an unlabelled image."""
    numbers = [as_number(value) for value in column.values]
    rest = set(numbers) - {-1}
    if -1 not in numbers or 0 not in rest or any(n is None or n < 0 or n % 1 for n in rest):
        return column, []
    # With only 0 and 1 beside it, -1 is as often a class, as in left, straight and right.
    if rest <= {0, 1}:
        return column, [_counted_as_class(name, -1)]
    note = f"In {name!r}, -1 is read as empty. If it is a class, give the label as '{name}:categorical'."
    return _emptied(column, [numbers.index(-1)]), [note]


def is_mark(value: Value, surely: bool = False) -> bool:
    """Whether a value may say, or `surely` says, that there is none."""
    if not isinstance(value, str):
        return False
    unlabelled = len(value) <= _LONGEST_MARK and name_key(value) in UNLABELLED
    return unlabelled or value in _SURE or (value in _DOUBTFUL and not surely)


def _is_out_of_place(text: str, others: list[Value], is_likely: bool) -> bool:
    """Among numbers; or, where gaps are likely, written unlike the values, as `None` is beside `cat`."""
    words = list(map(str, others))
    if words and all(as_number(word) is not None and not _CODE.match(word) for word in words):
        return True
    unlike = {
        "NA": not any(map(str.isupper, words)),
        "None": all(map(str.islower, words)),
        "N/A": True,
        "?": True,
    }
    return is_likely and len(others) > 1 and unlike.get(text, False)


def _counted_as_class(name: str, value: Value) -> str:
    return (
        f"In {name!r}, {value!r} counts as a class. If it marks unlabelled images, leave those cells empty."
    )


def _emptied(column: Column, codes: list[int]) -> Column:
    kept = ~np.isin(np.arange(len(column)), codes)
    values = [value for value, keep in zip(column.values, kept, strict=True) if keep]
    return column.recoded(values, np.where(kept, kept.cumsum() - 1, EMPTY))
