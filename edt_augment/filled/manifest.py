"""The manifest of a filled folder: the given rows, and then the generated ones."""

import csv
import io
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment.data.columns import encode, find_column
from edt_augment.data.roles import FILL_COLUMNS
from edt_augment.data.spreadsheets import as_cell
from edt_augment.filled.plan import FillPlan

MANIFEST = "manifest.csv"


def manifest_of(plan: FillPlan, columns: Mapping[str, Any]) -> bytes:
    """Real rows keep their values as they stand in `columns`. Generated ones take the commonest spelling."""
    table = plan.filler.table
    if clash := [factor.name for factor in table.factors if factor.name in ("image", *FILL_COLUMNS)]:
        raise EdtError(
            f"The new manifest has a column {clash[0]!r} of its own. Rename that factor, and refit."
        )
    typed, spelled = [], []
    for factor in table.factors:
        column = encode(columns[find_column(factor.name, columns)])
        assert column is not None
        column = column.take(table.rows)
        cells = [as_cell(value) for value in column.values]
        typed.append([cells[code] for code in column.codes.tolist()])
        usual = {
            factor.code(column.values[code]): cells[code] for code in column.counts.argsort(kind="stable")
        }
        spelled.append([usual.get(code, as_cell(value)) for code, value in enumerate(factor.values)])

    real = _real_files(plan)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", *(as_cell(factor.name) for factor in table.factors), *FILL_COLUMNS])
    marks = np.where(table.is_generated, "true", "false").tolist()
    writer.writerows(zip(real, *typed, marks, [""] * len(real), strict=True))
    for job, source in enumerate(plan.sources.tolist()):
        values = map(list.__getitem__, spelled, plan.cells[job // plan.per_cell])
        writer.writerow([plan.file(job), *values, "true", real[source]])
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
