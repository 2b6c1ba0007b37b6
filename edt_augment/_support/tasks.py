"""Sharing the files that a command writes among the processes of a machine, and among machines."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from edt_augment._support.errors import EdtError
from edt_augment._support.processes import Processes
from edt_augment._support.progress import Progress, silent

Result = TypeVar("Result")
IMAGES_PER_TASK = 32


class Workers:
    """Making one waits for the other processes, so do that once the output is claimed.

    Args:
        count: the workers of this process; by default, one for each core.

    Attributes:
        progress: silent in all processes but the main one.
    """

    def __init__(self, count: int | None, progress: Progress) -> None:
        # The same arithmetic, and so the same files, however many processes share the work.
        torch.set_num_threads(1)
        self._count = _cores() if count is None else count
        self.processes = Processes.join(torch.device("cpu"))
        self.progress = progress if self.processes.is_main else silent

    def run(self, write: Callable[[Sequence[int]], Result], tasks: Sequence[Sequence[int]]) -> list[Result]:
        """`write` of each of `tasks`, which are lists of images' numbers. It returns when all are done."""
        share = self.processes.share(tasks)
        count = min(self._count, len(share))
        loader = DataLoader(
            _Tasks(write, share), batch_size=None, num_workers=count if count > 1 else 0, collate_fn=_as_it_is
        )
        results, done, total = [], 0, sum(map(len, share))
        try:
            for task, result in zip(share, loader, strict=True):
                if isinstance(result, Exception):
                    raise result
                done += len(task)
                self.progress("Writing images", done, total)
                results.append(result)
        except RuntimeError as error:
            if not str(error).startswith("DataLoader worker (pid"):
                raise
            raise EdtError(
                "A worker was killed, perhaps for lack of memory. Run this again with fewer --workers."
            ) from error
        return self.processes.gather(results)


def _cores() -> int:
    """Those of this machine that fall to this process."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return count // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _as_it_is(result: Result) -> Result:
    return result


class _Tasks(Dataset):
    def __init__(self, write: Callable[[Sequence[int]], Any], tasks: Sequence[Sequence[int]]) -> None:
        self.write, self.tasks = write, tasks

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.write(self.tasks[index])
        # Raised in a worker, these would reach the user wrapped in a traceback.
        except (EdtError, OSError, MemoryError) as error:
            return error
