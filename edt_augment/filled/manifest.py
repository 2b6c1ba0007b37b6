"""The manifest of a filled folder: the given rows, and then the generated ones."""

import csv
import io
import os
from functools import cache
from pathlib import Path

from edt_augment._support.errors import EdtError
from edt_augment.data.roles import FILL_COLUMNS
from edt_augment.data.spreadsheets import as_cell
from edt_augment.filled.filler import Cell
from edt_augment.filled.plan import FillPlan

MANIFEST = "manifest.csv"


def manifest_of(plan: FillPlan) -> bytes:
    table = plan.filler.table
    if clash := [factor.name for factor in table.factors if factor.name in ("image", *FILL_COLUMNS)]:
        raise EdtError(
            f"The new manifest has a column {clash[0]!r} of its own. Rename that factor, and refit."
        )
    values = [[as_cell(value) for value in factor.values] for factor in table.factors]

    def row(file: str, cell: Cell, generated: bool, source: str = "") -> list[str]:
        named = (values[axis][code] for axis, code in enumerate(cell))
        return [file, *named, "true" if generated else "false", source]

    real = _real_files(plan)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", *(as_cell(factor.name) for factor in table.factors), *FILL_COLUMNS])
    writer.writerows(map(row, real, table.codes.tolist(), table.is_generated.tolist()))
    writer.writerows(
        row(plan.file(job), plan.cells[job // plan.per_cell], True, real[source])
        for job, source in enumerate(plan.sources.tolist())
    )
    return text.getvalue().encode(errors="surrogateescape")


def _real_files(plan: FillPlan) -> list[str]:
    if plan.copies:
        return [plan.file(job) for job in range(len(plan.sources), len(plan))]
    out = plan.out.resolve()

    @cache
    def relative(folder: str) -> str:
        real = Path(folder).resolve()
        start = Path(os.path.relpath(real, out) if real.anchor == out.anchor else real).as_posix()
        # With "./" in front, a name such as "=1.png" is no formula.
        return start if start.startswith((".", real.anchor)) else f"./{start}"

    paths = (os.path.split(plan.source.items[row]) for row in plan.filler.table.rows.tolist())
    return [f"{relative(folder)}/{name}" for folder, name in paths]
