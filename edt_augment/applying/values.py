"""Between codes and the values that come with a sample: single, or collated into lists, arrays or tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor
from edt_augment.applying.numbers import moved_numbers, number_codes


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


def code_column(factor: Factor, given: Any, count: int, device: torch.device) -> Tensor:
    """The (count,) exact codes of `count` values, or of one for all."""
    if factor.scale and isinstance(given, Tensor):
        codes = number_codes(factor, given)
    elif isinstance(given, Tensor):
        matches = given.reshape(-1, 1) == _numbers(factor, given)
        found = matches.any(1)
        if torch.compiler.is_compiling() or not given.is_cpu:
            torch._assert_async(found.all(), f"Unknown value of {factor.name!r}.")
        elif not found.all():
            factor.code(given.flatten()[~found][0])
        codes = matches.byte().argmax(1)
    else:
        listed = _listed(given)
        code_of = {value: factor.exact_code(value) for value in dict.fromkeys(listed)}
        codes = torch.from_numpy(np.array([code_of[value] for value in listed], np.int64))
    if len(codes) not in (1, count):
        raise EdtError(f"{len(codes)} values of {factor.name!r} came with {count} images. Give one for each.")
    return codes.to(device, non_blocking=codes.is_cpu).expand(count)


def value_column(factor: Factor, codes: Tensor, given: Any, shape: Sequence[int]) -> Any:
    """The values of `codes`, in the form of the `given` ones. A number that stays is kept to its last bit."""
    if factor.scale and isinstance(given, Tensor):
        numbers = moved_numbers(factor.scale, codes.to(given.device), given)
        return numbers.view(given.shape if given.numel() == len(codes) else tuple(shape))
    if isinstance(given, Tensor):
        numbers = _numbers(factor, given)[codes.to(given.device)]
        return numbers.view(given.shape if given.numel() == len(codes) else tuple(shape))
    examples = _listed(given)
    drawn = codes.tolist()
    value_of = {code: in_type_of(factor.value(code), examples[0]) for code in set(drawn)}
    if factor.scale:
        value_of |= {factor.exact_code(value): value for value in examples}
    column = [value_of[code] for code in drawn]
    if isinstance(given, np.ndarray):
        return np.array(column).reshape(shape)
    if isinstance(given, list | tuple):
        return type(given)(column)
    return column if shape else column[0]


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, np.ndarray):
        return given.ravel().tolist()
    return given if isinstance(given, list | tuple) else [given]
