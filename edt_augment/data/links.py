"""Which values the data connects, and which extra images would connect the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, Grid, Reach, linked_values, row_ids
from edt_augment.data.stand_ins import with_unlabelled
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


class Links:
    """
    Attributes:
        islands: for each learned factor, `Grid.components`; with `pair_by`, only a pair's images link values.
        unmatched: for each, the new sites that a fit could compare with no other site.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._cells = table, _cells(table)
        self._new = {name: table.new_values(name) for name in table.learned}
        self.unmatched = dict(self._new)
        if any(map(len, self._new.values())):
            matched = with_unlabelled(table)
            for name, new in self._new.items():
                island, _ = _linked(matched, _cells(matched), name)
                self.unmatched[name] = new[~np.isin(island[new], np.delete(island, new))]
        self.islands = {name: self._islands(self._cells, name)[0] for name in table.learned}

    def missing(self) -> list[Link]:
        """The fewest extra cells that connect each learned factor, counting those added for earlier factors.

        A cell joins one value to one group of images, so values that fall into k islands need k - 1 cells.
        """
        table, cells, rows, links = self._table, self._cells, self._table.rows, []
        for name in [name for name in table.learned if self.islands[name].any()]:
            axis = table.grid.axis(name)
            island, groups, mainland = self._islands(cells, name)
            # The new images join the group that already shows the most values.
            anchor = int(np.argmax(np.bincount(groups)[groups] * (island[cells[:, axis]] == mainland)))
            added = np.repeat(cells[anchor, None], len(np.unique(island)) - 1, axis=0)
            added[:, axis] = np.setdiff1d(island, [mainland])
            partner = None if table.pair_ids is None else int(rows[anchor])
            links += [Link(name, tuple(cell[: len(table.factors)]), partner) for cell in added.tolist()]
            cells, rows = np.concatenate([cells, added]), np.append(rows, [partner or 0] * len(added))
        return links

    def _islands(self, cells: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray, int]:
        """As `_linked`, and the largest island. New sites have no cells, and join it if they are matched."""
        island, groups = _linked(self._table, cells, name)
        is_main = island == np.bincount(np.delete(island, self._new[name])).argmax()
        is_main[np.setdiff1d(self._new[name], self.unmatched[name])] = True
        mainland = int(is_main.argmax())
        return np.where(is_main, mainland, island), groups, mainland


def _cells(table: Table) -> np.ndarray:
    return table.grid.seen if table.pair_ids is None else np.column_stack([table.codes, table.pair_ids])


def _linked(table: Table, cells: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each value's island, and each cell's group: the cells that differ from it in this factor alone."""
    axis = table.grid.axis(name)
    groups = row_ids(np.delete(cells, axis, axis=1))
    return linked_values(cells[:, axis], groups, len(table.factors[axis])), groups


def reach_by(grid: Grid, islands: Mapping[str, np.ndarray]) -> Reach:
    """As `Grid.reach`, with links that are known from elsewhere: from pairs, or from an augmenter's data."""
    return Reach(grid.factors, grid.seen, [islands.get(it.name, np.arange(len(it))) for it in grid.factors])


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
    found = Links(table)
    for name, codes in found.unmatched.items():
        if len(codes):
            raise _unmatched(table, name, codes)
    if not (links := found.missing()):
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


def _unmatched(table: Table, name: str, codes: np.ndarray) -> EdtError:
    values = table.factors[table.grid.axis(name)].values
    shared = [other for other in (*table.learned, *table.pair_by) if other != name]
    fix = f"Give some of them the {listing(shared)} of a labelled image" if shared else "Label some"
    return EdtError(
        f"The {name!r} {listing(values[code] for code in codes)} cannot be learned: its rows lack a value, "
        f"and match no image with another {name!r}. {fix}, or leave them out."
    )
