"""Each discovered look as a sheet of its images."""

import os
from dataclasses import dataclass

import numpy as np

from edt_augment.data import ImageSource
from edt_augment.discovery.column import Discovery
from edt_augment.discovery.space import balanced_sample
from edt_augment.reports.pages import render, write_page
from edt_augment.reports.pictures import thumbnails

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
        rows = sheet.rows[balanced_sample(sheet.classes, _PICTURES, rng)].tolist()
        pictures = zip(thumbnails(source, rows), map(source.describe, rows), strict=True)
        sheets.append(PictureSheet(sheet.name, len(sheet.rows), list(pictures)))
    return sheets


def write_none_found_page(path: str | os.PathLike[str], name: str, verdict: str) -> None:
    """The audit of data that has no domain, named or found."""
    write_page(path, render("no_looks.html", name=name, verdict=verdict))
