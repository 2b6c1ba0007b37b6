"""A table that gives each image's domain, joined on its file name or id."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from edt_augment._support.errors import EdtError, first_of, listing
from edt_augment.data.columns import find_column
from edt_augment.data.files import is_image_name
from edt_augment.data.image_column import find_image_column, holds_images
from edt_augment.data.manifest import read_manifest
from edt_augment.data.paths import PathList
from edt_augment.data.roles import name_words

# A column of ids or of names without a suffix has no other words in its title.
_KEY_WORDS = {"id", "image", "imageid", "img", "file", "filename", "name", "stem", "path", "frame"}
# For each image, the table's rows that name it.
Matches = list[Sequence[int]]


def joined_columns(
    path: Path, images: PathList, ids: list[str] | None, key: str | None
) -> tuple[dict[str, pl.Series], list[str]]:
    """The table's columns in the order of `images`, and a note on the images that it lacks.

    Args:
        key: the column that names the images. By default, the one that names most.
    """
    if not path.is_file():
        raise EdtError(f"The table {str(path)!r} does not exist. Give a file with a row for each image.")
    frame = read_manifest(path).unique(maintain_order=True)
    if key is not None:
        keys = [find_column(key, frame.columns)]
    elif any(holds_images(column) for column in frame):
        keys = [str(find_image_column(frame, None))]
    else:
        keys = [name for name in frame.columns if set(name_words(name)) <= _KEY_WORDS]
    options: list[tuple[str, Matches]] = []
    for name in (name for name in keys if frame[name].dtype == pl.String):
        cells = [(cell or "").strip() for cell in frame[name]]
        options += [(name, _by_id(cells, ids))] if ids and (key or "id" in name.casefold()) else []
        options.append((name, _by_name(cells, images)))
    name, matches = max(options, key=lambda option: sum(map(bool, option[1])), default=("", []))
    if not any(matches):
        raise EdtError(
            f"No column of {path.name} names the images, such as {images.name(0)!r}. It has "
            f"{listing(frame.columns)}. Add one of file names{' or ids' * bool(ids)}, or choose it with "
            "--image-column."
        )
    values = frame.drop(name, *(other for other in keys if "id" in other.casefold() and other != name))
    _require_one_to_one(matches, values, images, frame[name], path)
    rows = pl.Series([found[0] if found else None for found in matches], dtype=pl.Int64)
    notes = []
    if lacking := rows.null_count():
        wording = f"image has no row in {path.name}", f"images have no row in {path.name}"
        notes.append(first_of(lacking, repr(images.name(rows.is_null().arg_true()[0])), *wording))
    return {column.name: column.gather(rows) for column in values}, notes


def _by_id(cells: list[str], ids: list[str]) -> Matches:
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        rows.setdefault(cell.removesuffix(".0"), []).append(row)
    return [rows.get(image_id, ()) for image_id in ids]


def _by_name(cells: list[str], images: PathList) -> Matches:
    """A cell names an image if it is the end of the image's path, or ends with the image's own name."""
    suffixed = any(map(is_image_name, cells))
    whole: dict[str, list[int]] = {}
    longer: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        for place, ending in enumerate(_endings(cell)):
            (longer if place else whole).setdefault(ending, []).append(row)

    def rows_of(row: int) -> Sequence[int]:
        path, name = images.joined(row), images.name(row)
        if not suffixed:
            path, name = os.path.splitext(path)[0], os.path.splitext(name)[0]  # noqa: PTH122
        found = next((whole[ending] for ending in _endings(path) if ending in whole), None)
        return found or longer.get(_endings(name)[0], ())

    return list(map(rows_of, range(len(images))))


def _endings(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    parts = [part for part in plain.split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))] or [""]


def _require_one_to_one(
    matches: Matches, values: pl.DataFrame, images: PathList, names: pl.Series, path: Path
) -> None:
    taken: dict[int, int] = {}
    for image, rows in enumerate(matches):
        if len(rows) > 1 and values.width and values[list(rows)].n_unique() > 1:
            raise EdtError(
                f"{path.name} has {len(rows):,} rows for {images.name(image)!r}, and they differ. Keep one "
                "row for each image, and give images of one name with their folders."
            )
        other = taken.setdefault(rows[0], image) if rows else image
        if other != image and images.name(other) != images.name(image):
            raise EdtError(
                f"In {path.name}, {names[rows[0]]!r} could be {images.name(other)!r} or "
                f"{images.name(image)!r}. Give each image with its folder and suffix."
            )
