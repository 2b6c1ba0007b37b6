"""Which files a fill writes, and what they are called."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment.data.images import ImageSource
from edt_augment.data.paths import safe_name
from edt_augment.filled.filler import Cell, Filler
from edt_augment.filled.schedule import spread
from edt_augment.model.storage import checksum

_LONGEST_CELL_NAME = 80
# What libjpeg and libpng will write.
_LONGEST_SIDE = {".jpg": 65_500, ".png": 1_000_000}


class FillPlan:
    """Every file that a fill writes. It depends on the inputs alone, so any process can write any part.

    The images' folder is named after a hash of the inputs, so a file that exists is a file that is done.

    Attributes:
        cells: the missing cells to fill: all of them, or an even sample if there are over `most_images`.
        per_cell: the images to generate in each.
        bounded: whether `most_images` made either smaller.
        sources: for each generated image, its source's row in the table.
        copies: whether the real images are written too.
        origins: that row for each *job*: the generated images, and then the copies.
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
        # Images that are stored inside their manifest need files too.
        self.copies = source.path(0) is None
        self.origins = np.append(self.sources, np.arange(len(table.rows) * self.copies))
        self.folder = f"images-{self._fingerprint()}"

    def __len__(self) -> int:
        return len(self.origins)

    def cell(self, job: int) -> Cell | None:
        """The cell that a job generates an image of; None for a copy."""
        return self.cells[job // self.per_cell] if job < len(self.sources) else None

    def older_folders(self) -> list[Path]:
        """The image folders that other fills left in the output folder."""
        found = self.out.glob("images-" + "[0-9a-f]" * 12)
        return [
            path for path in found if path.name != self.folder and path.is_dir() and not path.is_symlink()
        ]

    def _missing_cells(self) -> Iterator[Cell]:
        reach, grid = self.filler.reach, self.filler.table.grid
        cells = (reach[spread(step, reach.size, str(self.seed))] for step in range(reach.size))
        return (cell for cell in cells if not grid.has_seen(cell))

    def _fingerprint(self) -> str:
        table = self.filler.table
        settings = (table.factors, self.cells, self.per_cell, self.suffix, self.seed)
        digest = hashlib.sha256(ascii(settings).encode() + table.codes.tobytes() + table.rows.tobytes())
        digest.update(checksum({}, self.filler.augmenter.state_dict()).encode())
        digest.update(
            b"".join(self.source.map(self._content_hash, table.rows[np.unique(self.origins)].tolist()))
        )
        return digest.hexdigest()[:12]

    def _content_hash(self, row: int) -> bytes:
        path = self.source.path(row)
        content = self.source.items[row] if path is None else path.read_bytes()
        # A file that Pillow cannot open is checked later, when it is decoded.
        with suppress(OSError), Image.open(io.BytesIO(content)) as image:
            self.require_storable(row, image.size)
        return hashlib.sha256(content).digest()

    def require_storable(self, row: int, sides: tuple[int, ...]) -> None:
        """Raise if the output's format cannot hold an image of the size of `row`'s."""
        if limit := _LONGEST_SIDE.get(self.suffix):
            subject = f"The image in row {row + 1:,}, to be written as {self.suffix},"
            fix = "Use --format png." if self.suffix == ".jpg" else "Cut it into tiles."
            limits.require_at_most(limit, max(sides), subject, "pixels along one side", fix)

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
