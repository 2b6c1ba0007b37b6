"""The table that is filled, in an augmenter's codes."""

from dataclasses import replace
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, unknown
from edt_augment.algebra import Factor, name_key
from edt_augment.augmenter import Augmenter
from edt_augment.data import EMPTY, ImageSource, SplitSpec, Table, code_table
from edt_augment.data.columns import as_columns
from edt_augment.data.roles import OBJECTS


def table_for(augmenter: Augmenter, source: ImageSource, columns: Any, split: SplitSpec) -> Table:
    """A table's training rows, coded as `augmenter` codes them. It need not be the table that was fitted on.

    The result has the augmenter's labels and learned factors, and those of its others that `columns` has.
    An empty domain is read from its image.
    """
    if not augmenter.learned:
        raise EdtError("This augmenter can change no factor, so it fills nothing. Its report says why.")
    columns = as_columns(columns)
    present, labels = set(map(name_key, columns)), list(augmenter.labels)
    # Objects can stand in for the label that it was fitted with, and a Dataset's own targets for objects.
    has_objects = source.annotations is not None and OBJECTS in columns
    if has_objects or OBJECTS in labels:
        labels = [name for name in labels if name_key(name) in present or name in augmenter.learned]
    needed = {*augmenter.learned, *labels}
    factors = [f for f in augmenter.factors if f.name in needed or name_key(f.name) in present]
    if has_objects and not labels:
        factors, labels = [Factor(OBJECTS, (), "tags"), *factors], [OBJECTS]
    table = code_table(columns, factors, labels=labels, extend=True, training_only=True, split=split)
    table.require_images(len(source))
    table = _with_read_domains(augmenter, source, table)
    for axis, (known, found) in enumerate(zip(factors, table.factors, strict=True)):
        if known.name in augmenter.learned and (last := table.codes[:, axis].max()) >= len(known):
            raise unknown(f"value of {known.name!r}:", found.values[last], known.values)
    # A value that only unlabelled rows hold has no cell.
    kept = zip(factors, table.factors, strict=True)
    return replace(table, factors=tuple(old if old.name in augmenter.learned else new for old, new in kept))


def read_image(augmenter: Augmenter, images: ImageSource, row: int) -> np.ndarray:
    """An image with the augmenter's channels."""
    require_channels(augmenter, images)
    return images.read(row, channels=augmenter.channels)


def require_channels(augmenter: Augmenter, images: ImageSource) -> None:
    """Grey may become RGB, but no colour is thrown away."""
    if images.channels != augmenter.channels and (images.channels, augmenter.channels) != (1, 3):
        raise EdtError(
            f"The images have {images.channels} channels, and the augmenter was fitted on images with "
            f"{augmenter.channels}. Fit one on images like these."
        )


def _with_read_domains(augmenter: Augmenter, source: ImageSource, table: Table) -> Table:
    axes = {table.grid.axis(name): augmenter.grid.axis(name) for name in augmenter.domains}
    gaps = table.incomplete.codes == EMPTY
    guesses = np.full(gaps.shape, EMPTY)
    for place in np.flatnonzero(~np.delete(gaps, list(axes), axis=1).any(1)):
        codes = augmenter.applier.read(read_image(augmenter, source, int(table.incomplete.rows[place])))
        for ours, theirs in axes.items():
            guesses[place, ours] = augmenter.factors[theirs].coarse(codes[theirs])
    completed = table.completed(guesses) if len(gaps) else table
    notes = list(table.notes)
    if read := len(completed.rows) - len(table.rows):
        notes.append(f"The augmenter read the domain from the image in {read:,} of those rows.")
    if left := len(completed.incomplete):
        notes.append(f"With a value missing, {left:,} of the rows {'is' if left == 1 else 'are'} left out.")
    return replace(completed, notes=tuple(notes))
