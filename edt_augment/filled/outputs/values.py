"""The factors of a filled set's images, written as the given table writes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edt_augment.algebra import Factor, name_key
from edt_augment.data import MODEL_MARK, mark_cells
from edt_augment.data.columns import as_list, encode, find_column
from edt_augment.data.roles import OBJECTS, is_named_as_subject
from edt_augment.filled.plan import FillPlan


def written_columns(plan: FillPlan, columns: Mapping[str, Any], rows: np.ndarray) -> dict[str, list[Any]]:
    """For the real images at `rows`, and then for the generated ones.

    Real rows keep their cells, and so do the tags and numbers of generated ones. Their other values take
    the commonest spelling.
    """
    table, origins = plan.filler.table, np.append(rows, plan.source_rows).tolist()

    def copied(name: str) -> list[Any]:
        return list(map(as_list(columns[find_column(name, columns)]).__getitem__, origins))

    result = {}
    for axis, factor in enumerate(table.factors):
        if factor.name not in table.tags:
            result[factor.name] = _changed(plan, axis, copied(factor.name), rows)
        elif not (factor.name == OBJECTS and plan.source.annotations):
            result |= {name: copied(name) for name in table.tags[factor.name].columns}
    # A later split needs these, to keep a patient's real and generated images on one side.
    written = set(map(name_key, result))
    for name in columns:
        if name_key(name) not in written and (name in table.unit_columns or is_named_as_subject(name)):
            result[name] = copied(name)
    if table.model_labelled:
        result[MODEL_MARK] = mark_cells(table.model_labelled, origins)
    return result


def _changed(plan: FillPlan, axis: int, cells: list[Any], rows: np.ndarray) -> list[Any]:
    """A factor's `cells`, with the values that were generated, or read from an image, in their places."""
    table = plan.filler.table
    factor, places = table.factors[axis], np.searchsorted(rows, table.rows)
    spelled = _spelled(factor, [cells[place] for place in places.tolist()])
    for job, source in enumerate(plan.sources.tolist()):
        cell = plan.cell(job)
        if not factor.scale:
            cells[len(rows) + job] = spelled[cell[axis]]
        elif cell[axis] != table.codes[source, axis]:
            cells[len(rows) + job] = plan.filler.values(source, cell, plan.action(job))[factor.name]
    was_read = table.model_labelled.get(factor.name, np.zeros(table.length, bool))[table.rows]
    for place, code in zip(places[was_read], table.codes[was_read, axis], strict=True):
        if cells[place] is None or cells[place] not in factor:
            cells[place] = spelled[code]
    return cells


def _spelled(factor: Factor, cells: list[Any]) -> list[Any]:
    """Each value as `cells` most often spell it; for a bin, its centre."""
    column = None if factor.scale else encode(cells)
    if column is None:
        return list(map(factor.value, range(len(factor))))
    typed = (column.values[code] for code in column.counts.argsort(kind="stable"))
    usual = {factor.code(value): value for value in typed if value in factor}
    return [usual.get(code, value) for code, value in enumerate(factor.values)]
