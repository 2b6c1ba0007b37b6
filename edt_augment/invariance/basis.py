"""The Reynolds operator, and orthonormal bases of the weights that a group fixes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from edt_augment._support.errors import EdtError
from edt_augment._support.limits import MAX_EQUIVARIANT_WEIGHTS
from edt_augment.invariance.elements import TOLERANCE, as_matrices, require_dense
from edt_augment.invariance.group import Group, require_group


class Basis(nn.Module, ABC):
    """`dim` orthonormal vectors of length `size`. Calling it takes (..., dim) coefficients to (..., size)."""

    size: int
    dim: int

    @abstractmethod
    def project(self, inputs: Tensor) -> Tensor:
        """The (..., dim) inner products of (..., size) inputs with the vectors."""

    def matrix(self) -> Tensor:
        """The vectors as the columns of a (size, dim) float64 matrix."""
        require_dense(self.dim, "Writing out this basis")
        return self(torch.eye(self.dim, dtype=torch.float64, device=next(self.buffers()).device)).T

    def extra_repr(self) -> str:
        return f"size={self.size}, dim={self.dim}"


class OrbitBasis(Basis):
    """The normalised indicators of a permutation group's orbits, held as one orbit number per coordinate."""

    orbit: Tensor
    lengths: Tensor

    def __init__(self, permutations: Iterable[np.ndarray], size: int) -> None:
        super().__init__()
        orbit = torch.from_numpy(orbit_numbers(permutations, size)).long()
        self.register_buffer("orbit", orbit, persistent=False)
        self.register_buffer("lengths", orbit.bincount(), persistent=False)
        self.size, self.dim = size, len(self.lengths)

    def forward(self, coefficients: Tensor) -> Tensor:
        return (coefficients * self.lengths.to(coefficients.dtype).rsqrt()).index_select(-1, self.orbit)

    def project(self, inputs: Tensor) -> Tensor:
        # A long sum in half precision would lose its later terms.
        wide = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        sums = wide.new_zeros(*wide.shape[:-1], self.dim).scatter_add(-1, self.orbit.expand_as(wide), wide)
        return (sums * self.lengths.to(sums.dtype).rsqrt()).to(inputs.dtype)


class DenseBasis(Basis):
    """Explicit vectors. They go into the `state_dict`, as a solver's choice varies between machines.

    The buffer is float32, since MPS has no float64. `exact` keeps every digit, on the CPU.
    """

    vectors: Tensor

    def __init__(self, vectors: np.ndarray) -> None:
        super().__init__()
        self.size, self.dim = vectors.shape
        self.exact = torch.from_numpy(np.ascontiguousarray(vectors))
        self.register_buffer("vectors", self.exact.float())
        self.register_load_state_dict_post_hook(_follow_loaded)

    def _like(self, tensor: Tensor) -> Tensor:
        return (self.exact if tensor.dtype == torch.float64 else self.vectors).to(tensor)

    def forward(self, coefficients: Tensor) -> Tensor:
        return coefficients @ self._like(coefficients).T

    def project(self, inputs: Tensor) -> Tensor:
        return inputs @ self._like(inputs)


def _follow_loaded(basis: DenseBasis, _: object) -> None:
    """Vectors that another machine's solver chose replace this one's."""
    loaded = basis.vectors.cpu().double()
    if not torch.allclose(loaded, basis.exact, atol=1e-6):
        basis.exact = loaded


def orbit_numbers(permutations: Iterable[np.ndarray], size: int) -> np.ndarray:
    """Number the classes of `size` coordinates that permutations connect, in order of their first member."""
    orbit, count = np.arange(size, dtype=np.int32), size
    # Merging by one generator at a time keeps the graph small.
    for permutation in permutations:
        edges = csr_array((np.ones(size, bool), (orbit, orbit[permutation])), (count, count))
        count, merged = connected_components(edges, directed=False)
        orbit = merged[orbit]
    return orbit


def fixed_vectors(matrices: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the vectors which every one of (n, d, d) matrices leaves unchanged."""
    return null_vectors((matrices - np.eye(matrices.shape[1])).reshape(-1, matrices.shape[1]))


def null_vectors(rows: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span what is orthogonal to the rows. It is quicker than an SVD."""
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return vectors[:, values < TOLERANCE**2 * values.max(initial=1)]


def reynolds(group: Group) -> Tensor:
    """The mean of the group's matrices: a (d, d) float64 projection onto the vectors that it fixes."""
    if not require_group(group).is_permutation:
        return torch.from_numpy(group.elements.mean(0))
    require_dense(group.degree, "The Reynolds operator")
    orbit = orbit_numbers(group.generators, group.degree)
    return torch.from_numpy((orbit[:, None] == orbit) / np.bincount(orbit)[orbit])


def invariant_basis(group: Group) -> Basis:
    """A basis of the w for which w·x is the same all over each orbit: the left 1-eigenspace of `reynolds`.

    >>> invariant_basis(Group.named("rot90", (3, 28, 28))).dim
    588
    """
    if require_group(group).is_permutation:
        return OrbitBasis(group.generators, group.degree)
    require_dense(group.degree, "The basis of a matrix group")
    return DenseBasis(fixed_vectors(group.generators.transpose(0, 2, 1)))


def equivariant_basis(group_in: Group, group_out: Group) -> Basis:
    """A basis of the row-major (out, in) matrices W with `T_out @ W == W @ T_in`.

    The two groups' generators are paired by position.
    """
    inputs, outputs = require_group(group_in).generators, require_group(group_out).generators
    if len(inputs) != len(outputs):
        raise EdtError(
            f"Generators are paired by position, but the input group has {len(inputs)} and the output group "
            f"{len(outputs)}. Give the output one for each, the identity where it should not move."
        )
    size = group_in.degree * group_out.degree
    if size > MAX_EQUIVARIANT_WEIGHTS:
        raise EdtError(
            f"An equivariant map is limited to {MAX_EQUIVARIANT_WEIGHTS:,} weights, got {size:,}. "
            "Use a convolution."
        )
    if group_in.is_permutation and group_out.is_permutation:
        paired = zip(outputs, inputs, strict=True)
        return OrbitBasis(((out[:, None] * len(into) + into).ravel() for out, into in paired), size)
    require_dense(size, "An equivariant basis of a matrix group")
    paired = zip(as_matrices(outputs), as_matrices(inputs), strict=True)
    return DenseBasis(fixed_vectors(np.stack([np.kron(out, np.linalg.inv(into).T) for out, into in paired])))
