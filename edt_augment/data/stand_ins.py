"""Letting a fit see unlabelled images, by giving them stand-in labels that match only what they should."""

from dataclasses import replace

import numpy as np

from edt_augment.algebra import Factor, row_ids
from edt_augment.data.columns import EMPTY
from edt_augment.data.table import Table


def with_unlabelled(table: Table) -> Table:
    """`table` with its unlabelled images as kept rows, as far as their domains are known.

    Their mix of classes is unknown, so each domain's get a label of their own, which matches no other. They
    still give looks, and teach the readers. A new site has nothing else to go by, so its images are matched
    with those of all classes at the known sites.
    """
    learned = list(map(table.grid.axis, table.learned))
    pool = table.unlabelled
    pool = pool.select((pool.codes[:, learned] != EMPTY).all(1))
    if not len(pool) or set(table.labels) & set(table.learned):
        return table
    # A column that only matches images is treated like a label where it is empty, or has a new value.
    axes = [
        axis
        for axis, factor in enumerate(table.factors)
        if factor.name in table.labels
        or (axis not in learned and not np.isin(pool.codes[:, axis], table.grid.seen[:, axis]).all())
    ]
    sites = {table.grid.axis(name): table.new_values(name) for name in table.learned}
    is_new = np.any([np.isin(pool.codes[:, axis], new) for axis, new in sites.items()], 0)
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

    def joined(own: np.ndarray, pooled: np.ndarray | None) -> np.ndarray:
        assert pooled is not None
        return np.concatenate([own, pooled, own[partners]])

    return replace(
        table.complete_only(),
        factors=tuple(factors),
        codes=np.concatenate([table.codes, added]),
        rows=joined(table.rows, pool.rows),
        units=joined(table.units, pool.units),
        pair_ids=None if table.pair_ids is None else joined(table.pair_ids, pool.pair_ids),
        numbers={name: each for name, each in table.numbers.items() if table.grid.axis(name) not in axes},
        tags={},
    )
