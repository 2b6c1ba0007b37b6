"""Setting rows aside so that the rest still holds every value, linked as before."""

from dataclasses import replace

import numpy as np

from edt_augment.algebra import row_ids
from edt_augment.data import EMPTY, Table, hold_out, tied
from training_hooks.scores import among

CELL_SHARE, IMAGE_SHARE = 0.25, 0.2
_MOST_TAG_CELLS = 50
# Images whose domain was read make a cell seen only if they are this share of a typical cell's images.
_LEAST_READ_SHARE = 0.1


def seen_cells(training: Table) -> np.ndarray:
    """(M, F) the cells in which training has images with real labels."""
    if not training.model_labelled:
        return training.occurrences.seen
    places, cells = training.tag_cells
    guessed = training.model_labelled.get(training.labels[0], np.zeros(training.length, bool))
    real = ~guessed[training.rows][places]
    places, cells, ids = places[real], cells[real], row_ids(cells[real])
    # A few images whose domain was misread do not make a cell seen.
    sizes = np.bincount(ids)[ids]
    sure = ~training.is_model_labelled[places] | (sizes >= _LEAST_READ_SHARE * np.median([*sizes, 1]))
    return cells[sure][np.unique(ids[sure], return_index=True)[1]]


def hold_out_cells(table: Table, seed: int) -> tuple[Table, Table]:
    """The rest, and the rows of up to a quarter of the cells; these are empty if no cell can be spared.

    The patients, slides or paired things that the held-out rows show are not in the rest. Only pairs may be
    on both sides, if none can be spared.
    """
    rng = np.random.default_rng(seed)
    cells, solid = row_ids(table.codes), among(table.codes, seen_cells(table))
    cells[~np.isin(cells, cells[table.is_scorable])] = -1
    held = np.zeros_like(solid)
    held[solid] = _spare(table.select(solid), cells[solid], CELL_SHARE, rng)
    if table.tags:
        held = _with_every_image_of_their_tags(table, held, rng)
    subjects, rest = tied(*table.subject_ids), ~held
    shared = np.where(np.isin(subjects, subjects[held]), subjects, -1)
    rest[~held] = ~_spare(table.select(~held), shared[~held], CELL_SHARE, rng)
    new = held & ~np.isin(subjects, subjects[rest])
    if not new.any():
        units, rest = tied(np.arange(len(held)), *table.units.T), ~held
        new = held & ~np.isin(units, units[rest])
    rest_part, held_part = _parts(table, rest, new)
    # A labelled image of an unknown domain may be of a held-out cell.
    axis, gaps = table.grid.axis(table.labels[0]), rest_part.incomplete
    suspect = np.isin(gaps.codes[:, axis], table.codes[held, axis])
    if table.tags:
        suspect = gaps.codes[:, axis] != EMPTY
    return replace(rest_part, incomplete=gaps.select(~suspect)), held_part


def _parts(table: Table, rest: np.ndarray, held: np.ndarray) -> tuple[Table, Table]:
    """Only real rows are scored, and no incomplete row of their subjects is trained on."""
    scored = table.select(held & table.is_scorable).complete_only()
    return table.select(rest).apart_from(scored), scored


def _with_every_image_of_their_tags(table: Table, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows to hold out for some of `cells`. A tag is unseen in a domain only if all that have it go."""
    places, tag_cells = table.tag_cells
    ids = row_ids(np.concatenate([table.codes[cells], tag_cells]))
    wanted, ids = np.split(ids, [cells.sum()])
    held = np.zeros(len(table.rows), bool)
    for cell in rng.permutation(np.unique(wanted))[:_MOST_TAG_CELLS]:
        trial = held.copy()
        trial[places[ids == cell]] = True
        if trial.mean() <= 2 * CELL_SHARE and _spare(table, trial - 1, 1, rng).any():
            held = trial
    return held


def hold_out_validation(table: Table, seed: int) -> tuple[Table, Table]:
    """As `hold_out_cells`; but if no cell can be spared, a fifth of the images, pairs or patients."""
    rest, held = hold_out_cells(table, seed)
    if len(held.rows):
        return rest, held
    subjects = tied(*table.subject_ids)
    subjects[~np.isin(subjects, subjects[table.is_scorable])] = -1
    spared = _spare(table, subjects, IMAGE_SHARE, np.random.default_rng(seed))
    return _parts(table, ~spared, spared)


def _spare(table: Table, units: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    cells = table.codes if table.pair_ids is None else np.column_stack([table.codes, table.pair_ids])
    groups = {axis: row_ids(np.delete(cells, axis, axis=1)) for axis in map(table.grid.axis, table.learned)}
    return hold_out(units, share, rng, codes=table.codes, groups=groups)
