"""Writing a plan's files, so that a run that is killed can go on where it stopped."""

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np

from edt_augment._support.atomic import atomic_path
from edt_augment._support.formats import UINT8, UINT16, to_depth
from edt_augment._support.tasks import IMAGES_PER_TASK, Workers
from edt_augment.applying import Draw
from edt_augment.data.png import write_png
from edt_augment.filled.outputs.manifest import ManifestOutput
from edt_augment.filled.tables import read_image


def write_images(output: ManifestOutput, workers: Workers) -> int:
    """Write the files that are not there yet, and return how many that was."""
    # Jobs with one source go together, so that it is decoded once. Tasks depend on the plan alone, since a
    # network's rounding depends on its batch.
    jobs = output.plan.origins.argsort(kind="stable").tolist()
    tasks = [jobs[start : start + IMAGES_PER_TASK] for start in range(0, len(jobs), IMAGES_PER_TASK)]
    return sum(workers.run(partial(_write, output), tasks))


def _write(output: ManifestOutput, jobs: Sequence[int]) -> int:
    plan, filler = output.plan, output.plan.filler
    companions: dict[int, dict[str, bytes]] = {}
    missing = [not all((plan.out / name).exists() for name in output.files_of(job)) for job in jobs]
    if not any(missing):
        return 0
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

    for position, image in filler.augmenter.applier.apply_each(with_images()):
        if missing[position]:
            contents = companions.pop(position, {})
            contents[output.file(jobs[position])] = _encoded(image, plan.suffix)
            for name, content in contents.items():
                with atomic_path(plan.out / name) as temporary:
                    temporary.write_bytes(content)
    return sum(missing)


def _encoded(image: np.ndarray, suffix: str) -> bytes:
    """An (H, W, C) array as ".png", ".jpg" or ".tif", at the nearest depth that the format has."""
    stream = io.BytesIO()
    if suffix == ".tif":
        import tifffile

        tifffile.imwrite(stream, image, photometric="minisblack", planarconfig="contig", compression="zlib")
    elif suffix == ".png":
        write_png(stream, image if image.dtype == UINT8 else to_depth(image, UINT16))
    else:
        image = to_depth(image, UINT8)
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image
        return cv2.imencode(suffix, bgr)[1].tobytes()
    return stream.getvalue()
