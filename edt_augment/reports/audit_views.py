"""An audit in words and maps, for the terminal and as a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from edt_augment._support.errors import listing
from edt_augment.algebra import Factor, Grid, Reach
from edt_augment.data.audit import Audit, Tie
from edt_augment.data.links import describe_link
from edt_augment.reports.cell_map import MOST_VALUES, CellMap, Tile, cell_map
from edt_augment.reports.pages import render
from edt_augment.reports.terminal import MOST_LINES, Terminal
from edt_augment.reports.view import View
from edt_augment.reports.wording import counted

if TYPE_CHECKING:
    from edt_augment.discovery.column import Discovery
    from edt_augment.reports.look_sheets import PictureSheet
    from edt_augment.reports.pick_views import Picks

MOST_MAPS = 6
_MARKS = {"fillable": ("+", "missing, can be filled"), "unreachable": ("x", "missing, cannot be filled")}
LEGEND = "   ".join(f"{mark} {meaning}" for mark, meaning in _MARKS.values())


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
        unread = len(audit.table.incomplete) > len(audit.table.unlabelled)
        return (
            "Some rows lack a domain. edt-fit reads those first, which may connect more. "
            * unread
            + "No data connects some values to the others, so their actions cannot be learned yet. "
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
        images = Factor("", (f"{audit.counted}s",))
        return [cell_map(images, grid.factors[0], lambda _, i: Tile(f"{grid.counts[i]:,}", shade=counts[i]))]
    pairs = [(grid.axis(tie.label), grid.axis(tie.domain)) for tie in audit.ties[:MOST_MAPS]]
    return [count_map(grid, audit.reach, pair, audit.counted) for pair in pairs]


def count_map(grid: Grid, reach: Reach, axes: tuple[int, int], unit: str = "image") -> CellMap:
    down, across = axes
    counts = np.zeros([min(len(grid.factors[axis]), MOST_VALUES) for axis in axes], np.int64)
    shown = (grid.seen[:, axes] < MOST_VALUES).all(1)
    np.add.at(counts, tuple(grid.seen[:, axes][shown].T), grid.counts[shown])
    reachable = counts > 0
    if not reachable.all():
        reachable[counts == 0] = reach.has_codes(np.argwhere(counts == 0), [down, across])
    largest = counts.max()

    def tile(row: int, column: int) -> Tile:
        if count := counts[row, column]:
            return Tile(f"{count:,}", "seen", count / largest, counted(count, unit))
        state: Literal["fillable", "unreachable"] = "fillable" if reachable[row, column] else "unreachable"
        mark, meaning = _MARKS[state]
        return Tile(mark, state, hint=meaning)

    return cell_map(grid.factors[down], grid.factors[across], tile)


def describe_unlabelled(audit: Audit) -> list[str]:
    """Where the unlabelled images come from."""
    lines = []
    for name, counts in audit.unlabelled.items():
        values = [*audit.grid.factors[audit.grid.axis(name)].values, "unknown"]
        held = [f"{value} {count:,}" for value, count in zip(values, counts, strict=True) if count]
        if held:
            rest = f", and {len(held) - MOST_LINES:,} more" if len(held) > MOST_LINES else ""
            lines.append(f"Unlabelled images by {name}: {', '.join(held[:MOST_LINES])}{rest}.")
        if sites := audit.new_sites.get(name):
            lines.append(f"New in {name}, with only unlabelled images: {listing(sites)}.")
    return lines


@dataclass
class AuditView(View):
    """`name` is the data's, and `command` the one that fits it."""

    name: str
    audit: Audit
    notes: list[str]
    command: str
    picks: "Picks | None" = None
    discovery: "Discovery | None" = None
    sheets: "Sequence[PictureSheet]" = ()

    def as_json(self) -> dict[str, Any]:
        return self.audit.as_json() | {
            "notes": self.notes,
            "to_label": self.picks and self.picks.entries,
            "command": self.command,
            "discovery": self.discovery and self.discovery.as_json(),
        }

    def html(self) -> str:
        audit = self.audit
        return render(
            "audit.html",
            **vars(self),
            verdict=verdict(audit),
            advice=advice(audit),
            ties=[(tie.cramers_v, describe_tie(tie)) for tie in audit.ties[:MOST_LINES]],
            maps=count_maps(audit),
            links=[describe_link(audit.table, link) for link in audit.links],
            unlabelled=describe_unlabelled(audit),
        )

    def show(self, terminal: Terminal) -> None:
        audit, say = self.audit, terminal.say
        sizes = [counted(len(audit.table.rows), "image")]
        if audit.counted != "image":
            sizes.append(counted(int(audit.grid.counts.sum()), audit.counted))
        say(", ".join([*sizes, counted(len(audit.table.factors), "factor")]), "bold")
        for factor in audit.table.factors:
            say(f"  {factor.name}: {counted(len(factor), 'value')}, {factor.kind}, {audit.role(factor.name)}")
        terminal.notes(self.notes)
        for cells in count_maps(audit):
            terminal.map(cells)
        captions = {
            f"Counts are of {audit.counted}s.": audit.counted != "image",
            "Counts are summed over the other factors.": len(audit.table.factors) > 2,
            LEGEND: audit.missing,
        }
        for caption in filter(captions.get, captions):
            say(caption, "dim")
        for line in ["", *describe_unlabelled(audit), *map(describe_tie, audit.ties[:MOST_MAPS])]:
            say(line)
        say(verdict(audit), "bold")
        if words := advice(audit):
            say(words)
        for link in audit.links[:MOST_LINES]:
            say(f"  {describe_link(audit.table, link)}")
        if len(audit.links) > MOST_LINES:
            say(f"  and {len(audit.links) - MOST_LINES:,} more, listed by --json and --out")
        if self.picks:
            self.picks.print(terminal)
        elif len(audit.table.unlabelled) and audit.missing:
            say("A few labels in the missing cells help a great deal. --budget 20 lists images to label.")

    @property
    def next_step(self) -> str:
        return f"{'Once those images are added' if self.audit.links else 'Next'}, run:\n  {self.command}"
