"""Compiling a loop for each kind of array on first use, and keeping the result on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

# Sums may be reordered, so that they can be vectorised. NaN keeps its meaning, so `clip` can be relied on.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Numba notices a change only in a function's own file, and these files share helpers and constants.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()

Loop = Callable[..., Any]

# For what the loops call. Only an inlined function sees its caller's constants.
helper = numba.njit(**_OPTIONS)
inlined = numba.njit(inline="always", **_OPTIONS)
# Inlined later, by LLVM, which is quicker to compile where there are several calls.
forced = numba.njit(forceinline=True, **_OPTIONS)


def specialised(build: Callable[..., Loop]) -> Loop:
    """Make `build(channels, step, *options)`, which returns a loop, callable as that loop.

    The loop's first arguments are an array and its output, and `step` is the distance between the array's
    pixels. With those as constants, the compiler unrolls the channels and vectorises over the pixels.
    """
    loops: dict[tuple, Loop] = {}

    def call(images: np.ndarray, out: np.ndarray, *arguments: Any, options: tuple = ()) -> Any:
        key = images.dtype, out.dtype, images.shape[3], images.strides[2], options
        loop = loops.get(key)
        if loop is None:
            function = build(images.shape[3], images.strides[2] // images.itemsize, *options)
            loop = loops[key] = _compiled(function, key, (images, out, *arguments))
        return loop(images, out, *arguments)

    return call


def compiled(function: Loop, constants: tuple = ()) -> Loop:
    """For a loop that always gets the same types."""
    loops: list[Loop] = []

    def call(*arguments: Any) -> None:
        if not loops:
            loops.append(_compiled(function, constants, arguments))
        loops[0](*arguments)

    return call


def _compiled(function: Loop, key: tuple, arguments: tuple) -> Loop:
    # One signature and one file each: workers that add to the same cache file can mix up its entries.
    function.__qualname__ += hashlib.sha256(f"{_VERSION}{key}".encode()).hexdigest()[:16]
    signature = tuple(
        kind.copy(layout="A", readonly=True) if isinstance(kind, numba.types.Array) else kind
        for kind in map(numba.typeof, arguments)
    )
    try:
        return numba.njit(signature, cache=True, nogil=True, **_OPTIONS)(function)
    except (RuntimeError, OSError):
        # Neither the package's folder nor the user's cache can be written.
        return numba.njit(signature, nogil=True, **_OPTIONS)(function)


@compiled
def start_numba() -> None:
    """Numba takes a third of a second to start. Once a process has paid that, its forked workers need not."""
