"""The large look-up tables that array kernels expand from their parameters, under one memory limit."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from threading import Lock
from typing import TypeVar

import numpy as np
from cachetools import LRUCache, cached

MOST_BYTES = 96 << 20
# Once full, the cache takes one new table in this many.
ADMITTED = 16


class _Tables(LRUCache):
    """Actions are drawn uniformly, so replacing a table gains nothing unless the images' size has changed."""

    refused = 0

    def __setitem__(self, key: tuple, table: np.ndarray) -> None:
        full = self.currsize + table.nbytes > self.maxsize
        self.refused = (self.refused + 1) % ADMITTED if full else 0
        if not self.refused:
            super().__setitem__(key, table)


_TABLES = _Tables(MOST_BYTES, getsizeof=attrgetter("nbytes"))
_LOCK = Lock()

Expansion = TypeVar("Expansion", bound=Callable[..., np.ndarray])


def remembered(expand: Expansion) -> Expansion:
    """Keep a function's arrays while there is room.

    Parameters are passed as bytes, so that the many actions which share a curve also share its table.
    """
    return cached(_TABLES, partial(_key, expand), _LOCK)(expand)  # type: ignore[return-value]


def _key(*arguments: object) -> tuple:
    return arguments


@remembered
def interpolation_weights(knots: int, samples: int, centred: bool = False) -> np.ndarray:
    """The (samples, knots) matrix that interpolates linearly: end to end, or between pixels' centres."""
    places = np.linspace(0, knots - 1, samples)
    if centred:
        places = ((np.arange(samples) + 0.5) * knots / samples - 0.5).clip(0, knots - 1)
    return (1 - np.abs(places[:, None] - np.arange(knots))).clip(0).astype(np.float32)
