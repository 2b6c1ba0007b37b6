"""Which epoch a sample belongs to. A DataLoader tells its Dataset nothing of that."""

import inspect
import os
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader, get_worker_info

from edt_augment._support.errors import EdtError

_UNSET = -1


class Epochs:
    """Turns an index into a *step*: `epoch * length + index`, a place in an endless schedule.

    The epoch is the one that was set, or else the number of times that loaders have fetched the index.
    """

    def __init__(self, length: int) -> None:
        self.length = length
        # In shared memory, because persistent workers see no other change.
        self._epoch = torch.tensor(_UNSET).share_memory_()
        self._fetches = torch.zeros(length, dtype=torch.int32).share_memory_()
        self._rank: tuple[int, int] | None = None
        self._latest: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it takes its parent's rank along.
        return vars(self) | {"_rank": self._group_rank(), "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()
        self._fetches.share_memory_()

    def set(self, epoch: int) -> None:
        if epoch < 0:
            raise EdtError(f"Epochs count from 0, so {epoch} is none.")
        self._epoch.fill_(epoch)

    def step(self, index: int, fetch: bool) -> int:
        """The index's next step. A fetch uses it up."""
        index, epoch = range(self.length)[index], int(self._epoch)
        if epoch == _UNSET:
            rank, ranks = self._group_rank() or (
                int(os.environ.get("RANK", 0)),
                int(os.environ.get("WORLD_SIZE", 1)),
            )
            fetches = self._fetches.numpy()
            # Each rank counts its own fetches, so ranks take turns at the epochs' numbers.
            epoch = int(fetches[index]) * ranks + rank
            fetches[index] += fetch
        return epoch * self.length + index

    def single_step(self, index: int, fetch: bool) -> int:
        """As `step`, for callers that may or may not be at work for a loader, such as a ConcatDataset.

        Outside a loader nothing is used up. Inside, a wrapper that reads one index twice, or reads and then
        describes it, gets one sample.
        """
        if self._epoch != _UNSET or not _inside_loader():
            return self.step(index, fetch=False)
        if self._latest is not None and self._latest % self.length == range(self.length)[index]:
            return self._latest
        step = self.step(index, fetch)
        self._latest = step if fetch else None
        return step

    def _group_rank(self) -> tuple[int, int] | None:
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._rank


def _inside_loader() -> bool:
    """Without workers, only the call stack shows it."""
    if get_worker_info() is not None:
        return True
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != DataLoader.__module__:
        frame = frame.f_back
    return frame is not None
