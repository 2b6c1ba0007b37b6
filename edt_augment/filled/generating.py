"""Writing a plan's files, so that a run that is killed can go on where it stopped."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from random import Random

from edt_augment._support.atomic import atomic_path
from edt_augment._support.processes import Processes
from edt_augment._support.progress import Progress
from edt_augment._support.tasks import IMAGES_PER_TASK, run_tasks
from edt_augment.filled.filler import Job
from edt_augment.filled.manifest import MANIFEST
from edt_augment.filled.plan import FillPlan
from edt_augment.filled.writing import encoded


def write_images(plan: FillPlan, processes: Processes, workers: int | None, progress: Progress) -> int:
    """Write those of this process's files that are not there yet, and return how many that was."""
    # Jobs with one source go together, so that it is decoded once. Tasks depend on the plan alone, since a
    # network's rounding depends on its batch.
    jobs = plan.origins.argsort(kind="stable").tolist()
    tasks = [jobs[start : start + IMAGES_PER_TASK] for start in range(0, len(jobs), IMAGES_PER_TASK)]
    return sum(run_tasks(partial(_write, plan), tasks, processes, workers, progress))


def finish(plan: FillPlan, manifest: bytes) -> None:
    """Write the manifest, and clear away what a killed run left."""
    with atomic_path(plan.out / MANIFEST) as temporary:
        temporary.write_bytes(manifest)
    for leftover in (plan.out / plan.folder).glob("*/.partial-*"):
        leftover.unlink(missing_ok=True)


def _write(plan: FillPlan, jobs: Sequence[int]) -> int:
    paths = [plan.out / plan.file(job) for job in jobs]
    missing = [not path.exists() for path in paths]
    for position, image in plan.filler.generate(_with_images(plan, jobs)) if any(missing) else ():
        if missing[position]:
            with atomic_path(paths[position]) as temporary:
                temporary.write_bytes(encoded(image, plan.suffix))
    return sum(missing)


def _with_images(plan: FillPlan, jobs: Sequence[int]) -> Iterator[Job]:
    read = lru_cache(1)(partial(plan.filler.read, plan.source))
    for job in jobs:
        source = int(plan.origins[job])
        row = int(plan.filler.table.rows[source])
        plan.require_storable(row, read(row).shape[:2])
        yield Job(read(row), source, plan.cell(job), Random(f"{plan.seed} {job}"))
