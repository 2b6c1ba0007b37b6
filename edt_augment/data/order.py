"""The order of a factor's values."""

import math
import re
from collections.abc import Sequence

from edt_augment.algebra import Value, name_key

# A hyphen after a letter or a digit joins words; elsewhere it is a minus sign.
_NUMBER = re.compile(r"((?:(?<![^\W_])[-+])?\d+(?:[.,]\d+)?)")
THOUSANDS_OR_DECIMALS = re.compile(r"(?<![\d.,])[1-9]\d{0,2},\d{3}(?!\d)")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?([/.-])\d\d?\1\d\d")


def as_number(value: Value) -> float | None:
    """The finite number that a value spells, with a decimal point, a decimal comma or as a fraction."""
    numerator, _, denominator = str(value).replace("−", "-").replace(",", ".").partition("/")
    try:
        number = float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) and "_" not in numerator else None


def _words_and_numbers(value: Value) -> tuple[tuple[str, ...], tuple[float, ...]]:
    if (number := as_number(value)) is not None:
        return ("", ""), (number,)
    parts = _NUMBER.split(name_key(value).replace("−", "-"))
    return tuple(parts[::2]), tuple(float(part.replace(",", ".")) for part in parts[1::2])


def natural_key(value: Value) -> tuple[list[tuple[str, float]], str, str]:
    """Sorts -1 before 2 before 10, and `cam2` before `cam10`."""
    words, numbers = _words_and_numbers(value)
    return list(zip(words, (*numbers, -math.inf), strict=True)), name_key(value), str(value)


def order_is_evident(values: Sequence[Value]) -> bool:
    """Whether the natural order is surely the one meant: single letters, or numbers amid the same words."""
    keys = [name_key(value) for value in values]
    if all(len(key) == 1 for key in keys):
        return len(set(keys)) == len(keys)
    if any(THOUSANDS_OR_DECIMALS.search(key) or _DAY_OR_MONTH_FIRST.match(key) for key in keys):
        return False
    words, numbers = zip(*map(_words_and_numbers, values), strict=True)
    return len(set(words)) == 1 and len(set(numbers)) == len(values)
