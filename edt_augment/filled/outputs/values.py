"""The factors of a filled set's images, written as the given table writes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edt_augment.algebra import Factor
from edt_augment.data import MODEL_MARK, mark_cells
from edt_augment.data.columns import as_list, encode, find_column
from edt_augment.data.roles import OBJECTS, is_named_as_subject
from edt_augment.filled.plan import FillPlan


def written_columns(plan: FillPlan, columns: Mapping[str, Any], rows: np.ndarray) -> dict[str, list[Any]]:
    """For the real images at `rows`, and then for the generated ones.

    Real rows keep their cells, and so do the tags and numbers of generated ones. Their other values take
    the commonest spelling.
    """
    table, result = plan.filler.table, {}
    origins = np.append(rows, plan.source_rows).tolist()
    for axis, factor in enumerate(table.factors):
        if factor.name == OBJECTS and plan.source.annotations:
            continue
        for name in table.tags[factor.name].columns if factor.name in table.tags else [factor.name]:
            given = columns[find_column(name, columns)]
            result[name] = cells = list(map(as_list(given).__getitem__, origins))
        if factor.name in table.tags:
            continue
        spelled = (
            list(map(factor.value, range(len(factor))))
            if factor.scale
            else _spelled(factor, given, table.rows)
        )
        for job, source in enumerate(plan.sources.tolist()):
            cell = plan.cell(job)
            if not factor.scale:
                cells[len(rows) + job] = spelled[cell[axis]]
            elif cell[axis] != table.codes[source, axis]:
                cells[len(rows) + job] = plan.filler.values(source, cell, plan.action(job))[factor.name]
        # An empty domain was read from its image.
        read = np.flatnonzero(table.model_labelled.get(factor.name, np.zeros(table.length, bool))[table.rows])
        for place, code in zip(np.searchsorted(rows, table.rows[read]), table.codes[read, axis], strict=True):
            if cells[place] is None or cells[place] not in factor:
                cells[place] = spelled[code]
    # A later split needs these, to keep a patient's real and generated images on one side.
    for name in columns:
        if name not in result and (name in table.unit_columns or is_named_as_subject(name)):
            result[name] = list(map(as_list(columns[name]).__getitem__, origins))
    if table.model_labelled:
        result[MODEL_MARK] = mark_cells(table.model_labelled, origins)
    return result


def _spelled(factor: Factor, given: Any, rows: np.ndarray) -> list[Any]:
    column = encode(given)
    assert column is not None
    column = column.take(rows)
    typed = (column.values[code] for code in column.counts.argsort(kind="stable"))
    usual = {factor.code(value): value for value in typed if value in factor}
    return [usual.get(code, value) for code, value in enumerate(factor.values)]
