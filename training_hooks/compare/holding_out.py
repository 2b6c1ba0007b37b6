"""Setting rows aside so that the rest still holds every value, linked as before."""

import numpy as np

from edt_augment.algebra import row_ids
from edt_augment.data import Table, hold_out, tied

CELL_SHARE, IMAGE_SHARE = 0.25, 0.2


def hold_out_cells(table: Table, seed: int) -> tuple[Table, Table]:
    """The rest, and the rows of up to a quarter of the cells; these are empty if no cell can be spared.

    The patients, slides or paired things that the held-out rows show are not in the rest. Only pairs may be
    on both sides, if none can be spared.
    """
    rng = np.random.default_rng(seed)
    held = _spare(table, row_ids(table.codes), CELL_SHARE, rng)
    subjects, rest = tied(*table.subject_ids), ~held
    shared = np.where(np.isin(subjects, subjects[held]), subjects, -1)
    rest[~held] = ~_spare(table.select(~held), shared[~held], CELL_SHARE, rng)
    new = held & ~np.isin(subjects, subjects[rest])
    if not new.any():
        units, rest = tied(np.arange(len(held)), *table.units.T), ~held
        new = held & ~np.isin(units, units[rest])
    return table.select(rest), table.select(new)


def hold_out_validation(table: Table, seed: int) -> tuple[Table, Table]:
    """As `hold_out_cells`; but if no cell can be spared, a fifth of the images, pairs or patients."""
    rest, held = hold_out_cells(table, seed)
    if len(held.rows):
        return rest, held
    spared = _spare(table, tied(*table.subject_ids), IMAGE_SHARE, np.random.default_rng(seed))
    return table.select(~spared), table.select(spared)


def _spare(table: Table, units: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    cells = table.codes if table.pair_ids is None else np.column_stack([table.codes, table.pair_ids])
    groups = {axis: row_ids(np.delete(cells, axis, axis=1)) for axis in map(table.grid.axis, table.learned)}
    return hold_out(units, share, rng, codes=table.codes, groups=groups)
