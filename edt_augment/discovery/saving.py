"""A manifest with the discovered columns, to rename and use again."""

from pathlib import Path

from edt_augment._support.atomic import atomic_path
from edt_augment._support.errors import EdtError
from edt_augment.data import ImageSource
from edt_augment.data.columns import as_list
from edt_augment.data.roles import OBJECTS
from edt_augment.data.writing import csv_bytes, relative_files
from edt_augment.discovery.column import Discovery, free_name, with_marked


def require_savable(path: Path, source: ImageSource | None) -> None:
    if path.suffix.lower() != ".csv":
        raise EdtError(f"{path.name!r} is to be a manifest, so it must end in .csv.")
    if source is not None and source.path(0) is None:
        raise EdtError(
            "A saved manifest names each image's file, and these images are stored in the table. "
            "Leave out --save-looks, and add the list from edt.discover to the table in Python."
        )


def save_looks(path: Path, source: ImageSource, found: Discovery) -> None:
    """Every row, with its own columns, the discovered ones, and the mark that a model gave those."""
    columns = {name: as_list(cells) for name, cells in with_marked(found.given, found.added).items()}
    if source.annotations:
        columns.pop(OBJECTS, None)
    files = relative_files(map(source.items.__getitem__, range(len(source))), path.parent)
    with atomic_path(path) as temporary:
        temporary.write_bytes(csv_bytes({free_name("image", columns): files} | columns))
