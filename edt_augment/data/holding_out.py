"""Setting rows aside to measure on, so that nothing in them has been trained on."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from edt_augment.algebra import grouped, linked_values, row_ids

# Bounds the search on a large grid with little to spare. Whatever was found by then is valid.
_MOST_CHECKS = 400
# A spread can be measured on no fewer rows.
_LEAST_ROWS = 2


def copy_ids(images: Iterable[np.ndarray]) -> np.ndarray:
    """For each image, the position of the first with the same pixels."""
    first: dict[bytes, int] = {}
    digests = (hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in images)
    return np.fromiter((first.setdefault(digest, row) for row, digest in enumerate(digests)), np.int64)


def tied(*ids: np.ndarray) -> np.ndarray:
    """One id for rows that share any of their `ids`, directly or through other rows. A negative id ties none.

    >>> tied(np.array([7, 7, 8, 9]), np.array([-1, 5, 5, -1])).tolist()
    [0, 0, 0, 3]
    """
    every = np.stack(ids)
    column, rows = np.nonzero(every >= 0)
    return linked_values(rows, row_ids(np.column_stack([column, every[column, rows]])), every.shape[1])


def hold_out(
    units: np.ndarray,
    share: float,
    rng: np.random.Generator,
    *,
    strata: np.ndarray | None = None,
    codes: np.ndarray | None = None,
    groups: Mapping[int, np.ndarray] | None = None,
) -> np.ndarray:
    """A mask of the rows to hold out. It takes whole units, and is empty if none can be spared.

    Args:
        units: (N,) equal for rows that must stay together. Rows of a negative unit are never held out.
        share: of each stratum's rows or, without strata, of the units.
        strata: (N,) ids from 0. Each gives its share, if it has rows enough for both sides.
        codes: (N, F), in place of `strata`. The rest keeps every value of each column.
        groups: (N,) ids for some columns of `codes`. Values that shared groups link stay linked in the rest.
    """
    order = rng.permutation(np.unique(units[units >= 0]))
    if strata is not None:
        return _from_each_stratum(units, order, share, strata)
    codes = np.zeros((len(units), 1), np.int64) if codes is None else codes
    return _keeping_links(units, order, share, codes, groups or {})


def _from_each_stratum(units: np.ndarray, order: np.ndarray, share: float, strata: np.ndarray) -> np.ndarray:
    sizes = np.bincount(strata)
    quota = np.maximum((sizes * share).astype(int), _LEAST_ROWS)
    # The rest keeps at least as many rows as are wanted for holding out.
    wanted, room = np.where(sizes >= 2 * _LEAST_ROWS, quota, 0).tolist(), (sizes - quota).tolist()
    free = units >= 0
    places, starts = grouped(units[free])
    by_unit = strata[free][places].tolist()
    taken = []
    for unit in order.tolist():
        counts = Counter(by_unit[starts[unit] : starts[unit + 1]])
        if any(wanted[part] > 0 for part in counts) and all(room[part] >= counts[part] for part in counts):
            taken.append(unit)
            for part, count in counts.items():
                wanted[part] -= count
                room[part] -= count
    return np.isin(units, taken)


def _keeping_links(
    units: np.ndarray, waiting: np.ndarray, share: float, codes: np.ndarray, groups: Mapping[int, np.ndarray]
) -> np.ndarray:
    # Rows that agree in everything count once, which keeps each check quick.
    kinds = row_ids(np.column_stack([codes, *groups.values()]))
    firsts = np.unique(kinds, return_index=True)[1]

    def structure(held: np.ndarray) -> list[bytes]:
        rest = firsts[np.bincount(kinds[~held], minlength=len(firsts)) > 0]
        values = [np.unique(column) for column in codes[rest].T]
        links = [
            linked_values(codes[rest, axis], ids[rest], codes[firsts, axis].max() + 1)
            for axis, ids in groups.items()
        ]
        return [part.tobytes() for part in values + links]

    held = np.zeros(len(units), bool)
    whole = structure(held)
    wanted = stride = max(1, round(share * len(waiting)))
    for _ in range(_MOST_CHECKS):
        chunk = waiting[: min(stride, wanted)]
        if not len(chunk):
            break
        trial = held | np.isin(units, chunk)
        if structure(trial) == whole:
            held, wanted, stride = trial, wanted - len(chunk), 2 * len(chunk)
        elif len(chunk) > 1:
            stride = len(chunk) // 2
            continue
        waiting = waiting[len(chunk) :]
    return held
