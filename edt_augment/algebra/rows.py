"""Grouping the rows of an array of codes."""

from bisect import bisect_left

import numpy as np


def row_ids(codes: np.ndarray) -> np.ndarray:
    """Number the distinct rows of an (N, F) array of codes from 0, in sorted order."""
    keys, bound = np.zeros(len(codes), np.int64), 1
    for column in codes.T:
        size = int(column.max(initial=0)) + 1
        if bound * size >= 2**63:
            # Renumbering keeps the keys inside 64 bits, whatever the size of the grid.
            keys, bound = np.unique(keys, return_inverse=True)[1], len(codes)
        keys, bound = keys * size + column, bound * size
    return np.unique(keys, return_inverse=True)[1]


def find_row(rows: np.ndarray, wanted: list[int]) -> int | None:
    """The position of `wanted` among sorted (N, F) `rows`, if it is there."""
    place = bisect_left(rows, wanted, key=np.ndarray.tolist)
    return place if rows[place : place + 1].tolist() == [wanted] else None


def grouped(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`positions` and `starts`, such that the id `i` stands at `positions[starts[i] : starts[i + 1]]`."""
    return np.argsort(ids, kind="stable"), np.append(0, np.bincount(ids).cumsum())


def turns(ids: np.ndarray) -> np.ndarray:
    """For each of `ids`, how many equal ones stand before it."""
    order = np.argsort(ids, kind="stable")
    result = np.empty(len(ids), np.int64)
    result[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return result


def even_sample(groups: np.ndarray, most: int, rng: np.random.Generator | int = 0) -> np.ndarray:
    """Up to `most` places in `groups`, in order. The largest groups give up theirs first."""
    shuffled = np.random.default_rng(rng).permutation(len(groups))
    return np.sort(shuffled[np.argsort(turns(groups[shuffled]), kind="stable")[:most]])


def adopted(islands: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The result of `linked_values`, with the `new` codes joined to the largest island of the others."""
    joined = islands == np.bincount(np.delete(islands, new), minlength=1).argmax()
    joined[new] = True
    return np.where(joined, joined.argmax(), islands)


def linked_values(values: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` codes, the smallest code that a chain of shared groups links it to."""
    component = np.arange(size)
    while True:
        smallest = np.full(int(groups.max(initial=0)) + 1, size)
        np.minimum.at(smallest, groups, component[values])
        merged = component.copy()
        np.minimum.at(merged, values, smallest[groups])
        merged = merged[merged]
        if np.array_equal(merged, component):
            return component
        component = merged
