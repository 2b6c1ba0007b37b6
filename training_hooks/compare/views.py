"""A comparison as a table in the terminal, and as a page."""

import os
from collections import defaultdict
from functools import partial
from typing import Any, Literal

import numpy as np
from rich.console import Console
from rich.table import Table

from edt_augment.toolkit import CellMap, Tile, cell_map, counted, printable, render, write_page
from training_hooks.compare.holding_out import seen_cells
from training_hooks.compare.lines import winner_lines
from training_hooks.compare.results import Comparison
from training_hooks.compare.splits import label_axis
from training_hooks.tasks import Task


def describe(comparison: Comparison) -> str:
    recipe, seeds, unseen = comparison.recipe, len(comparison.seeds), ~comparison.is_seen
    kind, scored = ("unseen", unseen) if unseen.any() else ("seen", ~unseen)
    (height, width), task = comparison.size, comparison.task
    return (
        f"{task.title}{' in %' * (task.sign > 0)} at predicting {comparison.training.labels[0]}, on "
        f"{counted(int(comparison.testing.grid.counts[scored].sum()), 'image')} in "
        f"{counted(int(scored.sum()), f'{kind} cell')}. Model {recipe.model}"
        f"{', pretrained,' * recipe.pretrained}{' frozen,' * recipe.freeze} at "
        f"{width}×{height} px; {counted(recipe.steps, 'step')} of "
        f"{recipe.batch_size}; "
        + (f"mean ± standard deviation of {seeds} seeds." if seeds > 1 else "1 seed.")
    )


def score_rows(comparison: Comparison) -> list[list[str]]:
    """The headings, then a row for each method."""
    figures = {"Worst cell": "worst_cell"}
    if not comparison.is_seen.all():
        figures = {"Unseen cells": comparison.task.metric, **figures}
    if comparison.is_seen.any():
        figures["Seen cells"] = f"seen_{comparison.task.metric}"
    tuned = comparison.trials > 1
    rows = [["Method", *figures, *["Chosen settings"] * tuned]]
    for name, summary in comparison.methods.items():
        settings = ", ".join(f"{key}={value:g}" for key, value in summary["settings"].items())
        scores = (_figure(summary, figure, comparison.task) for figure in figures.values())
        rows.append([name, *scores, *[settings or "defaults"] * tuned])
    return rows


def _figure(summary: dict[str, Any], figure: str, task: Task) -> str:
    numbers = [number for number in (summary[figure], summary[f"{figure}_std"]) if number is not None]
    return " ± ".join(f"{100 * number:.2f}" if task.sign > 0 else f"{number:.4g}" for number in numbers)


def print_comparison(comparison: Comparison, console: Console) -> None:
    headings, *rows = score_rows(comparison)
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    console.print(printable(describe(comparison)), "", table, "", *map(printable, comparison.notes), sep="\n")


def write_comparison_page(path: str | os.PathLike[str], comparison: Comparison, name: str) -> None:
    factors, label = comparison.testing.factors, label_axis(comparison.testing)
    maps = {
        factor.name: _maps(comparison, label, axis) for axis, factor in enumerate(factors) if axis != label
    }
    context = {"description": describe(comparison), "rows": score_rows(comparison), "notes": comparison.notes}
    context["metric"] = comparison.task.title
    write_page(
        path,
        render("compare.html", __package__, name=name, maps=maps, lines=winner_lines(comparison), **context),
    )


def _maps(comparison: Comparison, down: int, across: int) -> dict[str, CellMap]:
    """Each method's map. A tile pools the test cells that have its two values: the unseen ones, if any."""
    grid = comparison.testing.grid
    trained = set(map(tuple, seen_cells(comparison.training)[:, [down, across]].tolist()))
    pools = defaultdict(list)
    for place, (row, column) in enumerate(grid.seen[:, [down, across]].tolist()):
        pools[row, column, bool(comparison.is_seen[place])].append(place)

    task = comparison.task
    largest = max(max(summary["cells"]) for summary in comparison.methods.values()) or 1

    def tile(accuracy: np.ndarray, row: int, column: int) -> Tile:
        unseen = pools[row, column, False]
        chosen = unseen or pools[row, column, True]
        if not chosen:
            return Tile(state="seen" if (row, column) in trained else "unreachable", hint="no test image")
        count = int(grid.counts[chosen].sum())
        share = float(accuracy[chosen] @ grid.counts[chosen] / count)
        state: Literal["fillable", "seen"] = "fillable" if unseen else "seen"
        if task.sign < 0:
            return Tile(
                f"{share:.3g}", state, 1 - share / largest, f"{share:.4g} in {counted(count, 'image')}"
            )
        return Tile(f"{100 * share:.0f}", state, share, f"{share:.1%} of {counted(count, 'image')}")

    return {
        name: cell_map(grid.factors[down], grid.factors[across], partial(tile, np.array(summary["cells"])))
        for name, summary in comparison.methods.items()
    }
