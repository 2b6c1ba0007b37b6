"""The fit report."""

import os
from collections.abc import Mapping
from pathlib import Path

from edt_augment.augmenter import Augmenter
from edt_augment.data import ImageSource, Table
from edt_augment.fitting.evidence import Evidence
from edt_augment.reports.pages import render, write_page
from edt_augment.reports.pictures import Studio


def write_fit_page(
    path: str | os.PathLike[str],
    augmenter: Augmenter,
    source: ImageSource,
    table: Table,
    held_out: Mapping[str, Evidence],
) -> None:
    """Write the report on a fit of `table`. It shows some of the images, so share it as you would them."""
    studio = Studio(augmenter, source, table)
    sections = []
    for name, figures in augmenter.summary["factors"].items():
        evidence, applied = held_out.get(name), name in augmenter.learned
        sections.append(
            {
                "factor": table.factors[table.grid.axis(name)],
                "figures": figures,
                "grid": studio.grid(name) if applied else None,
                "steps": studio.steps(name) if applied else [],
                "pairs": [] if evidence is None else studio.pairs(evidence),
            }
        )
    notes = list(augmenter.summary["notes"])
    if studio.gain > 1:
        notes.append(f"The images are dark, so every picture is shown {studio.gain} times as bright.")
    if augmenter.channels not in (1, 3):
        notes.append(f"Pictures show the first {'band' if augmenter.channels == 2 else 'three bands'}.")
    html = render(
        "fit.html",
        name=Path(path).stem,
        summary=augmenter.summary,
        sections=sections,
        notes=notes,
        small=max(studio.shape) <= 64,
        overview=augmenter._repr_html_(),
    )
    write_page(path, html)
