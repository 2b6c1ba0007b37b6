"""Writing a plan's files, so that a run that is killed can go on where it stopped."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from edt_augment._support.atomic import atomic_path
from edt_augment._support.processes import Processes
from edt_augment._support.progress import Progress
from edt_augment._support.tasks import IMAGES_PER_TASK, run_tasks
from edt_augment.applying import Draw
from edt_augment.filled.outputs.manifest import ManifestOutput
from edt_augment.filled.tables import read_image
from edt_augment.filled.writing import encoded


def write_images(
    output: ManifestOutput, processes: Processes, workers: int | None, progress: Progress
) -> int:
    """Write those of this process's files that are not there yet, and return how many that was."""
    # Jobs with one source go together, so that it is decoded once. Tasks depend on the plan alone, since a
    # network's rounding depends on its batch.
    jobs = output.plan.origins.argsort(kind="stable").tolist()
    tasks = [jobs[start : start + IMAGES_PER_TASK] for start in range(0, len(jobs), IMAGES_PER_TASK)]
    return sum(run_tasks(partial(_write, output), tasks, processes, workers, progress))


def _write(output: ManifestOutput, jobs: Sequence[int]) -> int:
    plan, filler = output.plan, output.plan.filler
    companions: dict[int, dict[str, bytes]] = {}
    missing = [not all((plan.out / name).exists() for name in output.files_of(job)) for job in jobs]
    read = lru_cache(1)(partial(read_image, filler.augmenter, plan.source))

    def with_images() -> Iterator[tuple[Any, Draw]]:
        for position, job in enumerate(jobs):
            row = int(filler.table.rows[plan.origins[job]])
            image, action = read(row), plan.action(job)
            plan.require_storable(row, size := image.shape[:2])
            if plan.source.annotations and missing[position]:
                with plan.source.naming(row):
                    companions[position] = output.companions(job, size, filler.placement(image, size, action))
            yield image, action

    for position, image in filler.augmenter.applier.apply_each(with_images()) if any(missing) else ():
        if missing[position]:
            contents = companions.pop(position, {}) | {
                output.file(jobs[position]): encoded(image, plan.suffix)
            }
            for name, content in contents.items():
                with atomic_path(plan.out / name) as temporary:
                    temporary.write_bytes(content)
    return sum(missing)
