"""Many image paths, held compactly and found however the manifest's author spelled them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from edt_augment.algebra import name_key

_LONGEST_NAME = 24


class PathList:
    """Paths in one buffer. A list of strings would be copied, page by page, into every forked worker."""

    def __init__(self, names: Iterable[str | os.PathLike[str]], root: str | os.PathLike[str] = "") -> None:
        self.root = str(Path(root).absolute())
        self._text = os.fsencode("\0".join(["", *map(str, names), ""]))
        self._ends = np.flatnonzero(np.frombuffer(self._text, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def name(self, row: int) -> str:
        """The path as it was given."""
        return os.fsdecode(self._text[self._ends[row] + 1 : self._ends[row + 1]])

    def exists(self, row: int) -> bool:
        return os.access(self[row], os.F_OK) and Path(self[row]).is_file()

    def missing(self) -> list[int]:
        """The rows that have no file."""
        names_in = cache(lambda folder: _names_in(_respelled(Path(folder))))

        def is_missing(path: str) -> bool:
            folder, name = os.path.split(path)
            return not os.access(path, os.F_OK) and len(names_in(folder).get(name_key(name), ())) != 1

        return [row for row in range(len(self)) if is_missing(self.joined(row))]

    def joined(self, row: int) -> str:
        """The path from the root, as it is spelled."""
        # Text, because making a Path takes as long as decoding a small image.
        return os.path.join(self.root, self.name(row))  # noqa: PTH118

    def __getitem__(self, row: int) -> str:
        path = self.joined(row)
        return path if os.access(path, os.F_OK) else str(_respelled(Path(path)))


def _respelled(path: Path) -> Path:
    """The path that Windows or macOS would take `path` for: they ignore case and how accents are stored."""
    if path == path.parent or os.access(path, os.F_OK):
        return path
    folder = _respelled(path.parent)
    names = _names_in(folder).get(name_key(path.name), [])
    return folder / (names[0] if len(names) == 1 else path.name)


def _names_in(folder: Path) -> dict[str, list[str]]:
    """A folder's entries by their `name_key`."""
    readable = os.access(folder, os.R_OK) and folder.is_dir()
    return _listed(folder, folder.stat().st_mtime_ns) if readable else {}


@lru_cache(maxsize=256)
def _listed(folder: Path, changed: int) -> dict[str, list[str]]:
    """`changed` is a time, which outdates the cache."""
    names: dict[str, list[str]] = {}
    for path in folder.iterdir():
        names.setdefault(name_key(path.name), []).append(path.name)
    return names


def safe_name(text: object) -> str:
    """Any text as part of a file name that every system accepts. Different texts may give the same name."""
    plain = unicodedata.normalize("NFKD", str(text)).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "-", plain)[:_LONGEST_NAME].strip("-") or "x"
