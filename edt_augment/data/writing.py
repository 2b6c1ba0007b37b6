"""Paths and values as the cells of a manifest that the library writes."""

import json
import os
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from edt_augment.data.spreadsheets import as_cell

_as_cell = lru_cache(4096, typed=True)(as_cell)


def relative_files(files: Iterable[str], start: Path) -> list[str]:
    """Each file's path from the folder `start`."""
    start = start.resolve()

    @cache
    def relative(folder: str) -> str:
        real = Path(folder).resolve()
        path = Path(os.path.relpath(real, start) if real.anchor == start.anchor else real).as_posix()
        # With "./" in front, a name such as "=1.png" is no formula.
        return path if path.startswith((".", real.anchor)) else f"./{path}"

    return [f"{relative(folder)}/{name}" for folder, name in map(os.path.split, files)]


def cell_text(value: object) -> str:
    if value is None:
        return ""
    return _as_cell(
        json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value
    )
