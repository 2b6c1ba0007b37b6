"""Everything an augmenter has learned, as one torch module that works on codes."""

from collections.abc import Mapping

from torch import Tensor, nn

from edt_augment.families import Family
from edt_augment.families.smooth import smoothed
from edt_augment.kernels.base import Kernel, run
from edt_augment.model.reader import Reader

# (B,) tensors by a factor's axis.
Columns = Mapping[int, Tensor]


class Actions(nn.Module):
    """A family and a reader for each learned factor, keyed by the factor's axis in the grid.

    Attributes:
        axes: the learned axes, in the order in which their actions are applied.
    """

    def __init__(self, families: Mapping[int, Family], readers: Mapping[int, Reader]) -> None:
        super().__init__()
        self.axes = tuple(sorted(families, key=lambda axis: (families[axis].stage, axis)))
        self.families = nn.ModuleDict({str(axis): smoothed(family) for axis, family in families.items()})
        self.readers = nn.ModuleDict({str(axis): reader for axis, reader in readers.items()})
        self.requires_grad_(False).eval()

    def family(self, axis: int) -> Family:
        return self.families[str(axis)]  # type: ignore[return-value]

    def reader(self, axis: int) -> Reader:
        return self.readers[str(axis)]  # type: ignore[return-value]

    def kernels(self, target: Columns, source: Columns, noise: Columns | None = None) -> list[Kernel]:
        """The actions on the learned factors that `target` has."""
        return [
            kernel
            for axis in self.axes
            if axis in target
            for kernel in self.family(axis).kernels(source[axis], target[axis], (noise or {}).get(axis))
        ]

    def forward(self, images: Tensor, source: Tensor, target: Tensor, noise: Tensor | None = None) -> Tensor:
        """Move (B, C, H, W) floats in [0, 1] from their (B, F) `source` cells to the `target` cells."""
        drawn = None if noise is None else dict(enumerate(noise.T))
        return run(self.kernels(dict(enumerate(target.T)), dict(enumerate(source.T)), drawn), images)
