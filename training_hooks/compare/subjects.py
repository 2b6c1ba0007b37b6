"""Keeping the patients that a comparison scores out of its training, where the user made the split."""

from dataclasses import replace
from typing import Any

import numpy as np

from edt_augment import EdtError
from edt_augment.data import Table, shared_subjects


def without_shared_subjects(
    columns: Any, training: Table, test_columns: Any, testing: Table
) -> tuple[Table, Table]:
    """A patient on both sides is refused if there are `test_columns`, and otherwise not scored.

    Either way, no incomplete row of a scored patient is trained on.
    """
    exempt = [factor.name for factor in training.factors]
    # Within one table, a pair may have its two images on the two sides.
    exempt += training.pair_by if test_columns is None else ()
    both = columns, columns if test_columns is None else test_columns
    for name, ours, theirs in shared_subjects(*both, exempt):
        trained, tested = ours.codes[training.rows], theirs.codes[testing.rows]
        if (shared := np.isin(tested, trained[trained >= 0])).any():
            finding = (
                f"{shared.sum():,} of the {len(shared):,} test images show a {name!r} that is also trained "
                f"on, such as {theirs.values[tested[shared.argmax()]]!r}."
            )
            if test_columns is not None or shared.all():
                raise EdtError(
                    f"{finding} Keep each on one side. If equal values there mean nothing, drop the column "
                    "(--ignore)."
                )
            testing = replace(
                testing.select(~shared), notes=(*testing.notes, f"{finding} They are not scored.")
            )
        gaps = training.incomplete
        training = without_incomplete(
            training, np.isin(ours.codes[gaps.rows], tested[tested >= 0]), f"show a {name!r} that is scored"
        )
    return training, testing


def without_incomplete(table: Table, dropped: np.ndarray, why: str) -> Table:
    if not dropped.any():
        return table
    note = f"{dropped.sum():,} of the rows that lack a label or a domain {why}, so they are not trained on."
    return replace(table, incomplete=table.incomplete.select(~dropped), notes=(*table.notes, note))
