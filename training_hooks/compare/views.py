"""A comparison as a table in the terminal, and as a page."""

import os
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from edt_augment.reports.cell_map import CellMap, Tile, cell_map
from edt_augment.reports.pages import render, write_page
from edt_augment.reports.wording import counted, printable
from training_hooks.compare.results import Comparison
from training_hooks.scores import among


def describe(comparison: Comparison) -> str:
    recipe, seeds, unseen = comparison.recipe, len(comparison.seeds), ~comparison.is_seen
    height, width = comparison.size
    return (
        f"Accuracy in % at predicting {comparison.training.labels[0]}, on "
        f"{counted(int(comparison.testing.grid.counts[unseen].sum()), 'image')} in "
        f"{counted(int(unseen.sum()), 'unseen cell')}. Model {recipe.model}"
        f"{', pretrained,' * recipe.pretrained} at {width}×{height} px; {counted(recipe.steps, 'step')} of "
        f"{recipe.batch_size}; "
        + (f"mean ± standard deviation of {seeds} seeds." if seeds > 1 else "1 seed.")
    )


def score_rows(comparison: Comparison) -> list[list[str]]:
    """The headings, then a row for each method."""
    figures = {"Worst cell": "worst_cell"}
    if not comparison.is_seen.all():
        figures = {"Unseen cells": "accuracy", **figures}
    if comparison.is_seen.any():
        figures["Seen cells"] = "seen_accuracy"
    tuned = comparison.trials > 1
    rows = [["Method", *figures, *["Chosen settings"] * tuned]]
    for name, summary in comparison.methods.items():
        settings = ", ".join(f"{key}={value:g}" for key, value in summary["settings"].items())
        scores = (_percent(summary, figure) for figure in figures.values())
        rows.append([name, *scores, *[settings or "defaults"] * tuned])
    return rows


def _percent(summary: dict[str, Any], figure: str) -> str:
    spread = summary[f"{figure}_std"]
    return f"{100 * summary[figure]:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}")


def print_comparison(comparison: Comparison, console: Console) -> None:
    headings, *rows = score_rows(comparison)
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    console.print(printable(describe(comparison)), "", table, "", *map(printable, comparison.notes), sep="\n")


def write_comparison_page(path: str | os.PathLike[str], comparison: Comparison, name: str) -> None:
    testing = comparison.testing
    label = testing.grid.axis(testing.labels[0])
    others = [axis for axis in range(len(testing.factors)) if axis != label]
    maps = {
        testing.factors[axis].name: {
            method: _map(comparison, method, label, axis) for method in comparison.runs
        }
        for axis in others
    }
    context = {"description": describe(comparison), "rows": score_rows(comparison), "notes": comparison.notes}
    write_page(path, render("compare.html", __package__, name=name, maps=maps, **context))


def _map(comparison: Comparison, method: str, down: int, across: int) -> CellMap:
    """Each tile pools the test cells that have its two values: the unseen ones, if there are any."""
    grid, accuracy = comparison.testing.grid, np.array(comparison.methods[method]["cells"])

    def tile(row: int, column: int) -> Tile:
        inside = (grid.seen[:, down] == row) & (grid.seen[:, across] == column)
        if not inside.any():
            trained = among(np.array([[row, column]]), pairs)[0]
            return Tile(state="seen" if trained else "unreachable", hint="no test image")
        unseen = inside & ~comparison.is_seen
        chosen = unseen if unseen.any() else inside
        share = float(np.average(accuracy[chosen], weights=grid.counts[chosen]))
        hint = f"{share:.1%} of {counted(int(grid.counts[chosen].sum()), 'image')}"
        return Tile(f"{100 * share:.0f}", "fillable" if unseen.any() else "seen", share, hint)

    pairs = np.unique(comparison.training.grid.seen[:, [down, across]], axis=0)
    return cell_map(grid.factors[down], grid.factors[across], tile)
