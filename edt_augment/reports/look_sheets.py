"""Each discovered look as a sheet of its images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edt_augment.algebra import even_sample
from edt_augment.data import ImageSource
from edt_augment.discovery.column import Discovery
from edt_augment.reports.pages import render
from edt_augment.reports.pictures import thumbnails
from edt_augment.reports.terminal import Terminal
from edt_augment.reports.view import View

_PICTURES = 24
_MOST_SHEETS = 32


@dataclass(frozen=True)
class PictureSheet:
    """A look's name, its number of images, and data URLs of some, each with where it is found."""

    name: str
    size: int
    pictures: list[tuple[str, str]]


def look_sheets(source: ImageSource, found: Discovery) -> list[PictureSheet]:
    """The images are drawn at random, evenly from the classes, so that a sheet does not flatter its look."""
    rng, sheets = np.random.default_rng(0), []
    for sheet in found.sheets[:_MOST_SHEETS]:
        rows = sheet.rows[even_sample(sheet.classes, _PICTURES, rng)].tolist()
        pictures = zip(thumbnails(source, rows), map(source.describe, rows), strict=True)
        sheets.append(PictureSheet(sheet.name, len(sheet.rows), list(pictures)))
    return sheets


@dataclass
class NoLooksView(View):
    """The whole audit of data that has no domain, named or found."""

    name: str
    found: Discovery
    next_step = "So there is no domain to fit. If you know of one, add its column for a hundred images."

    def as_json(self) -> dict[str, Any]:
        return {"discovery": self.found.as_json(), "notes": self.found.notes, "command": None}

    def html(self) -> str:
        return render("no_looks.html", name=self.name, verdict=self.found.notes[0])

    def show(self, terminal: Terminal) -> None:
        terminal.say("\n".join(self.found.notes))
