"""Finding a manifest's column of images, and the files that it names."""

import re
from pathlib import Path

import polars as pl

from edt_augment._support.errors import EdtError, listing
from edt_augment.data.columns import encode, find_column
from edt_augment.data.files import IMAGE_SUFFIXES
from edt_augment.data.folders import split_folders
from edt_augment.data.paths import PathList
from edt_augment.data.roles import FILL_COLUMNS, is_named_as_label, name_words
from edt_augment.data.splits import may_split

_PROBED_ROWS = 20
_IMAGE_NAME = f"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$"
_IMAGE_WORDS = {"image", "img", "file", "filename", "filepath", "path", "photo", "picture"}
_MASK_WORDS = {"mask", "seg", "segmentation"}
_COMPANION_WORDS = _MASK_WORDS | {"label", "depth", "thumb", "thumbnail", "url", "source"}


def find_image_column(frame: pl.DataFrame, name: str | None) -> str | None:
    """The column that the user named, or else the one that holds images, if any does."""
    if name is not None:
        return find_column(name, frame.columns)
    found = [column.name for column in frame if holds_images(column)]
    if not found:
        # Names without a suffix, as many competitions give them.
        titled = [column for column in frame if set(name_words(column.name)) & _IMAGE_WORDS]
        found = [
            column.name for column in titled if column.dtype == pl.String and column.n_unique() == len(frame)
        ]
    if len(found) > 1:
        found = [name for name in found if not set(name_words(name)) & _COMPANION_WORDS] or found
    if len(found) > 1:
        raise EdtError(f"Columns {listing(found)} all hold images. Choose one with --image-column.")
    return found[0] if found else None


def images_in(column: pl.Series, root: Path, origin: str) -> PathList | pl.Series:
    """The column's paths, or its encoded files if it holds them itself."""
    if _is_image_record(column):
        embedded = column.struct.field("bytes")
        column = embedded if embedded.count() else column.struct.field("path")
    if column.dtype not in (pl.String, pl.Binary):
        raise EdtError(f"Column {column.name!r} holds no image paths. Choose another with --image-column.")
    if column.has_nulls():
        raise _no_image(column.is_null().arg_true()[0], "nothing", origin)
    return column if column.dtype == pl.Binary else paths_in(column, root, origin)


def paths_in(column: pl.Series, root: Path, origin: str) -> PathList:
    names = _relocated(column.str.strip_chars().str.replace_all("\\", "/", literal=True), root)
    paths = PathList(names.to_list(), root)
    odd = (~names.str.contains(_IMAGE_NAME)).arg_true()
    # Such as a row of totals or of units. Where no name has a suffix, reading the files will tell.
    for row in odd if len(odd) < len(names) else ():
        if not paths.exists(row):
            raise _no_image(row, repr(names[row]), origin)
    return paths


def with_split_folders(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Add a column `split` if only the folders in the paths say which images are for testing."""
    if frame[name].dtype != pl.String or {"split", FILL_COLUMNS[0]} & set(frame.columns):
        return frame
    if split := split_folders(frame[name]):
        columns = ((other.name, encode(other)) for other in frame.drop(name))
        if not any(column and may_split(title, column) for title, column in columns):
            return frame.with_columns(**split)
    return frame


def find_mask_column(frame: pl.DataFrame) -> str | None:
    """The column that names a mask for each image, in a manifest that has no label."""
    titled = (column for column in frame if set(name_words(column.name)) & _MASK_WORDS)
    found = [
        it.name for it in titled if it.dtype == pl.String and it.str.contains(_IMAGE_NAME).sum() == len(it)
    ]
    return (
        found[0] if len(found) == 1 and not any(map(is_named_as_label, frame.drop(found).columns)) else None
    )


def _no_image(row: int, found: str, origin: str) -> EdtError:
    return EdtError(
        f"Row {row + 1:,} of {origin} has {found} in place of an image. Give a path, or remove the row."
    )


def _is_image_record(column: pl.Series) -> bool:
    return column.dtype == pl.Struct and set(column.struct.fields) == {"bytes", "path"}


def holds_images(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype == pl.Binary or _is_image_record(column)
    matches = column.drop_nulls().head(_PROBED_ROWS).str.strip_chars().str.contains(_IMAGE_NAME)
    return len(matches) > 0 and matches.sum() * 2 >= len(matches)


def _relocated(names: pl.Series, root: Path) -> pl.Series:
    """Names that lead to files, if they lack a suffix or start with a folder on their author's machine."""
    probes = names.gather_every(-(-len(names) // _PROBED_ROWS)).to_list()

    def found(candidates: list[str]) -> int:
        return sum(map(PathList(candidates, root).exists, range(len(candidates))))

    if found(probes):
        return names
    if not re.search(_IMAGE_NAME, probes[0]):
        return names + next((suffix for suffix in IMAGE_SUFFIXES if found([probes[0] + suffix])), "")
    # Only a start that every row shares may go, or two rows could come to name one file.
    for slash in re.finditer("/", probes[0]) if re.match("/|[A-Za-z]:/", probes[0]) else ():
        start = probes[0][: slash.end()]
        shortened = [name.removeprefix(start) for name in probes]
        if names.str.starts_with(start).all() and found(shortened) == len(probes):
            return names.str.strip_prefix(start)
    return names
