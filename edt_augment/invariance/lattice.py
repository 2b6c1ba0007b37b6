"""The lattice of subspaces: weights split by which candidate groups fix them (Mouli and Ribeiro, 2021)."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import TypeVar

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from edt_augment.errors import EdtError
from edt_augment.invariance.basis import DenseBasis, fixed_vectors, orbit_numbers
from edt_augment.invariance.elements import TOLERANCE, as_matrices, require_dense
from edt_augment.invariance.group import Group

MAX_CANDIDATES = 8
Item = TypeVar("Item")


@dataclass(frozen=True)
class Block:
    """Some columns of a lattice's basis.

    Attributes:
        invariant_to: the groups that fix them; for a sequence, the positions that may be reordered.
        level: how many candidate groups fix them.
    """

    invariant_to: frozenset[Hashable]
    level: int
    columns: slice

    @property
    def dim(self) -> int:
        return self.columns.stop - self.columns.start


def subsets(candidates: Sequence[Item]) -> Iterator[tuple[Item, ...]]:
    """Every subset, the largest first."""
    if not 1 <= len(candidates) <= MAX_CANDIDATES:
        raise EdtError(
            f"Give 1 to {MAX_CANDIDATES} candidate groups, got {len(candidates)}: every subset is tried. "
            "Join those that hold or fail together."
        )
    return (subset for size in range(len(candidates), -1, -1) for subset in combinations(candidates, size))


class Lattice(DenseBasis):
    """A basis of all weights, in `blocks` of falling level. Each is fixed by its own groups and by no other.

    >>> [block.dim for block in Lattice.named(["rot90", "vflip"], (5, 5)).blocks]
    [6, 1, 9, 9]

    Build one with `of`, `named` or `sequence`.
    """

    def __init__(self, parts: Sequence[tuple[frozenset[Hashable], int, np.ndarray]]) -> None:
        super().__init__(np.concatenate([vectors for _, _, vectors in parts], axis=1))
        ends = accumulate(vectors.shape[1] for _, _, vectors in parts)
        self.blocks = tuple(
            Block(invariant_to, level, slice(end - vectors.shape[1], end))
            for (invariant_to, level, vectors), end in zip(parts, ends, strict=True)
        )

    @classmethod
    def of(cls, groups: Mapping[str, Group]) -> "Lattice":
        """The lattice of any candidate groups that act on the same vectors."""
        to_visit = subsets(list(groups))
        first, *others = groups.values()
        degree = first.degree
        if any(group.degree != degree for group in others):
            raise EdtError("The candidate groups of a lattice must act on the same number of coordinates.")
        require_dense(degree, "A lattice")
        pieces = _pieces(groups)
        back = np.argsort(np.concatenate([piece.coordinates for piece in pieces]))
        parts = []
        for subset in to_visit:
            names = frozenset(subset)
            vectors = block_diag(*(piece.add_block(names) for piece in pieces))[back]
            if vectors.shape[1]:
                parts.append((frozenset[Hashable](names), len(names), vectors))
            if all(piece.is_spanned for piece in pieces):
                break
        return cls(parts)

    @classmethod
    def named(cls, names: Sequence[str], shape: Sequence[int]) -> "Lattice":
        """The lattice of named image groups on a flattened image or kernel of `shape`."""
        return cls.of({name: Group.named(name, shape) for name in candidate_list(names)})

    @classmethod
    def sequence(cls, length: int) -> "Lattice":
        """The lattice of all exchanges of two positions: a constant, then a block for each position."""
        if length < 1:
            raise EdtError(f"A sequence needs at least one position, got length {length}.")
        require_dense(length, "A lattice")
        everywhere = frozenset[Hashable](range(length))
        parts = [(everywhere, math.comb(length, 2), np.full((length, 1), length**-0.5))]
        for position in range(length - 1):
            vector = (np.arange(length) == position)[:, None] - 1 / length
            parts.append((everywhere - {position}, math.comb(length - 1, 2), vector / np.linalg.norm(vector)))
        return cls(parts)

    def solve(self, weights: Tensor) -> Tensor:
        """The coefficients of (..., size) weights. Blocks need not be orthogonal, so it must solve."""
        return weights @ torch.linalg.pinv(self.vectors.double()).T.to(weights.dtype)


def candidate_list(candidates: Sequence[Item]) -> list[Item]:
    if isinstance(candidates, str):
        raise TypeError(f"candidates must be a list, such as {candidates.split('+')}, not one string.")
    return list(candidates)


class _Piece:
    """Coordinates that the groups mix only among themselves. The lattice is built piece by piece."""

    def __init__(self, coordinates: np.ndarray, matrices: dict[str, np.ndarray]) -> None:
        self.coordinates = coordinates
        self._matrices = matrices
        self._blocks: dict[frozenset[str], np.ndarray] = {}

    def _span(self, blocks: list[np.ndarray]) -> np.ndarray:
        columns = np.concatenate([np.empty((len(self.coordinates), 0)), *blocks], axis=1)
        vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
        return vectors[:, values > TOLERANCE]

    def add_block(self, names: frozenset[str]) -> np.ndarray:
        """What `names` fix, orthogonal to the blocks of their strict supersets."""
        identity = np.eye(len(self.coordinates))[None]
        chosen = [matrices for name, matrices in self._matrices.items() if name in names]
        fixed = fixed_vectors(np.concatenate([identity, *chosen]).transpose(0, 2, 1))
        above = self._span([block for other, block in self._blocks.items() if other > names])
        self._blocks[names] = self._span([fixed - above @ (above.T @ fixed)])
        return self._blocks[names]

    @property
    def is_spanned(self) -> bool:
        return self._span(list(self._blocks.values())).shape[1] == len(self.coordinates)


def _pieces(groups: Mapping[str, Group]) -> list[_Piece]:
    if not all(group.is_permutation for group in groups.values()):
        matrices = {name: as_matrices(group.generators) for name, group in groups.items()}
        return [_Piece(np.arange(next(iter(groups.values())).degree), matrices)]
    orbit = orbit_numbers(np.concatenate([group.generators for group in groups.values()]))
    pieces = []
    for number in range(orbit.max() + 1):
        members = np.flatnonzero(orbit == number)
        local = {
            name: np.searchsorted(members, group.generators[:, members]) for name, group in groups.items()
        }
        pieces.append(_Piece(members, {name: as_matrices(moves) for name, moves in local.items()}))
    return pieces
