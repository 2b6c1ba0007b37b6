"""Which files a fill writes, and what they are called."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment.applying import Draw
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
        per_cell: the images to generate in each; with tags, the least that it gets.
        bounded: whether `most_images` made either smaller.
        sources: for each generated image, its source's row in the table.
        source_rows: that source's position among the images.
        real_rows: the positions of the real images that are for training.
        copies: whether the real images are written too.
        origins: as `sources`, for each *job*: the generated images, and then the copies.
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
        wanted = per_cell or int(np.median(filler.grid.counts))
        self.per_cell = min(wanted, most_images // len(self.cells)) if self.cells else 0
        self.bounded = wanted * missing > most_images
        # For each generated image: its cell's place in `cells`, its number there, and its source.
        self._places, self._visits, self.sources = np.array(list(self._choose()), np.int64).reshape(-1, 3).T
        self.source_rows = table.rows[self.sources]
        self.real_rows = table.rows
        if source.annotations:
            # A set of annotations is written whole, with any image whose domain is not known.
            unread = np.setdiff1d(table.incomplete.rows, table.unlabelled.rows)
            self.real_rows = np.union1d(table.rows, unread)
        self.suffix = f".{file_format}" if filler.augmenter.channels in (1, 3) else ".tif"
        # Images that are stored inside their manifest need files too.
        self.copies = source.path(0) is None
        self.origins = np.append(self.sources, np.arange(len(table.rows) * self.copies))
        self.folder = f"images-{self._fingerprint()}"

    def __len__(self) -> int:
        return len(self.origins)

    def cell(self, job: int) -> Cell:
        """The cell that a job generates an image of."""
        return self.cells[self._places[job]]

    def action(self, job: int) -> Draw:
        """What a job does to its source; for a copy, nothing."""
        if job >= len(self.sources):
            return Draw({}, {}, {})
        return self.filler.action(int(self.sources[job]), self.cell(job), Random(f"{self.seed} {job}"))

    def _choose(self) -> Iterator[tuple[int, int, int]]:
        """An image with several tags counts towards the cell of each. The rarest tags choose first."""
        filler, axis = self.filler, self.filler.tag_axis
        if axis is None:
            for (place, cell), visit in product(enumerate(self.cells), range(self.per_cell)):
                yield place, visit, filler.source_for(cell, visit, self.seed)
            return
        made: Counter[Cell] = Counter()
        used: set[tuple[int, ...]] = set()
        for place, cell in sorted(enumerate(self.cells), key=lambda entry: filler.pool_size(entry[1])):
            before, after, visit = cell[:axis], cell[axis + 1 :], 0
            while made[cell] < self.per_cell:
                source = filler.source_for(cell, visit, self.seed)
                # An image goes to one domain again only once all the others have.
                if (source, *before, *after) not in used or visit >= filler.pool_size(cell):
                    used.add((source, *before, *after))
                    made.update((*before, tag, *after) for tag in filler.tags_of(source))
                    yield place, visit, source
                visit += 1

    def older_folders(self) -> list[Path]:
        """The image folders that other fills left in the output folder."""
        found = self.out.glob("images-" + "[0-9a-f]" * 12)
        return [
            path for path in found if path.name != self.folder and path.is_dir() and not path.is_symlink()
        ]

    def _missing_cells(self) -> Iterator[Cell]:
        reach, grid = self.filler.reach, self.filler.grid
        cells = (reach[spread(step, reach.size, str(self.seed))] for step in range(reach.size))
        return (cell for cell in cells if not grid.has_seen(cell))

    def _fingerprint(self) -> str:
        table = self.filler.table
        settings = (table.factors, self.cells, self.per_cell, self.suffix, self.seed)
        digest = hashlib.sha256(ascii(settings).encode() + table.codes.tobytes() + table.rows.tobytes())
        digest.update(b"".join(map(np.ndarray.tobytes, [self.sources, *table.numbers.values()])))
        digest.update(checksum({}, self.filler.augmenter.state_dict()).encode())
        rows = table.rows[np.unique(self.origins)].tolist()
        digest.update(b"".join(self.source.map(self._content_hash, rows)))
        return digest.hexdigest()[:12]

    def _content_hash(self, row: int) -> bytes:
        path = self.source.path(row)
        content = self.source.items[row] if path is None else path.read_bytes()
        # Its header is at hand, so an image that is too wide stops the fill before anything is written.
        # One that Pillow cannot open is checked when it is decoded.
        with suppress(OSError), Image.open(io.BytesIO(content)) as image:
            self.require_storable(row, image.size)
        digest = hashlib.sha256(content)
        if self.source.annotations:
            digest.update(self.source.annotations.stored(row))
        return digest.digest()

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
        return f"{self.folder}/{self._cell_folders[self._places[job]]}/{self._visits[job]:05}{self.suffix}"
