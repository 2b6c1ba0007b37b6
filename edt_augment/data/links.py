"""Which extra images would let every action of a factor be learned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edt_augment.algebra import Factor, row_ids
from edt_augment.algebra.grid import linked_values
from edt_augment.data.table import Table
from edt_augment.errors import EdtError, listing

_MOST_SHOWN = 6


@dataclass(frozen=True)
class Link:
    """A cell whose images would tie one more value of `factor` to the others.

    With `pair_by`, it must pair with the image in row `partner`.
    """

    factor: str
    cell: tuple[int, ...]
    partner: int | None = None


def missing_links(table: Table) -> list[Link]:
    """The fewest extra cells that connect each learned factor, counting those added for earlier factors.

    A cell joins one value to one group of images, so values that fall into k islands need k - 1 cells.
    """
    paired = table.pair_ids is not None
    cells = table.grid.seen if table.pair_ids is None else np.column_stack([table.codes, table.pair_ids])
    rows, links = table.rows, []
    for name in table.learned:
        axis = table.grid.axis(name)
        values = cells[:, axis]
        groups = row_ids(np.delete(cells, axis, axis=1))
        islands = linked_values(values, groups, len(table.factors[axis]))
        mainland = np.bincount(islands).argmax()
        if (islands == mainland).all():
            continue
        # The new images join the group that already shows the most values.
        anchor = int(np.argmax(np.bincount(groups)[groups] * (islands[values] == mainland)))
        added = np.repeat(cells[anchor, None], len(np.unique(islands)) - 1, axis=0)
        added[:, axis] = np.setdiff1d(islands, [mainland])
        partner = int(rows[anchor]) if paired else None
        links += [Link(name, tuple(cell[: len(table.factors)]), partner) for cell in added.tolist()]
        cells = np.concatenate([cells, added])
        rows = np.append(rows, [partner or 0] * len(added))
    return links


def describe_cell(factors: Sequence[Factor], cell: Sequence[int]) -> str:
    return ", ".join(
        f"{factor.name}={factor.values[code]}" for factor, code in zip(factors, cell, strict=True)
    )


def describe_link(table: Table, link: Link) -> str:
    cell = describe_cell(table.factors, link.cell)
    if link.partner is None:
        return cell
    return f"{cell}, with the same {' and '.join(table.pair_by) or 'pair'} as row {link.partner + 1:,}"


def require_linked(table: Table) -> None:
    """Raise if some value of a learned factor is connected to the others by no data."""
    links = missing_links(table)
    if not links:
        return
    name = links[0].factor
    axis = table.grid.axis(name)
    apart = [table.factors[axis].values[link.cell[axis]] for link in links if link.factor == name]
    shared = [*(factor.name for factor in table.factors if factor.name != name), *table.pair_by]
    wanted = "; ".join(f"({describe_link(table, link)})" for link in links[:_MOST_SHOWN])
    rest = f" and {len(links) - _MOST_SHOWN:,} more that edt-audit lists" if len(links) > _MOST_SHOWN else ""
    raise EdtError(
        f"No data connects {listing(apart)} to the other values of {name!r}: that takes images that differ in "
        f"{name!r} and agree in {listing(shared)}. Add images of {wanted}{rest}, "
        "or leave out a column that is not a factor."
    )
