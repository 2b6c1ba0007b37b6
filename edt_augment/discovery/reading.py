"""Filling a table's empty domains from the images."""

from dataclasses import replace

import numpy as np

from edt_augment._support.progress import Progress, silent
from edt_augment.algebra import Factor, even_sample, row_ids
from edt_augment.data import EMPTY, ImageSource, Table
from edt_augment.discovery.encoder import Encoder
from edt_augment.discovery.naming import Namer
from edt_augment.discovery.space import SAMPLE, Space

_MOST_NAMED = 1000
MOST_VALUES = 100


def read_domains(
    source: ImageSource,
    table: Table,
    *,
    encoder: Encoder | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Table:
    """The table with each empty domain that can be read with confidence, marked model-labelled, and a note.

    Only the images of the table's own rows are opened, and none if no domain is empty.
    """
    if not len(table.incomplete):
        return table
    rows, codes, classes = training_images(table)
    guesses, notes = np.full_like(table.incomplete.codes, EMPTY), []
    for name in table.learned:
        axis = table.grid.axis(name)
        values, factor = codes[:, axis], table.factors[axis]
        if not (empty := np.flatnonzero(values == EMPTY)).size:
            continue
        if not is_readable(factor):
            notes.append(
                f"An empty {name!r} stays unknown: only up to {MOST_VALUES} distinct values are read."
            )
            continue
        table.require_images(len(source))
        encoder = encoder or Encoder()
        guesses[empty, axis], checked = _read(source, rows, classes, values, encoder, seed, progress)
        notes.append(_note(name, guesses[empty, axis], checked, encoder))
    return replace(table.completed(guesses), notes=(*table.notes, *notes)) if notes else table


def is_readable(factor: Factor) -> bool:
    return factor.scale is None and len(factor) <= MOST_VALUES


def training_images(table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The incomplete rows and then the others, their (N, F) codes, and their (N,) classes or -1."""
    codes = np.concatenate([table.incomplete.codes, table.codes])
    labels = codes[:, [table.grid.axis(name) for name in table.labels]]
    classes, known = np.full(len(codes), EMPTY), (labels != EMPTY).all(1)
    classes[known] = row_ids(labels[known])
    return np.concatenate([table.incomplete.rows, table.rows]), codes, classes


def _read(
    source: ImageSource,
    rows: np.ndarray,
    classes: np.ndarray,
    values: np.ndarray,
    encoder: Encoder,
    seed: int,
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """The values of the empty rows, and `Namer.checked`."""
    rng = np.random.default_rng(seed)
    named, empty = np.flatnonzero(values != EMPTY), np.flatnonzero(values == EMPTY)
    named = named[even_sample(values[named], _MOST_NAMED, rng)]
    drawn = empty[even_sample(classes[empty], SAMPLE, rng)]
    places, others = np.concatenate([drawn, named]), np.setdiff1d(empty, drawn)
    space = Space(source, rows[places], encoder, progress)
    namer = Namer(space.sample, classes[places], values[places], rng)
    read = values.copy()
    if len(namer.checked):
        read[drawn] = namer.read(space.sample[: len(drawn)], classes[drawn])
        for part, features in space.parts(source, rows[others], progress):
            read[others[part]] = namer.read(features, classes[others[part]])
    return read[empty], namer.checked


def _note(name: str, read: np.ndarray, checked: np.ndarray, encoder: Encoder) -> str:
    method = f"Images were compared by {encoder.description}."
    if not len(checked):
        return (
            f"No empty {name!r} could be read: the images that have one were not read rightly when held out. "
            f"Check those, or give more. {method}"
        )
    count = int((read != EMPTY).sum())
    return (
        f"Of {len(read):,} images with no {name!r}, {count:,} had it read, and are model-labelled; "
        f"{len(read) - count:,} stay unknown. In a held-out check, {checked.sum():,} of {len(checked):,} "
        f"readings were right. {method}"
    )
