"""Letting a fit see unlabelled images, by giving them stand-in labels that match only what they should."""

from dataclasses import replace

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, row_ids
from edt_augment.data.columns import EMPTY
from edt_augment.data.links import find_islands
from edt_augment.data.table import Table


def with_unlabelled(table: Table) -> Table:
    """`table` with its unlabelled images as kept rows, as far as their domains are known.

    Their mix of classes is unknown, so each domain's get a label of their own, which matches no other. They
    still give looks, and teach the readers. A new site has nothing else to go by, so its images are matched
    with those of all classes at the known sites. Raises if even that leaves it with no match.
    """
    sites = {name: table.new_values(name) for name in table.learned if name not in table.labels}
    result = table if set(table.labels) & set(table.learned) else _with_stand_ins(table, sites)
    if any(map(len, sites.values())):
        _require_matched(result.complete_only(), sites)
    return result


def _with_stand_ins(table: Table, sites: dict[str, np.ndarray]) -> Table:
    learned = list(map(table.grid.axis, table.learned))
    pool = table.unlabelled
    pool = pool.select((pool.codes[:, learned] != EMPTY).all(1))
    if not len(pool):
        return table
    # A column that only matches images is treated like a label where it is empty, or has a new value.
    axes = [
        axis
        for axis, factor in enumerate(table.factors)
        if factor.name in table.labels
        or (axis not in learned and not np.isin(pool.codes[:, axis], table.grid.seen[:, axis]).all())
    ]
    is_new = np.any([np.isin(pool.codes[:, table.grid.axis(name)], new) for name, new in sites.items()], 0)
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


def _require_matched(table: Table, sites: dict[str, np.ndarray]) -> None:
    islands = find_islands(table)
    for name, new in sites.items():
        factor, island = table.factors[table.grid.axis(name)], islands[name]
        if len(alone := new[~np.isin(island[new], np.delete(island, new))]):
            shared = [other for other in (*table.learned, *table.pair_by) if other != name]
            fix = f"Give some of them the {listing(shared)} of a labelled image" if shared else "Label some"
            raise EdtError(
                f"The {name!r} {listing(factor.values[code] for code in alone)} cannot be learned: its rows "
                f"lack a value, and match no image with another {name!r}. {fix}, or leave them out."
            )
