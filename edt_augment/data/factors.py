"""From a column to a factor: its kind, the order of its values, and each row's code."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing, unknown
from edt_augment.algebra import KINDS, Factor, Kind, Value, name_key
from edt_augment.data.columns import Column
from edt_augment.data.order import as_number, natural_key, order_is_evident

# "ordered", "small<medium<large", "cyclic:north<east<south<west", or the values in order.
KindSpec = str | Sequence[Value]


def make_factor(
    name: str, column: Column, spec: KindSpec | None, learned: bool, known: Factor | None
) -> tuple[Factor, np.ndarray]:
    limit = limits.MAX_LEARNED_VALUES if learned else limits.MAX_VALUES
    fix = f"Group them into fewer; or, for a quantity, write '{name}:continuous' or '{name}:cyclic:PERIOD'."
    limits.require_at_most(limit, len(column), f"Factor {name!r}", "values", fix)
    if learned and len(column) == 1:
        raise EdtError(
            f"Factor {name!r} has one value, {column.values[0]!r}, so there is no change to learn. "
            "Add images with another value, or leave it out."
        )
    if known is not None:
        return coded(known, column)
    kind, order = _kind_and_order(name, "categorical" if spec is None else spec)
    if order is not None:
        return coded(Factor(name, _in_order(name, column.values, order), kind), column)
    values = sorted(column.values, key=natural_key)
    # Two values stand in only one order, up to direction, and so do three on a circle.
    if len(values) > {"ordered": 2, "cyclic": 3}.get(kind, len(values)) and not order_is_evident(values):
        example = ("cyclic:" if kind == "cyclic" else "") + "<".join(map(str, values[:8]))
        raise EdtError(
            f"The order of {name!r} cannot be told from its values, {listing(values)}. "
            f"List them in order in place of {kind!r}, in the form {example!r}."
        )
    return coded(Factor(name, tuple(values), kind), column)


def spelling_notes(columns: Mapping[str, Column]) -> list[str]:
    return [
        f"In {name!r}, {listing(column.respelled)} {'is' if len(column.respelled) == 1 else 'are'} read as "
        f"{listing(column.respelled.values())}."
        for name, column in columns.items()
        if column.respelled
    ]


def gap_notes(factor: Factor, numbers: np.ndarray) -> list[str]:
    """A note on a continuous factor whose numbers leave a third of their range empty."""
    assert factor.scale is not None
    numbers = np.unique(factor.scale.unwrapped(numbers[~np.isnan(numbers)]))
    widths = np.diff(numbers)
    if len(numbers) <= len(factor) or widths.max() < widths.sum() / 3:
        return []
    low, high = (factor.value(factor.exact_code(end)) for end in numbers[widths.argmax() :][:2])
    return [
        f"No image has {factor.name!r} between {low:.6g} and {high:.6g}, so what it does there is a guess. "
        "If a number at either end stands for a missing value, leave its cells empty."
    ]


def lookalikes(factor: Factor) -> list[str]:
    """A note on values that may be one value mistyped, such as `red.` and `red`, or `dark_blue`."""
    first: dict[object, Value] = {}
    for value in () if factor.scale else factor.values:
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
        raise unknown(f"kind for {name!r}:", spec, [*KINDS, "continuous", "cyclic:24", "first<second<third"])
    return "ordered", spec.split("<")


def _in_order(name: str, values: Sequence[Value], order: Sequence[Value]) -> tuple[Value, ...]:
    present = Factor(name, tuple(values))
    ordered = tuple(present.values[present.code(value)] for value in order)
    if missing := [value for value in values if value not in ordered]:
        raise EdtError(f"The order given for {name!r} lacks {listing(missing)}. List every value.")
    return ordered


def coded(factor: Factor, column: Column, extend: bool = False) -> tuple[Factor, np.ndarray]:
    if extend:
        new = sorted((value for value in column.values if value not in factor), key=natural_key)
        factor = Factor(factor.name, (*factor.values, *new), factor.kind) if new else factor
    return factor, column.recoded(list(factor.values), map(factor.code, column.values)).codes
