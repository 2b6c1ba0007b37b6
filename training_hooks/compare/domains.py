"""Domains that a model gives in a comparison. That model learns nothing from the images that are scored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from edt_augment import EdtError
from edt_augment.data import ImageSource, Table, as_columns, tied
from edt_augment.toolkit import Discovery
from training_hooks.scores import among

_RESERVED_SHARE = 1 / 3
_NOTE = "A test image's look is read without its class. In your own code, edt.discover gives the looks."


def plan_with_looks(
    discover: Callable[..., Discovery],
    plan: Callable[..., tuple[Table, Table]],
    test: tuple[ImageSource, Any] | None,
    seed: int,
) -> tuple[Table, Table]:
    """The training and the test table, with the looks that `discover` finds as a domain.

    Cells can be held out only once the looks are known. If they have to be, the looks are found again without
    some of the images, and only those are scored.
    """
    for share in (0, _RESERVED_SHARE):
        found = discover(usable=partial(_without_share, share=share, seed=seed))
        found.required_table()
        test_columns = test and test[1]
        if test and found.looks:
            codes = found.looks.read(test[0], np.arange(len(test[0])))
            column = {next(iter(found.added)): [found.looks.names[code] for code in codes]}
            test_columns = {**as_columns(test[1]), **column}
        training, testing = plan(found.columns, test_columns, factors=found.factors)
        if found.looks and not test:
            testing = testing.select(~np.isin(testing.rows, found.learned_from))
        if len(testing.rows):
            notes = (*training.notes, *found.notes, *[_NOTE] * bool(found.looks))
            return replace(training, notes=notes), testing
    raise EdtError("Too few images are left to score. Give images of missing combinations with --test.")


def _without_share(table: Table, share: float, seed: int) -> Table:
    table = table.real()
    subjects = tied(*table.subject_ids)
    reserved = (np.random.default_rng(seed).random(subjects.max() + 1) < share)[subjects]
    return table.select(~reserved).apart_from(table.select(reserved))


def read_again(given: Table, training: Table, testing: Table, read: Callable[[Table], Table]) -> Table:
    """`training`, with the domains that are empty in `given` read with no help from `testing`.

    A first reading is needed to know which images are in the cells that are held out.
    """
    if not np.isin(training.rows, given.incomplete.rows).any() or not np.isin(testing.rows, given.rows).any():
        return training
    kept = np.concatenate([training.rows, training.incomplete.rows])
    rest = given.select(np.isin(given.rows, kept))
    rest = read(replace(rest, incomplete=rest.incomplete.select(np.isin(rest.incomplete.rows, kept))))
    return rest.select(~among(rest.codes, testing.grid.seen))
