"""Setting rows aside so that the rest still holds every value, linked as before."""

import numpy as np

from edt_augment.algebra import linked_values, row_ids
from edt_augment.data import Table

CELL_SHARE, IMAGE_SHARE = 0.25, 0.2
# Bounds the search on a large grid with little to spare. Whatever was found by then is valid.
MOST_CHECKS = 400


def hold_out_cells(table: Table, seed: int) -> tuple[Table, Table]:
    """The rest, and the rows of up to a quarter of the cells; these are empty if no cell can be spared.

    With exact pairs, the things pictured in the held-out rows leave the rest too, where they can be spared.
    """
    rng = np.random.default_rng(seed)
    held = _spare(table, row_ids(table.codes), CELL_SHARE, rng)
    rest, test = table.select(~held), table.select(held)
    if rest.pair_ids is None or test.pair_ids is None:
        return rest, test
    shared = np.isin(rest.pair_ids, test.pair_ids)
    apart = rest.select(~_spare(rest, np.where(shared, rest.pair_ids, -1), CELL_SHARE, rng))
    new = ~np.isin(test.pair_ids, apart.pair_ids)  # type: ignore[arg-type]
    return (apart, test.select(new)) if new.any() else (rest, test)


def hold_out_validation(table: Table, seed: int) -> tuple[Table, Table]:
    """As `hold_out_cells`; but if no cell can be spared, a fifth of the images, or of the pairs."""
    rest, held = hold_out_cells(table, seed)
    if len(held.rows):
        return rest, held
    units = np.arange(len(table.rows)) if table.pair_ids is None else table.pair_ids
    spared = _spare(table, units, IMAGE_SHARE, np.random.default_rng(seed))
    return table.select(~spared), table.select(spared)


def _spare(table: Table, units: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of the rows of up to `share` of the units. Rows of a negative unit always stay."""
    cells = table.codes if table.pair_ids is None else np.column_stack([table.codes, table.pair_ids])
    nodes = row_ids(cells)
    cells = cells[np.unique(nodes, return_index=True)[1]]
    groups = {axis: row_ids(np.delete(cells, axis, axis=1)) for axis in map(table.grid.axis, table.learned)}

    def structure(spared: np.ndarray) -> list[bytes]:
        kept = np.bincount(nodes[~spared], minlength=len(cells)) > 0
        links = [linked_values(cells[kept, a], g[kept], len(table.factors[a])) for a, g in groups.items()]
        present = [np.unique(cells[kept, axis]) for axis in range(len(table.factors))]
        return [part.tobytes() for part in links + present]

    spared = np.zeros(len(units), bool)
    whole = structure(spared)
    waiting = rng.permutation(np.unique(units[units >= 0]))
    wanted = stride = max(1, round(share * len(waiting)))
    for _ in range(MOST_CHECKS):
        chunk = waiting[: min(stride, wanted)]
        if not len(chunk):
            break
        trial = spared | np.isin(units, chunk)
        if structure(trial) == whole:
            spared, wanted, stride = trial, wanted - len(chunk), 2 * len(chunk)
        elif len(chunk) > 1:
            stride = len(chunk) // 2
            continue
        waiting = waiting[len(chunk) :]
    return spared
