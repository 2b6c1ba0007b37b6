"""Lines and maps on a terminal. Users' text stays text."""

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edt_augment.reports.cell_map import CellMap
from edt_augment.reports.wording import printable

MOST_LINES = 20
_WIDEST_VALUE = 16
_STYLES = {"seen": "", "fillable": "green", "unreachable": "red"}


class Terminal:
    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)

    def notes(self, notes: list[str]) -> None:
        for note in notes:
            self.say(f"  {note}", "yellow")

    def map(self, whole: CellMap) -> None:
        shown = _fitted(whole, self._console.width)
        self.say()
        self._console.print(_terminal_table(shown))
        if shown.omission:
            self.say(shown.omission, "dim")


def _short(value: object) -> str:
    text = printable(value).replace("\n", " ")
    return text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 3] + "..."


def _corner(cells: CellMap) -> str:
    return " \\ ".join(_short(factor.name) for factor in (cells.down, cells.across) if factor.name)


def _fitted(cells: CellMap, width: int) -> CellMap:
    """As much of a map as a terminal has room for."""
    side = [_corner(cells), *(_short(value) for value, _ in cells.rows)]
    columns = [
        [_short(value), *(row[i].text for row in cells.tiles)] for i, value in enumerate(cells.columns)
    ]
    ends = np.cumsum([max(map(cell_len, texts)) + 2 for texts in [side, *columns]])
    return cells.cropped(MOST_LINES, max(int((ends[1:] <= width).sum()), 1))


def _terminal_table(cells: CellMap) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(Text(_corner(cells)), style="bold")
    for value in cells.columns:
        table.add_column(Text(_short(value)), justify="right")
    for value, tiles in cells.rows:
        table.add_row(Text(_short(value)), *(Text(tile.text, _STYLES[tile.state]) for tile in tiles))
    return table
