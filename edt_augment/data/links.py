"""Which values the data connects, and which extra images would connect the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, Grid, adopted, linked_values, row_ids
from edt_augment.data.table import Table

_MOST_SHOWN = 6


@dataclass(frozen=True)
class Link:
    """A cell whose images would tie one more value of `factor` to the others.

    With `pair_by`, it must pair with the image in row `partner`.
    """

    factor: str
    cell: tuple[int, ...]
    partner: int | None = None


class LinkedGrid(Grid):
    """A grid whose links are known from elsewhere: from exact pairs, or from the data an augmenter saw."""

    def __init__(self, grid: Grid, islands: Mapping[str, np.ndarray]) -> None:
        vars(self).update(vars(grid))
        self._islands = islands

    def components(self, name: str) -> np.ndarray:
        return self._islands[name]


def find_islands(table: Table) -> dict[str, np.ndarray]:
    """For each learned factor, `Grid.components`; with `pair_by`, only images of one pair link values."""
    cells = _cells(table)
    return {name: _islands(table, cells, table.grid.axis(name))[0] for name in table.learned}


def missing_links(table: Table, islands: Mapping[str, np.ndarray]) -> list[Link]:
    """The fewest extra cells that connect each learned factor, counting those added for earlier factors.

    A cell joins one value to one group of images, so values that fall into k islands need k - 1 cells.
    """
    cells, rows, links = _cells(table), table.rows, []
    for name in [name for name in table.learned if islands[name].any()]:
        axis = table.grid.axis(name)
        island, groups = _islands(table, cells, axis)
        mainland = np.bincount(island).argmax()
        # The new images join the group that already shows the most values.
        anchor = int(np.argmax(np.bincount(groups)[groups] * (island[cells[:, axis]] == mainland)))
        added = np.repeat(cells[anchor, None], len(np.unique(island)) - 1, axis=0)
        added[:, axis] = np.setdiff1d(island, [mainland])
        partner = None if table.pair_ids is None else int(rows[anchor])
        links += [Link(name, tuple(cell[: len(table.factors)]), partner) for cell in added.tolist()]
        cells, rows = np.concatenate([cells, added]), np.append(rows, [partner or 0] * len(added))
    return links


def _cells(table: Table) -> np.ndarray:
    return table.grid.seen if table.pair_ids is None else np.column_stack([table.codes, table.pair_ids])


def _islands(table: Table, cells: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    groups = row_ids(np.delete(cells, axis, axis=1))
    island = linked_values(cells[:, axis], groups, len(table.factors[axis]))
    if len(new := table.new_values(table.factors[axis].name)):
        # A new site has no cell to link it. It is fitted from its unlabelled images.
        island = adopted(island, new)
    return island, groups


def cell_values(factors: Sequence[Factor], cell: Sequence[int]) -> dict[str, object]:
    return {factor.name: factor.values[code] for factor, code in zip(factors, cell, strict=True)}


def describe_cell(factors: Sequence[Factor], cell: Sequence[int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in cell_values(factors, cell).items())


def describe_link(table: Table, link: Link) -> str:
    cell = describe_cell(table.factors, link.cell)
    if link.partner is None:
        return cell
    return f"{cell}, with the same {' and '.join(table.pair_by) or 'pair'} as row {link.partner + 1:,}"


def require_linked(table: Table) -> None:
    """Raise if some value of a learned factor is connected to the others by no data."""
    links = missing_links(table, find_islands(table))
    if not links:
        return
    name = links[0].factor
    axis = table.grid.axis(name)
    apart = [table.factors[axis].values[link.cell[axis]] for link in links if link.factor == name]
    shared = dict.fromkeys(
        [*(factor.name for factor in table.factors if factor.name != name), *table.pair_by]
    )
    wanted = "; ".join(f"({describe_link(table, link)})" for link in links[:_MOST_SHOWN])
    rest = f" and {len(links) - _MOST_SHOWN:,} more that edt-audit lists" if len(links) > _MOST_SHOWN else ""
    raise EdtError(
        f"No data connects {listing(apart)} to the other values of {name!r}: that takes images that "
        f"differ in {name!r} and agree in {listing(shared)}. Add images of {wanted}{rest}, "
        "or drop a column that is not a factor (--ignore)."
    )
