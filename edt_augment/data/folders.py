"""Folders: trees whose levels are factors, and the layouts of Hugging Face datasets."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment.data.files import is_image_name
from edt_augment.data.splits import means_training, names_a_split

_MANIFEST_PATTERNS = (
    *(f"metadata.{suffix}" for suffix in ("csv", "jsonl", "parquet")),
    *("manifest.csv", "data-*.arrow", "train*.parquet"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
_SKIPPED_LEVELS = ("*", "_")


def manifests_in(folder: Path) -> list[Path]:
    """The manifest that describes a folder, or its shards. Of several splits, the one for training.

    A file stands for itself.
    """
    if not folder.is_dir():
        return [folder]
    if found := listed_manifests(folder):
        return found
    example = next(image_files(folder), None)
    if example is None:
        raise _no_images(folder)
    layout = "/".join(
        ["domain", "label"] if example.count("/") == 2 else "abcdefgh"[: example.count("/") or 1]
    )
    raise EdtError(
        f"{str(folder)!r} holds no metadata.csv. Give a manifest, or say what the levels in a path such as "
        f"{example!r} stand for, in the form --layout {layout}."
    )


def listed_manifests(folder: Path) -> list[Path]:
    """As `manifests_in`, but a folder need not have one."""
    for place in (folder, folder / "train", folder / "data"):
        for pattern in _MANIFEST_PATTERNS:
            if found := sorted(place.glob(pattern)):
                return found
    return []


def read_tree(folder: Path, layout: str | None) -> tuple[list[str], dict[str, list[str | None]]]:
    """The images under `folder`, and their `level_columns`."""
    files = list(islice(image_files(folder), limits.MAX_ROWS + 1))
    limits.require_at_most(limits.MAX_ROWS, len(files), str(folder), "images or more", "Use part of them.")
    if not files:
        raise _no_images(folder)
    return files, {} if layout is None else level_columns(files, layout)


def level_columns(files: list[str], layout: str) -> dict[str, list[str | None]]:
    """A column for each level of `layout`.

    If the layout has one level more than the folders, the last is the file's name. An image that lies too
    high up gets empty values.
    """
    levels = [level.strip() for level in layout.replace("\\", "/").strip("/").split("/")]
    names = [level for level in levels if level not in _SKIPPED_LEVELS]
    if not names or not all(names) or len(set(names)) < len(names):
        raise EdtError(
            f"The layout {layout!r} must name each level once, as in light/person, or skip it with _."
        )
    deepest = max(files, key=lambda file: file.count("/"))
    depth = deepest.count("/")
    if len(levels) > depth + 1:
        raise EdtError(f"The layout {layout!r} has more levels than paths such as {deepest!r}. Name fewer.")
    paths = [file.rpartition(".")[0].split("/") for file in files]
    shortest = min(len(levels), depth) + 1
    columns: dict[str, list[str | None]] = {}
    for place, level in enumerate(levels + ["_"] * (depth - len(levels))):
        if level in names:
            columns[level] = [parts[place] if len(parts) >= shortest else None for parts in paths]
            continue
        # A level that has no name must not hide which images are for testing.
        folders = [parts[place] if place < len(parts) - 1 else None for parts in paths]
        if "split" not in names and names_a_split(folders):
            columns["split"] = folders
    return columns


def split_folders(paths: Any) -> dict[str, Any]:
    """A column `split`, if one level of the paths has folders such as `train` and `test`."""
    import polars as pl

    folders = pl.Series(paths).str.replace_all("\\", "/", literal=True).str.replace("[^/]*$", "")
    distinct = folders.drop_nulls().unique()
    parts = distinct.str.split("/")
    for place in range(max(parts.list.len(), default=0)):
        level = parts.list.get(place, null_on_oob=True)
        if names_a_split(marks := level.unique()) and any(map(means_training, marks)):
            return {"split": folders.replace_strict(distinct, level)}
    return {}


def image_files(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Paths in sorted order. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from image_files(Path(entry), f"{prefix}{entry.name}/", (*above, real))
        elif is_image_name(entry.name):
            yield prefix + entry.name


def _no_images(folder: Path) -> EdtError:
    return EdtError(f"{str(folder)!r} holds no image files. Give the folder that does, or a manifest.")
