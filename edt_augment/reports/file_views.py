"""What a stored augmenter holds, for the terminal, as JSON and as a page. The file may be a stranger's."""

from collections.abc import Mapping
from itertools import islice, product
from typing import Any

from edt_augment._support.errors import listing
from edt_augment.augmenter import Augmenter
from edt_augment.reports.audit_views import LEGEND, MOST_MAPS, count_map
from edt_augment.reports.cell_map import CellMap
from edt_augment.reports.pages import render
from edt_augment.reports.terminal import Terminal
from edt_augment.reports.view import View
from edt_augment.reports.wording import counted

_PROVENANCE = ("version", "seed", "data_sha256", "hashed_images")


class FileView(View):
    def __init__(self, name: str, augmenter: Augmenter) -> None:
        self._name, self._augmenter = name, augmenter
        self._held = held = _contents(augmenter)
        self._notes = notes if isinstance(notes := augmenter.summary.get("notes"), list) else []
        self._verdicts = [f"{key}: {it['verdict']}" for key, it in held["factors"].items() if it["verdict"]]

    def as_json(self) -> dict[str, Any]:
        return self._held

    def html(self) -> str:
        return render(
            "file.html",
            name=self._name,
            overview=self._augmenter._repr_html_(),
            verdicts=self._verdicts,
            origin=_origin(self._held),
            maps=_maps(self._augmenter),
            notes=self._notes,
        )

    def show(self, terminal: Terminal) -> None:
        held, say = self._held, terminal.say
        say(f"An augmenter that changes {', '.join(held['learned']) or 'nothing'}", "bold")
        for name, factor in held["factors"].items():
            role = factor["form"] or ("label" if name in held["labels"] else "not changed")
            say(f"  {name}: {role}; {factor['kind']}, {listing(factor['values'])}")
        terminal.notes(self._notes)
        maps, cells = _maps(self._augmenter), held["cells"]
        for each in maps:
            terminal.map(each)
        if (missing := cells["total"] - cells["seen"]) and maps:
            say(LEGEND, "dim")
        filled = f"It can fill {cells['fillable']:,} of {missing:,} missing cells."
        for line in ["", filled if missing else "No cell is missing.", *self._verdicts, "", *_origin(held)]:
            say(line)


def _contents(augmenter: Augmenter) -> dict[str, Any]:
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


def _maps(augmenter: Augmenter) -> list[CellMap]:
    axes, reach = range(len(augmenter.factors)), augmenter.reach()
    downs = [augmenter.grid.axis(name) for name in augmenter.labels] or [0]
    pairs = islice(product(downs, [axis for axis in axes if axis not in downs]), MOST_MAPS)
    return [count_map(augmenter.grid, reach, pair) for pair in pairs]
