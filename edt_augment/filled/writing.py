"""Writing a plan's files, so that a run that is killed can go on where it stopped."""

import io
from collections.abc import Iterator
from functools import lru_cache, partial
from random import Random

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset

from edt_augment._support.atomic import atomic_path
from edt_augment._support.errors import EdtError
from edt_augment._support.formats import UINT8, UINT16, to_depth
from edt_augment._support.processes import Processes
from edt_augment._support.progress import Progress
from edt_augment.filled.filler import Job
from edt_augment.filled.manifest import MANIFEST
from edt_augment.filled.plan import FillPlan

_IMAGES_PER_TASK = 32


def write_images(plan: FillPlan, processes: Processes, workers: int, progress: Progress) -> int:
    """Write those of this process's files that are not there yet, and return how many that was."""
    # Jobs with one source go together, so that it is decoded once. Tasks depend on the plan alone, since a
    # network's rounding depends on its batch.
    jobs = plan.origins.argsort(kind="stable").tolist()
    starts = processes.share(range(0, len(jobs), _IMAGES_PER_TASK))
    tasks = _Tasks(plan, [jobs[start : start + _IMAGES_PER_TASK] for start in starts])
    workers, written = min(workers, len(tasks)), 0
    loader = DataLoader(tasks, batch_size=None, num_workers=workers if workers > 1 else 0)
    for done, result in enumerate(loader, 1):
        if isinstance(result, Exception):
            raise result
        written += result
        progress("Writing images", min(done * _IMAGES_PER_TASK, tasks.images), tasks.images)
    return written


def finish(plan: FillPlan, manifest: bytes) -> None:
    """Write the manifest, and clear away what a killed run left."""
    with atomic_path(plan.out / MANIFEST) as temporary:
        temporary.write_bytes(manifest)
    for leftover in (plan.out / plan.folder).glob("*/.partial-*"):
        leftover.unlink(missing_ok=True)


class _Tasks(Dataset):
    def __init__(self, plan: FillPlan, tasks: list[list[int]]) -> None:
        self.plan, self.tasks, self.images = plan, tasks, sum(map(len, tasks))

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: int) -> int | Exception:
        try:
            return _write(self.plan, self.tasks[index])
        # Raised in a worker, these would reach the user wrapped in a traceback.
        except (EdtError, OSError) as error:
            return error


def _write(plan: FillPlan, jobs: list[int]) -> int:
    paths = [plan.out / plan.file(job) for job in jobs]
    missing = [not path.exists() for path in paths]
    for position, image in plan.filler.generate(_with_images(plan, jobs)) if any(missing) else ():
        if missing[position]:
            with atomic_path(paths[position]) as temporary:
                temporary.write_bytes(_encoded(image, plan.suffix))
    return sum(missing)


def _with_images(plan: FillPlan, jobs: list[int]) -> Iterator[Job]:
    read = lru_cache(1)(partial(plan.filler.read, plan.source))
    for job in jobs:
        source = int(plan.origins[job])
        row = int(plan.filler.table.rows[source])
        plan.require_storable(row, read(row).shape[:2])
        yield Job(read(row), source, plan.cell(job), Random(f"{plan.seed} {job}"))


def _encoded(image: np.ndarray, suffix: str) -> bytes:
    if suffix == ".tif":
        import tifffile

        stream = io.BytesIO()
        tifffile.imwrite(stream, image, photometric="minisblack", planarconfig="contig", compression="zlib")
        return stream.getvalue()
    depth = UINT8 if suffix == ".jpg" or image.dtype == UINT8 else UINT16
    image = to_depth(image, depth)
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image
    return cv2.imencode(suffix, bgr)[1].tobytes()
