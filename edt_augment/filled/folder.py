"""Writing the missing cells as image files, so that a run that is killed can go on where it stopped."""

import csv
import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from edt_augment import limits
from edt_augment.algebra import value_key
from edt_augment.atomic import atomic_path
from edt_augment.data.images import ImageSource
from edt_augment.data.paths import safe_name
from edt_augment.data.spreadsheets import as_cell
from edt_augment.errors import EdtError
from edt_augment.filled.filler import Cell, Filler
from edt_augment.filled.schedule import spread
from edt_augment.fitting.context import Progress
from edt_augment.formats import UINT8, UINT16, to_depth

MANIFEST = "manifest.csv"
_OWN_COLUMNS = ("image", "generated", "source_image")
_IMAGE_FOLDER = re.compile("images-[0-9a-f]{12}")
_LONGEST_CELL_NAME = 80
_HASHED_BYTES = 2**16
_IMAGES_PER_TASK = 32


class FillPlan:
    """Every file that a fill writes. It depends on the inputs alone, so any process can write any part.

    The images' folder is named after a hash of the inputs, so a file that exists is a file that is done.

    Attributes:
        cells: the missing cells to fill: all of them, or an even sample if there are over `most_images`.
        per_cell: the images to generate in each.
        bounded: whether `most_images` made either smaller.
        sources: for each generated image, its source's row in the table.
    """

    def __init__(
        self,
        filler: Filler,
        source: ImageSource,
        out: Path,
        *,
        per_cell: int | None,
        most_images: int,
        file_format: str,
        seed: int,
    ) -> None:
        self.filler, self.source, self.out, self.seed = filler, source, out, seed
        table, missing = filler.table, filler.reach.unseen
        limits.require_at_most(
            limits.MAX_FILLED_IMAGES, most_images, "--max-images", "images", "Use FilledDataset."
        )
        if clash := [factor.name for factor in table.factors if factor.name in _OWN_COLUMNS]:
            raise EdtError(
                f"The new manifest has a column {clash[0]!r} of its own. Rename that factor, and refit."
            )
        if per_cell and per_cell * missing > most_images:
            raise EdtError(
                f"{per_cell:,} images in each of {missing:,} cells are more than {most_images:,}. "
                "Raise --max-images, or leave out --per-cell."
            )
        self.cells = sorted(islice(self._missing_cells(), min(missing, most_images)))
        wanted = per_cell or int(np.median(table.grid.counts))
        self.per_cell = min(wanted, most_images // len(self.cells)) if self.cells else 0
        self.bounded = wanted * missing > most_images
        self.sources = np.array(
            [filler.source_for(cell, visit, seed) for cell in self.cells for visit in range(self.per_cell)],
            np.int64,
        )
        self.suffix = f".{file_format}" if filler.augmenter.channels in (1, 3) else ".tif"
        self.folder = f"images-{self._fingerprint()}"
        # Images that are stored inside their manifest need files too.
        self._copied = len(table.rows) if source.path(0) is None else 0

    def __len__(self) -> int:
        return len(self.sources) + self._copied

    def _missing_cells(self) -> Iterator[Cell]:
        reach, seen = self.filler.reach, set(map(tuple, self.filler.table.grid.seen.tolist()))
        cells = (reach[spread(step, reach.size, str(self.seed))] for step in range(reach.size))
        return (cell for cell in cells if cell not in seen)

    def _fingerprint(self) -> str:
        table = self.filler.table
        settings = (table.factors, self.cells, self.per_cell, self.suffix, self.seed)
        digest = hashlib.sha256(ascii(settings).encode() + table.codes.tobytes() + table.rows.tobytes())
        for name, tensor in sorted(self.filler.augmenter.state_dict().items()):
            digest.update(name.encode() + tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes())
        for row in table.rows.tolist():
            path = self.source.path(row)
            with io.BytesIO(self.source.items[row]) if path is None else path.open("rb") as stream:
                digest.update(stream.read(_HASHED_BYTES) + str(stream.seek(0, os.SEEK_END)).encode())
        return digest.hexdigest()[:12]

    @cached_property
    def _cell_folders(self) -> list[str]:
        names = [[safe_name(value) for value in factor.values] for factor in self.filler.table.factors]
        titles = ("_".join(names[axis][code] for axis, code in enumerate(cell)) for cell in self.cells)
        width = len(str(len(self.cells)))
        return [f"{number:0{width}}_{title[:_LONGEST_CELL_NAME]}" for number, title in enumerate(titles)]

    def file(self, job: int) -> str:
        """A job's file, relative to the output folder."""
        if job >= len(self.sources):
            return f"{self.folder}/real/{job - len(self.sources):07}{self.suffix}"
        cell, visit = divmod(job, self.per_cell)
        return f"{self.folder}/{self._cell_folders[cell]}/{visit:05}{self.suffix}"

    def write_image(self, job: int) -> None:
        generated = job < len(self.sources)
        source = int(self.sources[job]) if generated else job - len(self.sources)
        image = self.filler.read(self.source, int(self.filler.table.rows[source]))
        if generated:
            cell = self.cells[job // self.per_cell]
            image = self.filler.generate(image, source, cell, Random(f"{self.seed} {job}"))
        with atomic_path(self.out / self.file(job)) as temporary:
            temporary.write_bytes(_encoded(image, self.suffix))

    def manifest(self, marks: Iterable[object] | None = None) -> bytes:
        """The given rows and then the generated ones, as CSV.

        Args:
            marks: the input's `generated` column, if an earlier fill wrote it.
        """
        table = self.filler.table
        values = [[as_cell(value) for value in factor.values] for factor in table.factors]

        def row(file: str, cell: Cell, generated: bool, source: str = "") -> list[str]:
            named = (values[axis][code] for axis, code in enumerate(cell))
            return [file, *named, "true" if generated else "false", source]

        earlier = {at for at, mark in enumerate(() if marks is None else marks) if value_key(mark) == "true"}
        real = self._real_files()
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(
            [_OWN_COLUMNS[0], *(as_cell(factor.name) for factor in table.factors), *_OWN_COLUMNS[1:]]
        )
        writer.writerows(map(row, real, table.codes.tolist(), (at in earlier for at in table.rows.tolist())))
        writer.writerows(
            row(self.file(job), self.cells[job // self.per_cell], True, real[source])
            for job, source in enumerate(self.sources.tolist())
        )
        return text.getvalue().encode(errors="surrogateescape")

    def _real_files(self) -> list[str]:
        if self._copied:
            return [self.file(job) for job in range(len(self.sources), len(self))]
        out = self.out.resolve()

        @cache
        def relative(folder: str) -> str:
            real = Path(folder).resolve()
            start = Path(os.path.relpath(real, out) if real.anchor == out.anchor else real).as_posix()
            # With "./" in front, a name such as "=1.png" is no formula.
            return start if start.startswith((".", real.anchor)) else f"./{start}"

        paths = (os.path.split(self.source.items[row]) for row in self.filler.table.rows.tolist())
        return [f"{relative(folder)}/{name}" for folder, name in paths]


def write_images(plan: FillPlan, jobs: Sequence[int], workers: int, progress: Progress) -> int:
    """Write those of `jobs` that are not there yet, and return how many that was."""
    pending = [job for job in jobs if not (plan.out / plan.file(job)).exists()]
    tasks = _Tasks(
        plan, [pending[i : i + _IMAGES_PER_TASK] for i in range(0, len(pending), _IMAGES_PER_TASK)]
    )
    done = len(jobs) - len(pending)
    workers = min(workers, len(tasks))
    for result in DataLoader(tasks, batch_size=None, num_workers=workers if workers > 1 else 0):
        if isinstance(result, Exception):
            raise result
        done += result
        progress("Writing images", done, len(jobs))
    return len(pending)


def finish(plan: FillPlan, manifest: bytes, remove_older: bool) -> None:
    """Write the manifest, and clear away what a killed run or, if asked, an older fill left."""
    with atomic_path(plan.out / MANIFEST) as temporary:
        temporary.write_bytes(manifest)
    for partial in (plan.out / plan.folder).glob("*/.partial-*"):
        partial.unlink(missing_ok=True)
    for folder in plan.out.iterdir() if remove_older else ():
        if _IMAGE_FOLDER.fullmatch(folder.name) and folder.name.encode() not in manifest:
            shutil.rmtree(folder)


class _Tasks(Dataset):
    def __init__(self, plan: FillPlan, tasks: list[list[int]]) -> None:
        self.plan, self.tasks = plan, tasks

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: int) -> int | Exception:
        try:
            for job in self.tasks[index]:
                self.plan.write_image(job)
        # Raised in a worker, these would reach the user wrapped in a traceback.
        except (EdtError, OSError) as error:
            return error
        return len(self.tasks[index])


def _encoded(image: np.ndarray, suffix: str) -> bytes:
    if suffix == ".tif":
        import tifffile

        stream = io.BytesIO()
        tifffile.imwrite(stream, image, photometric="minisblack", planarconfig="contig", compression="zlib")
        return stream.getvalue()
    depth = UINT8 if suffix == ".jpg" or image.dtype == UINT8 else UINT16
    image = to_depth(image, depth)
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image)[
        1
    ].tobytes()
