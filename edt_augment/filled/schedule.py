"""Orders in which to visit cells. None needs a list of the cells, unless they are weighted."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from random import Random
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor, Grid, Reach
from edt_augment.data.links import cell_values

Weights = Mapping[Any, Any] | Callable[[dict[str, Any]], float]
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread(step: int, size: int, salt: str) -> int:
    """A number below `size`. Any `size` consecutive steps give each once, and fewer are spread evenly."""
    stride, start = _walk(size, salt)
    return (start + step * stride) % size


@lru_cache(maxsize=4096)
def _walk(size: int, salt: str) -> tuple[int, int]:
    random = Random(salt)
    # A float fixes only the top digits of a stride through a huge grid, so the others are drawn.
    stride = max(int(size * _GOLDEN_RATIO) - random.randrange((size >> 40) + 1), 1)
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride, random.randrange(size)


class EvenSchedule:
    """Visits each of `size` cells once before it visits any again."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._salt = size, str(seed)

    def __getitem__(self, step: int) -> tuple[int, int]:
        """A cell's number, and how often it was visited before."""
        return spread(step, self._size, self._salt), step // self._size


class WeightedSchedule:
    """In every `length` steps, visits each cell as often as its weight asks, to within one."""

    def __init__(self, weights: np.ndarray, length: int, seed: int) -> None:
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise EdtError("Weights must be finite and not negative, and some cell's must be above zero.")
        self._length, self._seed = length, seed
        self._ends = weights.cumsum() / weights.cumsum()[-1] * length

    def __getitem__(self, step: int) -> tuple[int, int]:
        salt = f"{self._seed} {step // self._length}"
        # The offset changes with each round, so that a cell owed less than one visit gets its turn.
        place = spread(step, self._length, salt) + Random(f"{salt} offset").random() * (1 - 1e-6)
        cell = int(np.searchsorted(self._ends, place, side="right"))
        start = self._ends[cell - 1] if cell else 0
        return cell, step // self._length * math.ceil(self._ends[cell] - start) + int(place - start)


def cell_weights(weights: Weights, grid: Grid, reach: Reach) -> np.ndarray:
    """The weight of each of `reach`'s cells, from any form that `FilledDataset` takes."""
    limits.require_at_most(
        limits.MAX_WEIGHTED_CELLS, reach.size, "The grid", "cells to weight", "Drop weights."
    )
    cells = reach.cells()
    if callable(weights):
        return np.array([weights(cell_values(grid.factors, cell)) for cell in cells.tolist()], float)
    if isinstance(weights, Mapping):
        return _listed_weights(weights, grid, cells)
    raise TypeError(f"weights must be a dict or a function of a cell, got {type(weights).__name__}.")


def _listed_weights(weights: Mapping[Any, Any], grid: Grid, cells: np.ndarray) -> np.ndarray:
    result = np.ones(len(cells))
    by_cell: dict[tuple[int, ...], float] = {}
    for key, given in weights.items():
        if isinstance(key, str) and isinstance(given, Mapping):
            axis = grid.axis(key)
            by_code = np.ones(len(grid.factors[axis]))
            for value, weight in given.items():
                by_code[grid.factors[axis].code(value)] *= weight
            result *= by_code[cells[:, axis]]
        elif isinstance(key, tuple) and len(key) == len(grid.factors):
            by_cell[tuple(map(Factor.code, grid.factors, key))] = given
        else:
            names = ", ".join(factor.name for factor in grid.factors)
            raise EdtError(
                f"weights has the entry {key!r}: {given!r}. "
                f"Give {{factor: {{value: weight}}}} or {{({names}): weight}}."
            )
    if by_cell:
        result *= [by_cell.get(cell, 1) for cell in zip(*cells.T.tolist(), strict=True)]
    return result
