"""Group elements as arrays: permutations of shape (d,) and matrices of shape (d, d)."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from edt_augment._support.errors import EdtError
from edt_augment._support.limits import MAX_DENSE_DEGREE, MAX_GROUP_ORDER, MAX_LISTED_ENTRIES, MAX_TABLE_ORDER

# Loose enough for rotations that were computed in float32.
TOLERANCE = 1e-5


def as_elements(items: Iterable[Any]) -> np.ndarray:
    """Check and stack permutations into (n, d) integers, or matrices into (n, d, d) floats."""
    if isinstance(items, str):
        raise TypeError(f"Expected permutations or matrices, got a string. Use Group.named({items!r}).")
    arrays = [np.asarray(item.detach().cpu() if isinstance(item, torch.Tensor) else item) for item in items]
    shapes = {array.shape for array in arrays}
    if len(shapes) != 1:
        raise EdtError(
            f"A group needs one or more generators of the same shape, got shapes {sorted(shapes)}."
        )
    stack = np.stack(arrays)
    if stack.dtype.kind not in "biuf":
        raise TypeError(
            f"Generators must hold real numbers, got {stack.dtype}. For functions, use Group.from_functions."
        )
    if stack.ndim == 2 and stack.size:
        if (np.sort(stack, axis=1) != np.arange(stack.shape[1])).any():
            raise EdtError(f"A permutation must hold each index from 0 to {stack.shape[1] - 1} exactly once.")
        return stack.astype(np.int32)
    if stack.ndim != 3 or stack.shape[1] != stack.shape[2] or not stack.size:
        raise EdtError(
            f"A generator is a permutation (d,) or a square matrix (d, d), got shape {stack.shape[1:]}. "
            "Pass a list of generators, even if there is only one."
        )
    stack = stack.astype(np.float64)
    if not np.isfinite(stack).all() or (np.abs(np.linalg.slogdet(stack)[1]) > 1e-3).any():
        raise EdtError("A matrix of a finite group has determinant 1 or -1, so these do not generate one.")
    return stack


def require_dense(degree: int, what: str) -> None:
    if degree > MAX_DENSE_DEGREE:
        raise EdtError(
            f"{what} needs a dense matrix on {degree:,} coordinates; the limit is {MAX_DENSE_DEGREE:,}. "
            "Invariant bases and layers of permutation groups have no such limit."
        )


def as_matrices(elements: np.ndarray) -> np.ndarray:
    if elements.ndim == 3:
        return elements
    require_dense(elements.shape[1], "A permutation in matrix form")
    return np.eye(elements.shape[1])[elements]


def identity_like(element: np.ndarray) -> np.ndarray:
    return np.arange(len(element), dtype=element.dtype) if element.ndim == 1 else np.eye(len(element))


def compose(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The element that does `first`, then `second`. A permutation p takes x to x[p]."""
    return first.take(second) if first.ndim == 1 else second @ first


class ElementList:
    """Distinct elements in order of arrival, with look-up in constant time."""

    def __init__(self, elements: Sequence[np.ndarray]) -> None:
        self.items: list[np.ndarray] = []
        self._buckets: dict[int, list[int]] = {}
        self._probe = None
        if elements[0].ndim == 2:
            probe = np.random.default_rng(0).standard_normal(elements[0].shape)
            # Matrices are hashed by one random projection, scaled so that those which agree to TOLERANCE
            # fall into the same bucket or the next.
            self._probe = probe / (np.abs(probe).sum() * TOLERANCE)
        for element in elements:
            self.add(element)

    def _key(self, element: np.ndarray) -> int:
        return hash(element.tobytes()) if self._probe is None else int(np.vdot(self._probe, element) // 1)

    def find(self, element: np.ndarray) -> int:
        """The element's position, or -1."""
        key = self._key(element)
        for bucket in (key, key - 1, key + 1):
            for position in self._buckets.get(bucket, ()):
                if np.abs(self.items[position] - element).max() <= TOLERANCE:
                    return position
        return -1

    def add(self, element: np.ndarray) -> None:
        if self.find(element) < 0:
            self._buckets.setdefault(self._key(element), []).append(len(self.items))
            self.items.append(element)

    def products(self, second: np.ndarray) -> np.ndarray:
        """For each item, the position of "the item, then `second`"."""
        return np.array([self.find(compose(second, first)) for first in self.items])


def closure(generators: np.ndarray) -> ElementList:
    """Every product of the generators, the identity first. Saved layers on `regular()` rely on the order."""
    like = generators[0]
    limit = min(MAX_GROUP_ORDER, max(MAX_LISTED_ENTRIES // like.size, 48))
    found = ElementList([identity_like(like)])
    for element in found.items:
        for generator in generators:
            found.add(compose(generator, element))
        if len(found.items) > limit or (like.ndim == 2 and np.abs(element).max() > 1 / TOLERANCE):
            advice = (
                "Bases and layers need only the generators; for anything else, use a subgroup."
                if like.ndim == 1
                else "It may be infinite: check that each matrix has finite order, to seven digits or more."
            )
            raise EdtError(f"The group has more than {limit:,} elements, too many to list. {advice}")
    return found


def product_table(elements: ElementList) -> np.ndarray:
    """The position of a∘b at [a, b]. It is -1 from the first product that is not among the elements."""
    count = len(elements.items)
    if count > MAX_TABLE_ORDER:
        raise EdtError(
            f"A product table is limited to {MAX_TABLE_ORDER:,} elements, got {count:,}. "
            "Group(generators), its bases and its layers need none."
        )
    table = np.full((count, count), -1)
    looked_up, known = [], []
    for position, element in enumerate(elements.items):
        if table[position, 0] >= 0:
            continue
        table[position] = elements.products(element)
        if table[position].min() < 0:
            break
        looked_up.append(position)
        known.append(position)
        # Row ab is row a indexed by row b, so only about log2(count) rows need real multiplication.
        for b in known:
            for a in looked_up:
                if table[table[a, b], 0] < 0:
                    table[table[a, b]] = table[a, table[b]]
                    known.append(table[a, b])
    return table


def check_axioms(table: Any) -> None:
    """Raise `EdtError`, naming the axiom, unless the square `table` of products describes a group."""
    table = np.asarray(table)
    if table.ndim != 2 or table.shape[0] != table.shape[1] or table.dtype.kind not in "iu":
        raise EdtError(f"A product table is a square array of integers, got {table.dtype} {table.shape}.")
    everyone = np.arange(len(table))
    outside = np.argwhere((table < 0) | (table >= len(table)))
    if len(outside):
        a, b = outside[0]
        raise EdtError(
            f"Not closed: the product of elements {a} and {b} is missing. Group(...) would add it."
        )
    identities = np.flatnonzero((table == everyone).all(1) & (everyone == table.T).all(1))
    if not len(identities):
        raise EdtError("No identity: no element leaves all the others unchanged.")
    invertible = ((table == identities[0]) & (identities[0] == table.T)).any(1)
    if not invertible.all():
        raise EdtError(f"No inverse: nothing undoes element {invertible.argmin()}.")
    _check_associativity(table)


def _check_associativity(table: np.ndarray) -> None:
    """Light's test: if (ab)c = a(bc) holds for two values of a, it holds for their product too."""
    passed = np.zeros(len(table), bool)
    for a, row in enumerate(table):
        if passed[a]:
            continue
        if (table[row] != row[table]).any():
            raise EdtError(f"Not associative: (ab)c differs from a(bc) for a = element {a}.")
        passed[a] = True
        while not passed[products := table[np.ix_(passed, passed)]].all():
            passed[products] = True
