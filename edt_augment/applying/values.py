"""Between codes and the values that come with a sample: single, or collated into lists, arrays or tensors."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError, listing
from edt_augment._support.recording import is_recording
from edt_augment.algebra import Factor, Grid
from edt_augment.applying.numbers import moved_numbers, number_codes
from edt_augment.model.reader import UNKNOWN


def require_known_names(values: Mapping[str, Any], wanted: Set[str], grid: Grid) -> None:
    """Other keys are welcome, unless one may be a misspelling of a `wanted` key that is missing."""
    for name in () if values.keys() >= wanted else values:
        grid.axis(name)


def is_empty(value: Any) -> bool:
    """Whether one image's value is None, blank or NaN."""
    return not value.strip() if isinstance(value, str) else value is None or bool(value != value)


def in_type_of(value: Any, given: Any) -> Any:
    """`value` in the type that the user gave: a manifest holds as text what a Dataset holds as a number."""
    if type(given) is type(value):
        return value
    if isinstance(given, str):
        return str(value)
    try:
        number = float(value)
    except ValueError:
        return value
    # An integer type would cut a fraction short.
    whole = number.is_integer()
    if isinstance(given, Tensor):
        return torch.full_like(
            given, number, dtype=None if whole or given.is_floating_point() else torch.float64
        )
    if isinstance(given, np.ndarray):
        return np.full_like(given, number, None if whole or given.dtype.kind == "f" else float)
    return number if isinstance(given, int | np.integer) and not whole else type(given)(number)


def _numbers(factor: Factor, like: Tensor) -> Tensor:
    try:
        numbers = [float(value) for value in factor.values]
    except ValueError:
        raise EdtError(
            f"The values of {factor.name!r} are {listing(factor.values)}, so a tensor cannot hold them. "
            "Give a list of values, or pass codes to Sampler.batch."
        ) from None
    dtype = like.dtype if like.is_floating_point() or all(n.is_integer() for n in numbers) else None
    return torch.tensor(numbers, dtype=dtype).to(like.device, non_blocking=True)


def code_column(
    factor: Factor, given: Any, count: int, device: torch.device, read: Callable[[], Tensor] | None = None
) -> Tensor:
    """The (count,) exact codes of `count` values, or of one for all.

    Args:
        read: gives the codes that the images show. Without it, an empty value is `UNKNOWN`.
    """
    if isinstance(given, Tensor):
        if has_gaps := _may_hold_nan(given):
            gaps = given.isnan()
            stand_in = factor.scale.centres[0] if factor.scale else _numbers(factor, given)[0]
            codes = _tensor_codes(factor, given.where(~gaps, stand_in)).masked_fill(gaps.flatten(), UNKNOWN)
        else:
            codes = _tensor_codes(factor, given)
    else:
        listed = _listed(given)
        code_of = {it: UNKNOWN if is_empty(it) else factor.exact_code(it) for it in dict.fromkeys(listed)}
        has_gaps = UNKNOWN in code_of.values()
        codes = torch.from_numpy(np.array([code_of[value] for value in listed], np.int64))
    if len(codes) not in (1, count):
        raise EdtError(f"{len(codes)} values of {factor.name!r} came with {count} images. Give one for each.")
    codes = codes.to(device, non_blocking=codes.is_cpu).expand(count)
    return codes.where(codes != UNKNOWN, read()) if has_gaps and read else codes


def _may_hold_nan(given: Tensor) -> bool:
    """Looking would stall a GPU, or break a compiled graph."""
    return given.is_floating_point() and (
        not given.is_cpu or is_recording() or math.isnan(given.sum().item())
    )


def _tensor_codes(factor: Factor, given: Tensor) -> Tensor:
    if factor.scale:
        return number_codes(factor, given)
    matches = given.reshape(-1, 1) == _numbers(factor, given)
    found = matches.any(1)
    if torch.compiler.is_compiling() or not given.is_cpu:
        torch._assert_async(found.all(), f"Unknown value of {factor.name!r}.")
    elif not found.all():
        factor.code(given.flatten()[~found][0])
    return matches.byte().argmax(1)


def value_column(factor: Factor, codes: Tensor, given: Any, shape: Sequence[int]) -> Any:
    """The values of `codes`, in the form of the `given` ones.

    A given value is kept if it is empty or its code is `UNKNOWN`, and to its last bit if its code stays.
    """
    if isinstance(given, Tensor):
        codes, old = codes.to(given.device), given.flatten()
        kept = codes == UNKNOWN
        if _may_hold_nan(old):
            kept, old = kept | old.isnan(), old.nan_to_num()
        numbers = moved_numbers(factor.scale, codes, old) if factor.scale else _numbers(factor, given)[codes]
        numbers = numbers.where(~kept, given.flatten())
        return numbers.view(given.shape if given.numel() == len(codes) else tuple(shape))
    listed, drawn = _listed(given), codes.tolist()
    examples = [value for value in dict.fromkeys(listed) if not is_empty(value)]
    value_of = {
        code: in_type_of(factor.value(code), it) for it in examples[:1] for code in {*drawn} - {UNKNOWN}
    }
    if factor.scale:
        value_of |= {factor.exact_code(value): value for value in examples}
    column = [it if is_empty(it) else value_of.get(code, it) for code, it in zip(drawn, cycle(listed))]
    if isinstance(given, np.ndarray):
        return np.array(column).reshape(shape)
    if isinstance(given, list | tuple):
        return type(given)(column)
    return column if shape else column[0]


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, np.ndarray):
        return given.ravel().tolist()
    return given if isinstance(given, list | tuple) else [given]
