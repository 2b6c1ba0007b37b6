"""What to do after a fit, for this data: where the transform belongs, and whether it is enough."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from edt_augment._support.errors import listing
from edt_augment.data.links import cell_values
from edt_augment.data.table import Table
from edt_augment.families.base import Family, Stage
from edt_augment.fitting.shortcut import LITTLE, MUCH

CELLS_NAMED = 4
PLACES = {
    "first": "Put the transform first in the pipeline, before any resize or crop: it changes fine detail.",
    "before_crop": "Put the transform before crops and flips: it is fitted to the whole frame.",
    "before_jitter": "Put the transform before colour jitter and Normalize. It is cheapest after the crop.",
}


def advise(
    table: Table, families: Iterable[Family], factors: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """The summary's `placement`, `advice`, `collect` and `next`, given its `factors`."""
    place = _place([part for family in families for part in family.parts])
    gaps = {name: _missing_cells(table, name) for name in factors if name not in table.labels}
    left = {name: factors[name]["shortcut_left"] or 0.0 for name, cells in gaps.items() if cells}
    worst = max(left, key=left.__getitem__, default="")
    share = left.get(worst, 0.0)
    has_classes = len(table.labels) == 1 and not table.tags and table.labels[0] not in table.numbers
    advice = "collect" if share > (MUCH if has_classes else LITTLE) else "head" if share > LITTLE else None
    steps = [PLACES[place]] if place else []
    if advice and has_classes:
        steps.append(
            f"{'The transform alone is not enough' if place else 'Nothing can be filled'}: {worst} still "
            "gives the class away. Add edt_augment.CompositionalHead.swap to the model."
        )
    collect = gaps[worst] if advice == "collect" else []
    if collect:
        cells = "; ".join(", ".join(f"{name}={value}" for name, value in cell.items()) for cell in collect)
        steps.append(
            f"Expect a gap to remain until you add real images of the missing cells, first of: {cells}."
        )
        steps[-1] += " Unlabelled ones help too." * has_classes
    if place and not advice:
        advice = "transform"
        applied = [name for name in left if factors[name]["applied"]]
        unsure = [name for name in applied if factors[name]["shortcut_left"] is None]
        if unsure:
            steps.append(
                f"No probe could tell how much of {listing(unsure)} is left. Check with edt-compare."
            )
        elif left:
            steps.append("The transform should be enough. edt-compare shows whether it is.")
    return {"placement": place, "advice": advice, "collect": collect, "next": steps}


def _place(parts: list[Family]) -> str | None:
    if any(part.stage > Stage.CAMERA for part in parts):
        return "first"
    if any(part.stage < Stage.CAMERA or not part.pointwise for part in parts):
        return "before_crop"
    return "before_jitter" if parts else None


def _missing_cells(table: Table, name: str) -> list[dict[str, object]]:
    """A few combinations of a label and this factor that have no image, for the labels with the fewest."""
    grid, axis = table.occurrences, table.grid.axis(name)
    cells = []
    for label in map(grid.axis, table.labels):
        pairs = np.unique(grid.seen[:, [label, axis]], axis=0)
        counts, used = np.bincount(pairs[:, 0]), np.bincount(pairs[:, 1], minlength=len(grid.factors[axis]))
        lacking = (code for code in counts.argsort(kind="stable") if 0 < counts[code] < len(used))
        for code in islice(lacking, CELLS_NAMED):
            free = np.setdiff1d(np.arange(len(used)), pairs[pairs[:, 0] == code, 1])
            value = free[used[free].argmin()]
            used[value] += 1
            cells.append(cell_values([grid.factors[label], grid.factors[axis]], [code, value]))
    return cells[:CELLS_NAMED]
