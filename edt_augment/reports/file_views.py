"""What a stored augmenter holds, for the terminal, as JSON and as a page. The file may be a stranger's."""

import os
from collections.abc import Mapping
from itertools import islice, product
from typing import Any

import numpy as np

from edt_augment._support.errors import listing
from edt_augment.algebra import Grid
from edt_augment.augmenter import Augmenter
from edt_augment.reports.audit_views import LEGEND, MOST_MAPS, count_map
from edt_augment.reports.cell_map import MOST_VALUES, CellMap
from edt_augment.reports.pages import render, write_page
from edt_augment.reports.terminal import Terminal
from edt_augment.reports.wording import counted

_PROVENANCE = ("version", "seed", "data_sha256", "hashed_images")


def contents(augmenter: Augmenter) -> dict[str, Any]:
    """JSON data. What an older file did not record is None."""
    grid, summary = augmenter.grid, augmenter.summary
    made, figures = (_mapping(summary.get(key)) for key in ("provenance", "factors"))
    return {
        **{key: made.get(key) for key in _PROVENANCE},
        "images": summary.get("images", int(grid.counts.sum())),
        "channels": augmenter.channels,
        "labels": list(augmenter.labels),
        "learned": list(augmenter.learned),
        "factors": {
            factor.name: {
                "kind": factor.kind,
                "values": list(factor.values),
                "form": augmenter.family(factor.name).form if factor.name in augmenter.learned else None,
                "verdict": _mapping(figures.get(factor.name)).get("verdict"),
            }
            for factor in grid.factors
        },
        "cells": {"total": grid.size, "seen": len(grid.seen), "fillable": augmenter.reach().unseen},
        "summary": summary,
    }


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _origin(held: Mapping[str, Any]) -> list[str]:
    fitted = f"Fitted on {held['images']} images with {counted(held['channels'], 'channel')}."
    if held["version"] is None:
        return [fitted, "The library's version, the seed and the hash of the data were not recorded."]
    return [
        fitted,
        f"Made by edt-augment {held['version']}, with seed {held['seed']}.",
        f"SHA-256 of the table and {held['hashed_images']} images: {held['data_sha256']}",
    ]


def _verdicts(held: Mapping[str, Any]) -> list[str]:
    return [f"{name}: {factor['verdict']}" for name, factor in held["factors"].items() if factor["verdict"]]


def _maps(augmenter: Augmenter) -> list[CellMap]:
    axes, reach = range(len(augmenter.factors)), augmenter.reach()
    downs = [augmenter.grid.axis(name) for name in augmenter.labels] or [0]
    pairs = islice(product(downs, [axis for axis in axes if axis not in downs]), MOST_MAPS)
    return [count_map(augmenter.grid, reach, pair, _counts(augmenter.grid, pair)) for pair in pairs]


def _counts(grid: Grid, axes: tuple[int, int]) -> np.ndarray:
    counts = np.zeros([min(len(grid.factors[axis]), MOST_VALUES) for axis in axes], np.int64)
    shown = (grid.seen[:, axes] < MOST_VALUES).all(1)
    np.add.at(counts, tuple(grid.seen[shown][:, axes].T), grid.counts[shown])
    return counts


def _notes(augmenter: Augmenter) -> list[str]:
    notes = augmenter.summary.get("notes")
    return notes if isinstance(notes, list) else []


def print_file(augmenter: Augmenter, terminal: Terminal) -> None:
    held, say = contents(augmenter), terminal.say
    say(f"An augmenter that changes {', '.join(augmenter.learned) or 'nothing'}", "bold")
    for name, factor in held["factors"].items():
        role = factor["form"] or ("label" if name in augmenter.labels else "not changed")
        say(f"  {name}: {role}; {factor['kind']}, {listing(factor['values'])}")
    terminal.notes(_notes(augmenter))
    maps, cells = _maps(augmenter), held["cells"]
    for each in maps:
        terminal.map(each)
    if (missing := cells["total"] - cells["seen"]) and maps:
        say(LEGEND, "dim")
    say()
    say(
        f"It can fill {cells['fillable']:,} of {missing:,} missing cells."
        if missing
        else "No cell is missing."
    )
    for line in [*_verdicts(held), "", *_origin(held)]:
        say(line)


def write_file_page(path: str | os.PathLike[str], augmenter: Augmenter, name: str) -> None:
    held = contents(augmenter)
    html = render(
        "file.html",
        name=name,
        overview=augmenter._repr_html_(),
        verdicts=_verdicts(held),
        origin=_origin(held),
        maps=_maps(augmenter),
        notes=_notes(augmenter),
    )
    write_page(path, html)
