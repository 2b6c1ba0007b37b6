"""The images to label next, for the terminal, as JSON and on a page."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edt_augment.data import EMPTY, ImageSource, Table
from edt_augment.data.paths import PathList
from edt_augment.reports.pictures import thumbnails
from edt_augment.reports.terminal import Terminal
from edt_augment.reports.wording import counted


class Picks:
    """
    Attributes:
        entries: JSON data for each image, the best first. Rows count from 1, as in messages.
    """

    def __init__(self, source: ImageSource, table: Table, rows: list[int], compared_by: str) -> None:
        self._source, self._rows = source, rows
        self.heading = (
            f"Label {'this image' if len(rows) == 1 else f'these {len(rows):,} images'} next, of "
            f"{counted(len(table.unlabelled), 'unlabelled one')}. They were compared by {compared_by}."
        )
        codes = table.incomplete.codes[np.searchsorted(table.incomplete.rows, rows)]
        self.entries = [
            {
                "row": row + 1,
                "image": source.items.name(row) if isinstance(source.items, PathList) else None,
                "values": {
                    factor.name: factor.values[code]
                    for factor, code in zip(table.factors, cell, strict=True)
                    if code != EMPTY
                },
            }
            for row, cell in zip(rows, codes, strict=True)
        ]

    @staticmethod
    def describe(entry: dict[str, Any]) -> str:
        values = [f"{name}={value}" for name, value in entry["values"].items()]
        return "  ".join(filter(None, [f"row {entry['row']:,}", entry["image"], *values]))

    def illustrated(self) -> Iterator[tuple[dict[str, Any], str]]:
        return zip(self.entries, thumbnails(self._source, self._rows), strict=True)

    def print(self, terminal: Terminal) -> None:
        terminal.say()
        terminal.say(self.heading, "bold")
        for entry in self.entries:
            terminal.say(f"  {self.describe(entry)}")
