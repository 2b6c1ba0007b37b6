"""The lattice of subspaces: weights split by which candidate groups fix them (Mouli and Ribeiro, 2021)."""

import math
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment.invariance.basis import DenseBasis, fixed_vectors, null_vectors, orbit_numbers
from edt_augment.invariance.candidates import candidate_list, subsets
from edt_augment.invariance.elements import as_matrices, require_dense
from edt_augment.invariance.group import Group, common_degree, sequence_positions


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


class Lattice(DenseBasis):
    """A basis of all weights, in `blocks`, the most invariant first.

    >>> [block.dim for block in Lattice.named(["rot90", "vflip"], (5, 5)).blocks]
    [6, 1, 9, 9]

    Build one with `of`, `named` or `sequence`.

    Attributes:
        groups: the candidates, by name. A sequence's are too many to list.
    """

    def __init__(
        self, parts: Sequence[tuple[frozenset[Hashable], int, np.ndarray]], groups: Mapping[str, Group]
    ) -> None:
        super().__init__(np.concatenate([vectors for _, _, vectors in parts], axis=1))
        self.groups = dict(groups)
        ends = accumulate(vectors.shape[1] for _, _, vectors in parts)
        self.blocks = tuple(
            Block(invariant_to, level, slice(end - vectors.shape[1], end))
            for (invariant_to, level, vectors), end in zip(parts, ends, strict=True)
        )

    @classmethod
    def of(cls, groups: Mapping[str, Group]) -> "Lattice":
        """The lattice of any candidate groups that act on the same vectors."""
        to_visit = subsets(list(groups))
        degree = common_degree(groups.values())
        require_dense(degree, "A lattice")
        pieces = _pieces(list(groups.values()), degree)
        back = np.argsort(np.concatenate([piece.coordinates for piece in pieces]))
        permuting = all(group.is_permutation for group in groups.values())
        parts = []
        for subset in to_visit:
            if all(piece.is_spanned() for piece in pieces):
                break
            if permuting:
                orbit = orbit_numbers((p for name in subset for p in groups[name].generators), degree)
                fixed = [_indicators(orbit[piece.coordinates]) for piece in pieces]
            else:
                matrices = [np.eye(degree)[None], *(as_matrices(groups[name].generators) for name in subset)]
                fixed = [fixed_vectors(np.concatenate(matrices).transpose(0, 2, 1))]
            names = frozenset[Hashable](subset)
            blocks = [piece.add_block(names, vectors) for piece, vectors in zip(pieces, fixed, strict=True)]
            if any(block.size for block in blocks):
                parts.append((names, len(names), block_diag(*blocks)[back]))
        return cls(parts, groups)

    @classmethod
    def named(cls, names: Sequence[str], shape: Sequence[int]) -> "Lattice":
        """The lattice of named image groups on a flattened image or kernel of `shape`."""
        return cls.of({name: Group.named(name, shape) for name in candidate_list(names)})

    @staticmethod
    def sequence(length: int) -> "SequenceLattice":
        """The lattice of all exchanges of two positions: a constant, then a block for each position."""
        require_dense(length, "A lattice")
        positions, everywhere = sequence_positions(length), frozenset[Hashable](range(length))
        parts = [(everywhere, math.comb(length, 2), np.full((length, 1), length**-0.5))]
        for position in range(length - 1):
            vector = (positions == position)[:, None] - 1 / length
            parts.append((everywhere - {position}, math.comb(length - 1, 2), vector / np.linalg.norm(vector)))
        return SequenceLattice(parts, {})

    def solve(self, weights: Tensor) -> Tensor:
        """The coefficients of (..., size) weights. Unlike `project`, it allows for oblique blocks."""
        vectors, rows = self.exact, weights.cpu().double().reshape(-1, self.size)
        # There can be more vectors than coordinates; this is the solution of least norm.
        duals = torch.linalg.solve(vectors @ vectors.T, rows, left=False)
        return (duals @ vectors).reshape(*weights.shape[:-1], self.dim).to(weights)


class SequenceLattice(Lattice):
    """The lattice of a sequence, which can also tie any sets of positions.

    A tie gives those positions equal rows in the vectors. So it holds however the layer is trained, and is
    saved with them.
    """

    @torch.no_grad()
    def tie(self, sets: Iterable[Iterable[int]]) -> None:
        """Give the positions of each set their mean weight, for good. Sets that overlap are joined."""
        for given in sets:
            if not isinstance(given, Iterable):
                raise EdtError(f"Give each set of positions as a list, as in tie([0, 1]), not {given!r}.")
            positions = set(map(operator.index, given))
            if not positions <= set(range(self.size)):
                raise EdtError(f"Positions run from 0 to {self.size - 1}, got {sorted(positions)}.")
            rows = [position for tied in self.ties() if positions.intersection(tied) for position in tied]
            self.exact[rows] = self.exact[rows].mean(0)
        self.vectors.copy_(self.exact)

    def ties(self, columns: Tensor | slice = slice(None)) -> tuple[tuple[int, ...], ...]:
        """The sets of positions that the vectors in `columns` treat alike. Each position is in one."""
        sets: dict[bytes, list[int]] = {}
        for position, row in enumerate(self.exact[:, columns].numpy()):
            sets.setdefault(row.tobytes(), []).append(position)
        return tuple(map(tuple, sets.values()))

    def solve(self, weights: Tensor) -> Tensor:
        # Ties make the vectors dependent.
        return (weights.cpu().double() @ torch.linalg.pinv(self.exact).T).to(weights)


class _Piece:
    """Coordinates that the groups mix only among themselves. The lattice is built piece by piece."""

    def __init__(self, coordinates: np.ndarray) -> None:
        self.coordinates = coordinates
        self._fixed: dict[frozenset[Hashable], np.ndarray] = {}
        self._vectors = np.empty((len(coordinates), 0))

    def add_block(self, names: frozenset[Hashable], fixed: np.ndarray) -> np.ndarray:
        """From a basis of what `names` fix, the part orthogonal to what any larger subset fixes."""
        self._fixed = {other: basis for other, basis in self._fixed.items() if len(other) <= len(names) + 1}
        above = [basis for other, basis in self._fixed.items() if other > names]
        self._fixed[names] = fixed
        block = fixed @ null_vectors(np.hstack([fixed[:, :0], *above]).T @ fixed)
        self._vectors = np.hstack([self._vectors, block])
        return block

    def is_spanned(self) -> bool:
        size, count = self._vectors.shape
        return count >= size and not null_vectors(self._vectors.T).size


def _pieces(groups: list[Group], degree: int) -> list[_Piece]:
    if not all(group.is_permutation for group in groups):
        return [_Piece(np.arange(degree))]
    orbit = orbit_numbers((p for group in groups for p in group.generators), degree)
    return [_Piece(np.flatnonzero(orbit == number)) for number in range(orbit.max() + 1)]


def _indicators(orbit: np.ndarray) -> np.ndarray:
    """A unit column for each orbit number, constant on that orbit."""
    numbers, lengths = np.unique(orbit, return_counts=True)
    return (orbit[:, None] == numbers) / np.sqrt(lengths)
