"""Tensors of a continuous factor's numbers. On a CPU, NumPy converts them far faster than torch."""

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.recording import is_recording
from edt_augment.algebra import Factor, Scale
from edt_augment.algebra.scale import TICK_BITS


def number_codes(factor: Factor, given: Tensor) -> Tensor:
    """`Factor.exact_code` for each number, on their device."""
    assert factor.scale is not None
    if not given.is_cpu or is_recording():
        torch._assert_async(given.isfinite().all(), f"{factor.name!r} takes finite numbers.")
        return _codes(factor.scale, given.detach().flatten())
    numbers = _as_array(given)
    # These raise or warn, if any number calls for it.
    for extreme in (numbers.min(), numbers.max()) if len(numbers) else ():
        factor.exact_code(float(extreme))
    return torch.from_numpy(factor.scale.codes(numbers))


def moved_numbers(scale: Scale, codes: Tensor, given: Tensor) -> Tensor:
    """The numbers of (B,) `codes`. A `given` number whose code stays is kept to its last bit."""
    dtype = given.dtype if given.is_floating_point() else torch.get_default_dtype()
    if not given.is_cpu or is_recording():
        old = given.detach().flatten()
        return old.to(dtype).where(codes == _codes(scale, old), _numbers(scale, codes).to(dtype))
    numbers, new = _as_array(given), codes.numpy()
    return torch.from_numpy(np.where(new == scale.codes(numbers), numbers, scale.numbers(new))).to(dtype)


def _as_array(numbers: Tensor) -> np.ndarray:
    return numbers.double().numpy(force=True).ravel()


def _precise(numbers: Tensor) -> Tensor:
    return numbers.float() if numbers.is_mps else numbers.double()


def _like(numbers: tuple[float, ...], other: Tensor) -> Tensor:
    return torch.tensor(numbers, dtype=other.dtype).to(other.device, non_blocking=True)


def _codes(scale: Scale, numbers: Tensor) -> Tensor:
    numbers = scale.unwrapped(_precise(numbers)).clamp(scale.posts[0], scale.posts[-1])
    posts = _like(scale.posts, numbers)
    part = (numbers[:, None] >= posts[1:-1]).sum(1)
    places = part + (numbers - posts[part]) / posts.diff()[part]
    return len(scale) + (places * (1 << TICK_BITS)).long()


def _numbers(scale: Scale, codes: Tensor) -> Tensor:
    count, places = len(scale), _precise(codes - len(scale)) / (1 << TICK_BITS)
    posts, part = _like(scale.posts, places), places.long().clamp(0, count + 1)
    numbers = posts[part].lerp(posts[part + 1], places - part)
    numbers = torch.where(codes < count, _like(scale.centres, places)[codes.clamp(0, count - 1)], numbers)
    if scale.period is None:
        return numbers.round(decimals=scale.digits)
    return (numbers % scale.period).round(decimals=scale.digits) % scale.period
