"""Letting a fit see unlabelled images, by giving them stand-in labels that match only what they should."""

from dataclasses import replace

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, row_ids
from edt_augment.data.columns import EMPTY
from edt_augment.data.table import Table


def with_unlabelled(table: Table) -> Table:
    """`table` with its unlabelled images as kept rows, as far as their domains are known.

    Their mix of classes is unknown, so each domain's get a label of their own, which matches no other. They
    still give looks, and teach the readers. A new site has nothing else to go by, so its images are matched
    with those of all classes at the known sites.
    """
    axes = [table.grid.axis(name) for name in table.labels]
    pool = table.unlabelled
    pool = pool.select((np.delete(pool.codes, axes, axis=1) != EMPTY).all(1))
    new = {
        table.grid.axis(name): table.new_values(name) for name in table.learned if name not in table.labels
    }
    if not len(pool) or set(table.labels) & set(table.learned):
        _require_no_site(table, new)
        return table
    is_new = np.any([np.isin(pool.codes[:, axis], codes) for axis, codes in new.items()], 0)
    stand_ins = np.where(is_new, 0, 1 + row_ids(np.delete(pool.codes, axes, axis=1)))
    if table.pair_ids is not None:
        stand_ins[:] = 0
    partners = np.arange(len(table.rows) * is_new.any())
    stand_ins = np.concatenate([stand_ins, np.zeros_like(partners)])
    added = np.concatenate([pool.codes, table.codes[partners]])
    factors = list(table.factors)
    for axis in axes:
        added[:, axis] = len(factors[axis]) + stand_ins
        factors[axis] = Factor(factors[axis].name, tuple(range(added[:, axis].max() + 1)))

    def joined(name: str) -> np.ndarray:
        own = getattr(table, name)
        return own if own is None else np.concatenate([own, getattr(pool, name), own[partners]])

    return replace(
        table.complete_only(),
        factors=tuple(factors),
        codes=np.concatenate([table.codes, added]),
        rows=joined("rows"),
        units=joined("units"),
        pair_ids=joined("pair_ids"),
        numbers={name: numbers for name, numbers in table.numbers.items() if name not in table.labels},
        tags={},
    )


def _require_no_site(table: Table, new: dict[int, np.ndarray]) -> None:
    for axis, codes in new.items():
        if len(codes):
            factor = table.factors[axis]
            raise EdtError(
                f"The {factor.name!r} {listing([factor.values[code] for code in codes])} cannot be learned "
                "from unlabelled images here. Give those images every other domain, and learn no label."
            )
