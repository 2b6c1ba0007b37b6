"""Making an image of any reachable cell from a real one."""

from random import Random
from typing import Any

import numpy as np

from edt_augment.algebra import Grid, Value, grouped, row_ids
from edt_augment.applying import Draw
from edt_augment.augmenter import Augmenter
from edt_augment.data import Table
from edt_augment.data.annotations.base import Size
from edt_augment.data.links import reach_by
from edt_augment.filled.schedule import spread
from edt_augment.kernels.placement import Placement

Cell = tuple[int, ...]
_CACHED_CELLS = 10_000
# In pixels. A warp from a value to itself moves things by no more than its rounding.
_UNMOVED = 0.01


class Filler:
    """Chooses the real image for a cell, and the action that takes it there.

    A *source* is an image's place among the table's rows.

    Attributes:
        table: from `table_for`.
        grid: the images in each cell. With tags or objects, an image is in the cell of each that it has.
        reach: the cells that the table's images lead to.
        tag_axis: the axis of the tags, if there are any.
    """

    def __init__(self, augmenter: Augmenter, table: Table) -> None:
        self.augmenter, self.table = augmenter, table
        self.tag_axis = next(map(table.grid.axis, table.tags), None)
        sources, cells = table.tag_cells
        self.grid = Grid(table.factors, cells) if table.tags else table.grid
        islands = {name: augmenter.grid.fitted_components(name) for name in augmenter.learned}
        self.reach = reach_by(self.grid, islands)
        self._islands = [islands.get(factor.name, np.arange(len(factor))) for factor in table.factors]
        self._label_axes = [self.grid.axis(name) for name in table.labels]
        self._axes = {self.grid.axis(name): augmenter.grid.axis(name) for name in augmenter.learned}
        order, self._cell_starts = grouped(row_ids(cells))
        self._by_cell = sources[order]
        self._pools: dict[Cell, tuple[np.ndarray, np.ndarray]] = {}

    def tags_of(self, source: int) -> list[int]:
        [tags], row = self.table.tags.values(), self.table.rows[source]
        return tags.counts.indices[tags.counts.indptr[row] : tags.counts.indptr[row + 1]].tolist()

    def source_for(self, cell: Cell, visit: int, seed: int) -> int:
        """The image to start from. Visits use every suitable image before any twice."""
        seen, starts = self._pool(cell)
        place = spread(visit, int(starts[-1]), f"{seed} {cell}")
        which = np.searchsorted(starts, place, side="right") - 1
        return int(self._by_cell[self._cell_starts[seen[which]] + place - starts[which]])

    def pool_size(self, cell: Cell) -> int:
        return int(self._pool(cell)[1][-1])

    def _pool(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        if cell in self._pools:
            return self._pools[cell]
        if self.tag_axis is None:
            seen = self.reach.nearest(cell)
            # Of those, the ones that already have the label: an imperfect action cannot make it wrong.
            relabelled = (self.grid.seen[seen] != cell)[:, self._label_axes].sum(1)
            seen = seen[relabelled == relabelled.min()]
        else:
            # From every domain, or the tags that come along with this one would still give the domain away.
            axes = zip(self._islands, self.grid.seen.T, cell, strict=True)
            seen = np.flatnonzero(np.all([island[codes] == island[code] for island, codes, code in axes], 0))
        pool = seen, np.append(0, self.grid.counts[seen].cumsum())
        if len(self._pools) < _CACHED_CELLS:
            self._pools[cell] = pool
        return pool

    def changes(self, source: int, cell: Cell) -> bool:
        return any(self.table.codes[source, axis] != cell[axis] for axis in self._axes)

    def action(self, source: int, cell: Cell, random: Random) -> Draw:
        """A domain's action runs even where its value stays, so that its traces do not give the cell away.

        A number that goes to another bin gets any value in it.
        """
        action, codes = Draw({}, {}, {}), self.table.codes[source].tolist()
        for ours, theirs in self._axes.items():
            stays, factor = codes[ours] == cell[ours], self.table.factors[ours]
            if stays and ours in self._label_axes:
                continue
            old, new = codes[ours], cell[ours]
            action.noise[theirs] = random.random()
            if factor.scale:
                old = factor.scale.code(float(self._number(source, ours)))
                new = old if stays else random.choice(factor.scale.ticks(new, new + 1))
            action.source[theirs], action.target[theirs] = old, new
        return action

    def values(self, source: int, cell: Cell, action: Draw) -> dict[str, Value]:
        """The factors of the image that `action` makes: the cell's values, but numbers in place of bins."""
        values = {}
        for axis, (factor, code) in enumerate(zip(self.table.factors, cell, strict=True)):
            if not factor.scale:
                values[factor.name] = factor.values[code]
            elif code == self.table.codes[source, axis]:
                values[factor.name] = self._number(source, axis)
            else:
                values[factor.name] = factor.value(action.target[self._axes[axis]])
        return values

    def _number(self, source: int, axis: int) -> Value:
        """A source's own number or, if only its bin was read from the image, that bin's centre."""
        factor = self.table.factors[axis]
        number = float(self.table.numbers[factor.name][self.table.rows[source]])
        return factor.value(int(self.table.codes[source, axis])) if np.isnan(number) else number

    @property
    def may_move(self) -> bool:
        """Whether `placement` is ever anything but None."""
        arrays = self.augmenter.applier.arrays
        return bool(arrays.warps or arrays.in_torch)

    def placement(self, image: Any, size: Size, action: Draw) -> Placement | None:
        """Where `action` puts the pixels of an image of this size; None if they stay."""
        placement = self.augmenter.applier.placement(image, *action)
        if placement is None or (abs(placement.first() - np.eye(3)) @ [*size[::-1], 1]).max() < _UNMOVED:
            return None
        return placement
