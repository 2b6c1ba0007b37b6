"""A manifest, a folder or an annotated data set, as images and the columns that describe them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, first_of, listing, warn_of
from edt_augment._support.locations import user_path
from edt_augment.algebra import name_key
from edt_augment.data.annotations.base import Listing
from edt_augment.data.columns import find_column, named_column
from edt_augment.data.folders import level_columns, listed_manifests, manifests_in, read_tree, split_folders
from edt_augment.data.images import ImageSource
from edt_augment.data.paths import PathList
from edt_augment.data.roles import OBJECTS
from edt_augment.data.splits import SplitSpec, chosen_rows, may_split, means_training

StrPath = str | os.PathLike[str]
# Beside an annotated data set, these are joined to it unasked. edt-fill writes the last.
_SIDE_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "manifest.csv")


def read_data(
    path: StrPath,
    *,
    image_column: str | None = None,
    root: StrPath | None = None,
    layout: str | None = None,
    table: StrPath | None = None,
    ignore: Iterable[str] | None = None,
    split: SplitSpec = None,
) -> tuple[ImageSource, dict[str, Any]]:
    """Read a manifest or a folder as the `images` and `table` of `fit`. Only masks are opened yet.

    Args:
        path: a manifest, a folder tree, a Hugging Face dataset, a COCO file, a YOLO set or a mask folder.
        image_column: the column of image paths. By default, the one column that holds them.
        root: where relative paths start. By default, the manifest's folder.
        layout: the columns that a tree's levels stand for, as in "light/person".
        table: a file of further columns, such as the domain, joined on each image's file name or id.
        ignore: columns to drop.
        split: keep only these rows, as in "split=0" or {"fold": [1, 2]}. A column that only marks them goes.
    """
    source, columns = read_listing(
        path, image_column=image_column, root=root, layout=layout, table=table, ignore=ignore
    )
    if source is None:
        raise EdtError(
            f"No column of {Path(path).name} holds image paths. "
            f"Name one with --image-column: {listing(columns)}."
        )
    warn_of(source.notes)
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
    table: StrPath | None = None,
    ignore: Iterable[str] | None = None,
    bare: bool = False,
) -> tuple[ImageSource | None, dict[str, Any]]:
    """As `read_data`, but a manifest need not name images. With `bare`, a folder need not have columns."""
    path = user_path(path)
    start, side = (None if given is None else user_path(given) for given in (root, table))
    if not path.exists():
        raise EdtError(f"{str(path)!r} does not exist. Give a manifest or a folder of images.")
    if start and not start.is_dir():
        raise EdtError(f"The root {str(start)!r} is not a folder. Give the folder where image paths start.")
    ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())
    source: ImageSource | None
    if found := _read_annotated(path, start, layout):
        source = ImageSource(found.paths, found.origin, annotations=found.annotations, notes=found.notes)
        columns = found.columns
        if layout is not None:
            columns |= level_columns([found.paths.name(row) for row in range(len(source))], layout)
        side = side or next(filter(Path.is_file, map(found.home.joinpath, _SIDE_TABLES)), None)
    elif path.is_dir() and (layout is not None or ((bare or side) and not listed_manifests(path))):
        files, columns = read_tree(path, layout)
        source = ImageSource(PathList(files, path), origin=path.resolve().name)
        if side and layout is None:
            columns = split_folders(files)
    elif layout is None:
        source, columns = _read_manifests(manifests_in(path), image_column, start, ignore)
        # It has named the manifest's column, and so not the side table's.
        image_column = None
    else:
        raise EdtError(f"--layout describes a folder, but {path.name} is a file. Leave it out.")
    if side is not None:
        columns = _with_side_table(source, columns, side, found.ids if found else None, image_column)
    if source is not None and source.annotations and (missing := source.items.missing()):
        first = repr(source.items.name(missing[0]))
        note = first_of(len(missing), first, "image was not found", "images were not found")
        source.notes += (note + " Give their folder with --root." * (len(missing) == len(source)),)
    ignored = {find_column(name, columns) for name in ignore}
    return source, {name: column for name, column in columns.items() if name not in ignored}


def _read_annotated(path: Path, root: Path | None, layout: str | None) -> Listing | None:
    from edt_augment.data.annotations.coco import coco_file_in, is_coco, read_coco
    from edt_augment.data.annotations.masks import read_masks
    from edt_augment.data.annotations.yolo import read_yolo

    if is_coco(path):
        return read_coco(path, root)
    found = read_yolo(path, root)
    if not found and path.is_dir():
        if layout is None and not listed_manifests(path) and (file := coco_file_in(path)):
            return read_coco(file, root)
        found = read_masks(path, layout)
    return found


def _with_side_table(
    source: ImageSource | None, columns: dict[str, Any], path: Path, ids: list[str] | None, key: str | None
) -> dict[str, Any]:
    """The table's columns take the place of those of the same name, but never of the objects or the split."""
    from edt_augment.data.side_table import joined_columns

    if source is None or not isinstance(source.items, PathList):
        raise EdtError(f"{path.name} is joined on file names, and these images have none. Leave out --table.")
    joined, notes = joined_columns(path, source.items, ids, key)
    source.notes += tuple(notes)
    source.side_table = path
    return columns | joined | {name: columns[name] for name in ("split", OBJECTS) if name in columns}


def _read_manifests(
    shards: list[Path], image_column: str | None, root: Path | None, ignore: list[str]
) -> tuple[ImageSource | None, dict[str, Any]]:
    import polars as pl

    from edt_augment.data.annotations.masks import listed_masks
    from edt_augment.data.image_column import (
        find_image_column,
        find_mask_column,
        images_in,
        paths_in,
        with_split_folders,
    )
    from edt_augment.data.manifest import read_manifest

    frame = pl.concat(map(read_manifest, shards), how="diagonal_relaxed")
    name = find_image_column(frame, image_column)
    if name is None:
        return None, frame.to_dict()
    if not means_training(shards[0].stem):
        frame = with_split_folders(frame, name)
    origin = shards[0].name if len(shards) == 1 else shards[0].resolve().parent.name
    root = root or shards[0].parent
    source = ImageSource(images_in(frame[name], root, origin), origin)
    columns: dict[str, Any] = frame.drop(name).to_dict()
    mask_column = find_mask_column(frame.drop(name))
    if mask_column and source.path(0) and name_key(mask_column) not in map(name_key, ignore):
        masks = paths_in(frame[mask_column], root, origin)
        if masks.exists(0):
            source.annotations, columns[OBJECTS] = listed_masks(masks, shards[0], mask_column)
            del columns[mask_column]
    return source, columns
