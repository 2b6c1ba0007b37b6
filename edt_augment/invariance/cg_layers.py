"""Layers that learn which invariances to keep, by `training_hooks.train_cg` or with `CGPenalty`."""

from collections.abc import Hashable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment._support.errors import EdtError
from edt_augment.invariance.candidates import candidate_list
from edt_augment.invariance.lattice import Block, Lattice, SequenceLattice
from edt_augment.invariance.layers import BasisConv2d, BasisLayer, BasisLinear, kernel_shape


class CGLayer(BasisLayer):
    """A layer whose basis is a `Lattice`: it can express any weights, and tells which blocks they use."""

    basis: Lattice

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.basis.blocks

    def block_norms(self) -> Tensor:
        """The Euclidean norm of each block's coefficients. Its gradient at zero is zero."""
        parts = self.coefficients.split([block.dim for block in self.blocks], dim=-1)
        return torch.stack([torch.linalg.vector_norm(part) for part in parts])

    @torch.no_grad()
    def shares(self) -> dict[frozenset[Hashable], float]:
        """Each block's norm relative to the layer's, by what the block is invariant to."""
        relative = F.normalize(self.block_norms(), dim=0).tolist()
        return {block.invariant_to: share for block, share in zip(self.blocks, relative, strict=True)}

    @torch.no_grad()
    def prune(self, threshold: float = 0.01) -> None:
        """Zero the blocks whose share is below `threshold`. The penalty only makes them small."""
        for block, share in zip(self.blocks, self.shares().values(), strict=True):
            if share < threshold:
                self.coefficients[..., block.columns] = 0

    @property
    def invariant_to(self) -> frozenset[Hashable]:
        """The candidates that leave the weights exactly unchanged; for a sequence, the largest tied set."""
        if isinstance(self.basis, SequenceLattice):
            ties = self.basis.ties(self.coefficients.flatten(0, -2).any(0).cpu())
            return frozenset(sorted(ties, key=len)[-1])
        used = [names for names, share in self.shares().items() if share > 0]
        return frozenset.intersection(*used or [self.blocks[0].invariant_to])


class CGLinear(BasisLinear, CGLayer):
    """(..., lattice.size) to (..., out_features)."""

    def __init__(self, lattice: Lattice, out_features: int, bias: bool = True) -> None:
        if not isinstance(lattice, Lattice):
            raise TypeError(
                f"CGLinear needs a Lattice, such as Lattice.named(names, shape), got {lattice!r}."
            )
        super().__init__(lattice, out_features, bias)


class CGConv2d(BasisConv2d, CGLayer):
    """A convolution with a lattice on its kernels.

    >>> CGConv2d(3, 8, 3, ["rot90", "rgb", "vflip"], padding=1)(torch.rand(2, 3, 8, 8)).shape
    torch.Size([2, 8, 8, 8])

    Args:
        candidates: names of image groups ("rgb" belongs in the first layer only), or a `Lattice` on the
            flattened (k, k) or (C, k, k) kernel.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        candidates: Sequence[str] | Lattice,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        if not isinstance(candidates, Lattice):
            names = "+".join(["identity", *candidate_list(candidates)])
            candidates = Lattice.named(candidates, kernel_shape(names, in_channels, kernel_size))
        super().__init__(candidates, in_channels, out_channels, kernel_size, stride, padding, bias)


class CGSequence(CGLayer):
    """(..., length, features) to (..., out_features), with every exchange of two positions as a candidate.

    Args:
        in_features: if given, each feature has its own coefficients. Otherwise the features are summed.
    """

    basis: SequenceLattice
    bias: nn.Parameter

    def __init__(self, length: int, out_features: int, in_features: int | None = None) -> None:
        features = in_features or 1
        super().__init__(Lattice.sequence(length), (out_features, features), length * features, biases=1)
        self.in_features = in_features

    def tie(self, *sets: Iterable[int]) -> None:
        """Make the layer invariant to any reordering within each set of positions, counted from 0.

        >>> layer = CGSequence(5, 8)
        >>> layer.tie([0, 2, 4], [1, 3])
        >>> layer.ties
        ((0, 2, 4), (1, 3))
        """
        self.basis.tie(sets)

    @property
    def ties(self) -> tuple[tuple[int, ...], ...]:
        """The sets of tied positions. Each position is in one."""
        return self.basis.ties()

    def forward(self, sequences: Tensor) -> Tensor:
        expected = (self.basis.size, self.in_features or sequences.shape[-1])
        if sequences.shape[-2:] != expected:
            raise EdtError(
                f"Expected (..., length, features) ending in {expected}, got {tuple(sequences.shape)}."
            )
        flat = sequences.sum(-1) if self.in_features is None else sequences.transpose(-1, -2).flatten(-2)
        return F.linear(flat, self.weight.flatten(1)) + self.bias
