"""The manifests that the library writes."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from edt_augment.data.order import as_number

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA_START = re.compile(r"'*[=+\-@]")


def csv_bytes(columns: Mapping[str, Iterable[object]]) -> bytes:
    """A CSV file in which no spreadsheet runs a cell. Reading it as a manifest gives the values back."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell_text, columns))
    writer.writerows(zip(*(map(cell_text, cells) for cells in columns.values()), strict=True))
    return text.getvalue().encode(errors="surrogateescape")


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
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    text = "" if value is None else str(value)
    return f"'{text}" if FORMULA_START.match(text) and ("/" in text or as_number(text) is None) else text
