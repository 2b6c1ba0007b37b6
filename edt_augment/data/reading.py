"""A manifest or a folder, as images and the columns that describe them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.data.columns import find_column, named_column
from edt_augment.data.folders import manifests_in, read_tree
from edt_augment.data.images import ImageSource
from edt_augment.data.paths import PathList
from edt_augment.data.splits import SplitSpec, chosen_rows, may_split, means_training

StrPath = str | os.PathLike[str]


def read_data(
    path: StrPath,
    *,
    image_column: str | None = None,
    root: StrPath | None = None,
    layout: str | None = None,
    ignore: Iterable[str] | None = None,
    split: SplitSpec = None,
) -> tuple[ImageSource, dict[str, Any]]:
    """Read a manifest or a folder as the `images` and `table` of `fit`. No image is opened yet.

    Args:
        path: a manifest, a folder tree, or the folder of a Hugging Face dataset.
        image_column: the column of image paths. By default, the one column that holds them.
        root: where relative paths start. By default, the manifest's folder.
        layout: the columns that a tree's levels stand for, as in "light/person".
        ignore: columns to drop.
        split: keep only these rows, as in "split=0" or {"fold": [1, 2]}. A column that only marks them goes.
    """
    source, columns = read_listing(path, image_column=image_column, root=root, layout=layout, ignore=ignore)
    if source is None:
        raise EdtError(
            f"No column of {Path(path).name} holds image paths. "
            f"Name one with --image-column: {listing(columns)}."
        )
    if not (marks := chosen_rows(columns, split)):
        return source, columns
    rows = np.flatnonzero(np.all(list(marks.values()), 0))
    return source.select(rows), {
        name: [column[row] for row in rows] if isinstance(column, list) else column.gather(rows)
        for name, column in columns.items()
        if name not in marks or not may_split(name, named_column(name, columns))
    }


def read_listing(
    path: StrPath,
    *,
    image_column: str | None = None,
    root: StrPath | None = None,
    layout: str | None = None,
    ignore: Iterable[str] | None = None,
) -> tuple[ImageSource | None, dict[str, Any]]:
    """As `read_data`, but a manifest need not name images."""
    path = Path(path).expanduser()
    if not path.exists():
        raise EdtError(f"{str(path)!r} does not exist. Give a manifest or a folder of images.")
    if root is not None and not Path(root).expanduser().is_dir():
        raise EdtError(
            f"The root {os.fspath(root)!r} is not a folder. Give the folder where image paths start."
        )
    source: ImageSource | None
    if layout is None:
        source, columns = _read_manifests(manifests_in(path), image_column, root)
    elif path.is_dir():
        files, columns = read_tree(path, layout)
        source = ImageSource(PathList(files, path), origin=path.resolve().name)
    else:
        raise EdtError(
            f"--layout describes a folder, but {path.name} is a file. Leave it out for a manifest."
        )
    ignored = {find_column(name, columns) for name in ([ignore] if isinstance(ignore, str) else ignore or ())}
    return source, {name: column for name, column in columns.items() if name not in ignored}


def _read_manifests(
    shards: list[Path], image_column: str | None, root: StrPath | None
) -> tuple[ImageSource | None, dict[str, Any]]:
    import polars as pl

    from edt_augment.data.image_column import find_image_column, images_in, with_split_folders
    from edt_augment.data.manifest import read_manifest

    frame = pl.concat(map(read_manifest, shards), how="diagonal_relaxed")
    name = find_image_column(frame, image_column)
    if name is None:
        return None, frame.to_dict()
    if not means_training(shards[0].stem):
        frame = with_split_folders(frame, name)
    origin = shards[0].name if len(shards) == 1 else shards[0].resolve().parent.name
    images = images_in(frame[name], shards[0].parent if root is None else Path(root).expanduser(), origin)
    return ImageSource(images, origin), {column.name: column for column in frame if column.name != name}
