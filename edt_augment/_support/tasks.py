"""Sharing the files that a command writes among the processes of a machine, and among machines."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from torch.utils.data import DataLoader, Dataset

from edt_augment._support.errors import EdtError
from edt_augment._support.processes import Processes
from edt_augment._support.progress import Progress

Result = TypeVar("Result")
IMAGES_PER_TASK = 32


def run_tasks(
    write: Callable[[Sequence[int]], Result],
    tasks: Sequence[Sequence[int]],
    processes: Processes,
    workers: int | None,
    progress: Progress,
) -> Iterator[Result]:
    """`write` of each of this process's share of `tasks`, which are lists of images' numbers.

    Args:
        workers: by default, one for each core.
    """
    share = processes.share(tasks)
    workers = min(_cores() if workers is None else workers, len(share))
    loader = DataLoader(
        _Tasks(write, share), batch_size=None, num_workers=workers if workers > 1 else 0, collate_fn=_as_it_is
    )
    done, total = 0, sum(map(len, share))
    try:
        for task, result in zip(share, loader, strict=True):
            if isinstance(result, Exception):
                raise result
            done += len(task)
            progress("Writing images", done, total)
            yield result
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker (pid"):
            raise
        raise EdtError(
            "A worker was killed, perhaps for lack of memory. Run this again with fewer --workers to go on."
        ) from error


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
