"""Making an image of any reachable cell from a real one."""

from collections.abc import Iterable, Iterator
from random import Random
from typing import Any, NamedTuple

import numpy as np

from edt_augment._support.errors import EdtError, unknown
from edt_augment.algebra import grouped, name_key, row_ids
from edt_augment.applying import Draw
from edt_augment.augmenter import Augmenter
from edt_augment.data import ImageSource, SplitSpec, Table, code_table
from edt_augment.data.columns import as_columns
from edt_augment.data.links import LinkedGrid
from edt_augment.filled.schedule import spread

Cell = tuple[int, ...]
_CACHED_CELLS = 10_000


class Job(NamedTuple):
    """To move `image`, which is that of the table's row `source`, to `cell`; or with None, to copy it."""

    image: Any
    source: int
    cell: Cell | None
    random: Random


def table_for(augmenter: Augmenter, columns: Any, split: SplitSpec) -> Table:
    """A table's training rows, coded as `augmenter` codes them. It need not be the table that was fitted on.

    The result has the augmenter's labels and learned factors, and those of its others that `columns` has.
    """
    if not augmenter.learned:
        raise EdtError("This augmenter can change no factor, so it fills nothing. Its report says why.")
    columns = as_columns(columns)
    needed = {*augmenter.learned, *augmenter.labels}
    present = set(map(name_key, columns))
    factors = [f for f in augmenter.factors if f.name in needed or name_key(f.name) in present]
    table = code_table(
        columns, factors, labels=augmenter.labels, extend=True, training_only=True, split=split
    )
    for known, found in zip(factors, table.factors, strict=True):
        if known.name in augmenter.learned and len(found) > len(known):
            raise unknown(f"value of {known.name!r}:", found.values[len(known)], known.values)
    return table


class Filler:
    """Chooses the real image for a cell, and moves it there.

    Attributes:
        table: from `table_for`.
        reach: the cells that the table's images lead to.
    """

    def __init__(self, augmenter: Augmenter, table: Table) -> None:
        self.augmenter, self.table = augmenter, table
        islands = {name: augmenter.grid.components(name) for name in augmenter.learned}
        self.reach = LinkedGrid(table.grid, islands).reach(augmenter.learned)
        self._label_axes = [table.grid.axis(name) for name in table.labels]
        self._axes = {table.grid.axis(name): augmenter.grid.axis(name) for name in augmenter.learned}
        self._by_cell, self._cell_starts = grouped(row_ids(table.codes))
        self._pools: dict[Cell, tuple[np.ndarray, np.ndarray]] = {}

    def source_for(self, cell: Cell, visit: int, seed: int) -> int:
        """The table's row to start from. Visits use every image of the nearest cells before any twice."""
        seen, starts = self._pool(cell)
        place = spread(visit, int(starts[-1]), f"{seed} {cell}")
        which = np.searchsorted(starts, place, side="right") - 1
        return int(self._by_cell[self._cell_starts[seen[which]] + place - starts[which]])

    def _pool(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        if cell in self._pools:
            return self._pools[cell]
        grid, seen = self.table.grid, self.reach.nearest(cell)
        # Of equally near cells, those that already have the label: an imperfect action cannot make it wrong.
        relabelled = (grid.seen[seen] != cell)[:, self._label_axes].sum(1)
        seen = seen[relabelled == relabelled.min()]
        pool = seen, np.append(0, grid.counts[seen].cumsum())
        if len(self._pools) < _CACHED_CELLS:
            self._pools[cell] = pool
        return pool

    def read(self, images: ImageSource, row: int) -> np.ndarray:
        """An image with the augmenter's channels. Grey may become RGB, but no colour is thrown away."""
        if images.channels > self.augmenter.channels:
            raise EdtError(
                f"The images have {images.channels} channels, and the augmenter was fitted on images with "
                f"{self.augmenter.channels}. Fit one on images like these."
            )
        return images.read(row, channels=self.augmenter.channels)

    def generate(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Any]]:
        """Each job's position and new image, in the order in which they are done."""
        return self.augmenter.applier.apply_each((job.image, self._action(job)) for job in jobs)

    def _action(self, job: Job) -> Draw:
        """A domain's action runs even where its value stays, so that its traces do not give the cell away."""
        action, codes = Draw({}, {}, {}), self.table.codes[job.source].tolist()
        for ours, theirs in self._axes.items():
            if job.cell and (ours not in self._label_axes or codes[ours] != job.cell[ours]):
                action.target[theirs], action.source[theirs] = job.cell[ours], codes[ours]
                action.noise[theirs] = job.random.random()
        return action
