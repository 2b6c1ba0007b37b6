"""A folder for each class, as torchvision's ImageFolder reads."""

from collections.abc import Sequence
from pathlib import Path

from edt_augment.data.folders import listed_manifests
from edt_augment.data.reading import read_listing
from edt_augment.data.splits import names_a_split


def class_layout(path: Path, labels: Sequence[str] | None) -> str | None:
    """The layout of `class/image` or `split/class/image`; None for anything else."""
    if not path.is_dir() or listed_manifests(path):
        return None
    source, _ = read_listing(path, bare=True)
    if source is None or source.annotations:
        return None
    folders = {tuple(source.items.name(row).split("/")[:-1]) for row in range(len(source))}
    depth, name = max(map(len, folders)), labels[0] if labels else "label"
    if depth == 2 and names_a_split([each[0] for each in folders if each]):
        return f"_/{name}"
    return name if depth == 1 else None
