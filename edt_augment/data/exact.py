"""The numbers of a table's continuous factors, where the grid has only their bins."""

import numpy as np

from edt_augment.data.table import Table

# As a share of the range.
WIDE_GAP = 0.3


def exact_cells(table: Table, places: np.ndarray | slice = slice(None)) -> np.ndarray:
    """`table.codes[places]` with exact codes. A row whose bin was guessed is at that bin's centre."""
    cells = table.codes[places].copy()
    for axis, factor in enumerate(table.factors):
        if factor.scale:
            numbers = table.numbers[factor.name][table.rows[places]]
            centres = np.take(factor.scale.centres, cells[:, axis])
            cells[:, axis] = factor.scale.codes(np.where(np.isnan(numbers), centres, numbers))
    return cells


def gap_notes(table: Table) -> list[str]:
    """On each learned continuous factor whose numbers leave much of their range empty."""
    notes = []
    for factor in table.factors:
        if factor.scale and factor.name in table.learned:
            numbers = factor.scale.unwrapped(table.numbers[factor.name][table.rows])
            numbers = np.unique(numbers[~np.isnan(numbers)])
            gaps = np.diff(numbers)
            if len(numbers) > len(factor) and gaps.max() > WIDE_GAP * gaps.sum():
                low, high = (factor.value(factor.exact_code(end)) for end in numbers[gaps.argmax() :][:2])
                notes.append(
                    f"No image has {factor.name!r} between {low:.6g} and {high:.6g}, so what it does there is "
                    "a guess. If a number at either end stands for a missing value, leave its cells empty."
                )
    return notes
