"""A table's rows as actions take them: with the numbers of continuous factors, where the grid has bins."""

import numpy as np

from edt_augment.data.table import Table


def exact_cells(table: Table, places: np.ndarray | slice = slice(None)) -> np.ndarray:
    """`table.codes[places]` with exact codes. A row whose bin was guessed is at that bin's centre."""
    cells = table.codes[places].copy()
    for axis, factor in enumerate(table.factors):
        if factor.scale:
            numbers = table.numbers[factor.name][table.rows[places]]
            centres = np.take(factor.scale.centres, cells[:, axis])
            cells[:, axis] = factor.scale.codes(np.where(np.isnan(numbers), centres, numbers))
    return cells
