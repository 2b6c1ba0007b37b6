"""A manifest or a folder, as images and the columns that describe them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edt_augment.data.columns import find_column
from edt_augment.data.files import is_image_name
from edt_augment.data.images import ImageSource
from edt_augment.data.paths import PathList
from edt_augment.errors import EdtError, listing

if TYPE_CHECKING:
    import polars as pl


def read_data(
    path: str | os.PathLike[str],
    *,
    image_column: str | None = None,
    root: str | os.PathLike[str] | None = None,
    layout: str | None = None,
    ignore: Iterable[str] | None = None,
) -> tuple[ImageSource, dict[str, Any]]:
    """Read a manifest or a folder."""
    import polars as pl

    from edt_augment.data.manifest import read_manifest

    path = Path(path)
    if not path.exists():
        raise EdtError(f"{str(path)!r} does not exist. Give a manifest or a folder of images.")
    if path.is_dir():
        levels = (layout or "").strip("/").split("/")
        files = sorted(file.relative_to(path) for file in path.rglob("*") if is_image_name(file.name))
        columns = {level: [file.parts[i] for file in files] for i, level in enumerate(levels)}
        return ImageSource(PathList(files, path), path.name), columns
    frame = read_manifest(path)
    found = [c.name for c in frame if c.dtype == pl.String and is_image_name(c[0] or "")]
    if image_column is None and len(found) != 1:
        raise EdtError(f"Name the column of images with --image-column: {listing(frame.columns)}.")
    name = find_column(image_column or found[0], frame.columns)
    names = frame[name].fill_null("").str.replace_all("\\", "/", literal=True)
    frame = frame.drop(name, *(find_column(other, frame.columns) for other in ignore or ()))
    return ImageSource(PathList(names, path.parent if root is None else root), path.name), frame.to_dict()
