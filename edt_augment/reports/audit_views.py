"""An audit in words and maps, for the terminal and as a page."""

import os
from typing import TYPE_CHECKING, Literal

import numpy as np

from edt_augment.algebra import Factor
from edt_augment.data.audit import Audit, Tie
from edt_augment.data.links import describe_link
from edt_augment.reports.cell_map import MOST_VALUES, CellMap, Tile, cell_map
from edt_augment.reports.wording import counted, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_MOST_MAPS = 6
_MOST_LINES = 20
_WIDEST_VALUE = 16
_MARKS = {"fillable": ("+", "missing, can be filled"), "unreachable": ("x", "missing, cannot be filled")}
_STYLES = {"seen": "", "fillable": "green", "unreachable": "red"}


def verdict(audit: Audit) -> str:
    missing, fillable, total = audit.missing, audit.fillable, audit.grid.size
    if not missing:
        return f"No cell is missing: all {total:,} have images."
    if missing == 1:
        return f"1 of {total:,} cells is missing. It {'can' if fillable else 'cannot'} be filled."
    outlook = {0: "None", missing: "All"}.get(fillable, f"{fillable:,}")
    return f"{missing:,} of {total:,} cells are missing. {outlook} of them can be filled."


def describe_tie(tie: Tie) -> str:
    strengths = ((0.5, "strongly"), (0.2, "moderately"), (0.05, "weakly"), (0, "not"))
    strength = next(word for least, word in strengths if tie.cramers_v >= least)
    return (
        f"{tie.domain} is {strength} tied to {tie.label} (Cramér's V {tie.cramers_v:.2f}): a guess from "
        f"{tie.domain} alone gets {tie.shortcut_accuracy:.0%} of the average class right, against "
        f"{tie.baseline_accuracy:.0%} by chance."
    )


def advice(audit: Audit) -> str:
    """What stands between the data and a full grid, if anything."""
    if audit.links:
        return (
            "No data connects some values to the others, so their actions cannot be learned yet. "
            f"Images of {counted(len(audit.links), 'more cell')} would connect them "
            "(one each if it pairs exactly, and otherwise a few dozen):"
        )
    fixed = [factor.name for factor in audit.table.factors if factor.name not in audit.table.learned]
    if audit.fillable < audit.missing:
        return f"The rest need a change of {' or '.join(fixed)}, which --factor would learn as well."
    return ""


def count_maps(audit: Audit) -> list[CellMap]:
    """Counts by the most strongly tied pairs of factors, summed over the other factors."""
    grid = audit.grid
    if len(grid.factors) == 1:
        counts = grid.counts / grid.counts.max()
        images = Factor("", ("images",))
        return [cell_map(images, grid.factors[0], lambda _, i: Tile(f"{grid.counts[i]:,}", shade=counts[i]))]
    return [_count_map(audit, grid.axis(tie.label), grid.axis(tie.domain)) for tie in audit.ties[:_MOST_MAPS]]


def _count_map(audit: Audit, down: int, across: int) -> CellMap:
    counts = audit.counts(down, across, MOST_VALUES)
    reachable = counts > 0
    if not reachable.all():
        reachable[counts == 0] = audit.reach.has_codes(np.argwhere(counts == 0), [down, across])
    largest = counts.max()

    def tile(row: int, column: int) -> Tile:
        if count := counts[row, column]:
            return Tile(f"{count:,}", "seen", count / largest, counted(count, "image"))
        state: Literal["fillable", "unreachable"] = "fillable" if reachable[row, column] else "unreachable"
        mark, meaning = _MARKS[state]
        return Tile(mark, state, hint=meaning)

    return cell_map(audit.grid.factors[down], audit.grid.factors[across], tile)


def print_audit(audit: Audit, notes: list[str], console: "Console") -> None:
    def say(text: str = "", style: str = "") -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    say(f"{counted(len(audit.table.rows), 'image')}, {counted(len(audit.table.factors), 'factor')}", "bold")
    for factor in audit.table.factors:
        say(f"  {factor.name}: {counted(len(factor), 'value')}, {factor.kind}, {audit.role(factor.name)}")
    for note in notes:
        say(f"  {note}", "yellow")
    for whole in count_maps(audit):
        shown = _fitted(whole, console.width)
        say()
        console.print(_terminal_table(shown))
        if shown.omission:
            say(shown.omission, "dim")
    if len(audit.table.factors) > 2:
        say("Counts are summed over the other factors.", "dim")
    if audit.missing:
        say("   ".join(f"{mark} {meaning}" for mark, meaning in _MARKS.values()), "dim")
    say()
    for tie in audit.ties[:_MOST_MAPS]:
        say(describe_tie(tie))
    say(verdict(audit), "bold")
    if words := advice(audit):
        say(words)
    for link in audit.links[:_MOST_LINES]:
        say(f"  {describe_link(audit.table, link)}")
    if len(audit.links) > _MOST_LINES:
        say(f"  and {len(audit.links) - _MOST_LINES:,} more, listed by --json and --out")


def _short(value: object) -> str:
    text = printable(value).replace("\n", " ")
    return text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 3] + "..."


def _corner(cells: CellMap) -> str:
    return " \\ ".join(_short(factor.name) for factor in (cells.down, cells.across) if factor.name)


def _fitted(cells: CellMap, width: int) -> CellMap:
    """As much of a map as a terminal has room for."""
    from rich.cells import cell_len

    side = [_corner(cells), *(_short(value) for value, _ in cells.rows)]
    columns = [
        [_short(value), *(row[i].text for row in cells.tiles)] for i, value in enumerate(cells.columns)
    ]
    ends = np.cumsum([max(map(cell_len, texts)) + 2 for texts in [side, *columns]])
    return cells.cropped(_MOST_LINES, max(int((ends[1:] <= width).sum()), 1))


def _terminal_table(cells: CellMap) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    table.add_column(Text(_corner(cells)), style="bold")
    for value in cells.columns:
        table.add_column(Text(_short(value)), justify="right")
    for value, tiles in cells.rows:
        table.add_row(Text(_short(value)), *(Text(tile.text, _STYLES[tile.state]) for tile in tiles))
    return table


def write_audit_page(
    path: str | os.PathLike[str], audit: Audit, name: str, notes: list[str], command: str
) -> None:
    from edt_augment.reports.pages import render, write_page

    html = render(
        "audit.html",
        name=name,
        audit=audit,
        verdict=verdict(audit),
        advice=advice(audit),
        ties=[(tie.cramers_v, describe_tie(tie)) for tie in audit.ties[:_MOST_LINES]],
        maps=count_maps(audit),
        links=[describe_link(audit.table, link) for link in audit.links],
        notes=notes,
        command=command,
    )
    write_page(path, html)
