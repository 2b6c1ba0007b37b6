"""An augmenter's actions and readers as functions of arrays, each prepared on first use."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import chain
from math import prod

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from edt_augment._support.precision import full_precision
from edt_augment.applying.array_reader import ArrayReader
from edt_augment.families import Family
from edt_augment.kernels.base import Kernel, folded
from edt_augment.kernels.sequence import ArraySequence
from edt_augment.model.actions import Actions

CPU = torch.device("cpu")
CACHED_ACTIONS = 4096
# Of the cached actions' parameters, which are large only for 3-D tables.
CACHED_BYTES = 32 << 20
# An action's random outcomes are a few quantiles, so that their tables can be cached.
FEWEST_OUTCOMES, MOST_OUTCOMES = 4, 16

# One factor's action: its axis, the source and target codes, and the noise.
Change = tuple[int, int, int, float | None]


class ArrayCache:
    """
    Attributes:
        reader: from an axis to its reader.
    """

    def __init__(self, actions_on: Callable[[torch.device], Actions], channels: int) -> None:
        self._actions_on, self._channels = actions_on, channels
        self._bytes = 0
        self._sequences = lru_cache(CACHED_ACTIONS)(self._sequence_of)
        # Kernels are cached per factor too, since many factors make more cells than any cache holds.
        self._kernels = lru_cache(CACHED_ACTIONS)(self._kernels_of)
        self.reader = lru_cache(None)(self._reader_of)

    def sequence(self, changes: tuple[Change, ...]) -> ArraySequence:
        """The function that makes these changes, which are in the order of application."""
        # Next to a network's work, keeping saves nothing. And under glibc, each thing that is kept would
        # strand one of its image-sized buffers.
        if self._networks and self.has_network(axis for axis, *_ in changes):
            return self._joined(map(self._kernels_of, changes))
        return self._sequences(changes)

    def has_network(self, axes: Iterable[int]) -> bool:
        return not self._networks.isdisjoint(axes)

    @cached_property
    def _networks(self) -> set[int]:
        return {
            axis for axis in self._actions_on(CPU).axes if any(k.needs_torch for k in self.examples([axis]))
        }

    def examples(self, axes: Iterable[int]) -> list[Kernel]:
        """The kinds of kernel that actions on these factors consist of."""
        return [kernel for axis in axes for kernel in self._kernels((axis, 0, 1, None))]

    def holds_all(self, axes: Iterable[int], random: bool) -> bool:
        """Whether there is room for every action on these factors together."""
        families = map(self._actions_on(CPU).family, axes)
        count = prod(len(each.factor) ** 2 * (outcomes(each) if random else 1) for each in families)
        return count <= CACHED_ACTIONS

    def _sequence_of(self, changes: tuple[Change, ...]) -> ArraySequence:
        sequence = self._joined(map(self._kernels, changes))
        fields = [value for kernel in sequence.kernels for value in vars(kernel).values()]
        self._bytes += sum(value.nbytes for value in fields if isinstance(value, Tensor))
        if self._bytes > CACHED_BYTES:
            self._kernels.cache_clear()
            self._sequences.cache_clear()
            self._bytes = 0
        return sequence

    def _joined(self, kernels: Iterable[list[Kernel]]) -> ArraySequence:
        with full_precision(CPU):
            return ArraySequence(chain.from_iterable(kernels), self._channels)

    def _kernels_of(self, change: Change) -> list[Kernel]:
        axis, source, target, noise = change
        family = self._actions_on(CPU).family(axis)
        drawn = None if noise is None else _column(noise, np.float32)
        with torch.no_grad(), full_precision(CPU):
            return folded(family.kernels(_column(source, np.int64), _column(target, np.int64), drawn))

    def _reader_of(self, axis: int) -> ArrayReader:
        return ArrayReader(self._actions_on(CPU).reader(axis))


def _column(value: float, dtype: type) -> Tensor:
    # Quicker than `torch.tensor`.
    return torch.from_numpy(np.array([value], dtype))


def outcomes(family: Family) -> int:
    """How many levels of noise to draw from: fewer where the cache could not hold the actions otherwise."""
    if not family.varies:
        return 1
    return min(max(CACHED_ACTIONS // len(family.factor) ** 2, FEWEST_OUTCOMES), MOST_OUTCOMES)


def limit_threads() -> None:
    """Workers already run side by side, and torch limits only its own threads there."""
    if get_worker_info() is not None and cv2.getNumThreads() > 1:
        cv2.setNumThreads(0)
