"""Actions that change each pixel's colour by itself: tint, camera, stain, exposure."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.colour import LEVELS, ColourTable, Curves, Matrix, compose_affine, look_up
from edt_augment.kernels.compiled.base import NO_NOISE, Step, Steps, copied, products
from edt_augment.kernels.compiled.table import Table, nodes_of
from edt_augment.kernels.compiled.tone import Tone, expose, square

TABLE_SIDE = 9
SPREAD_QUANTILES = 9


class ColourFamily(Family):
    """Each value has a map into a shared frame of colour and one out of it; an action is one after the other.

    Curves are inverted exactly. Matrices and tables have a separate way out, since a value such as "pure red"
    or "grey" has no inverse, and the fit makes the two ways agree.

    Args:
        matrix, curves, table: the parts in use. A table stands alone, and needs RGB.
        levelled: allow for each image's own brightness. Needs curves.
    """

    name = "colour"
    cost = 2
    stage = Stage.CAMERA
    cue = Cue.COLOURS
    pointwise = True
    curves_in: Tensor
    curves_out: Tensor
    spread: Tensor

    def __init__(
        self,
        factor: Factor,
        channels: int,
        *,
        matrix: bool = False,
        curves: bool = False,
        table: bool = False,
        levelled: bool = False,
    ) -> None:
        super().__init__(factor, channels, matrix=matrix, curves=curves, table=table, levelled=levelled)
        self.matrix, self.curves, self.table, self.levelled = matrix, curves, table, levelled
        values = len(factor)
        if matrix:
            self.matrix_in = nn.Parameter(torch.eye(channels, channels + 1).repeat(values, 1, 1))
            self.matrix_out = nn.Parameter(self.matrix_in.detach().clone())
        if curves:
            self.register_buffer("curves_in", torch.linspace(0, 1, LEVELS).repeat(values, channels, 1))
            self.register_buffer("curves_out", self.curves_in.clone())
        if table:
            self.table_in = nn.Parameter(identity_table(TABLE_SIDE).repeat(values, 1, 1, 1, 1))
            self.table_out = nn.Parameter(self.table_in.detach().clone())
        if levelled:
            self.levelling = nn.Parameter(torch.zeros(values, 2))
            self.register_buffer("spread", torch.zeros(values, SPREAD_QUANTILES))

    @property
    def form(self) -> str:
        parts = " and ".join(part for part in ("curves", "matrix", "table") if self.settings[part])
        return f"colour {parts}" + (", levelled" if self.levelled else "")

    def blended(self, factor: Factor, weights: Tensor) -> Self:
        """A spline can overshoot black and white."""
        family = super().blended(factor, weights)
        for name, tensor in family.state_dict().items():
            if name.startswith(("curves", "table")):
                tensor.clamp_(0, 1)
        return family

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        if self.table:
            return [ColourTable(_finer(self.table_in[source])), ColourTable(self.table_out[target])]
        kernels: list[Kernel] = []
        if self.matrix:
            kernels.append(Matrix(compose_affine(self.matrix_out[target], self.matrix_in[source])))
        if not self.curves:
            return kernels
        levelling, curves_out = None, self.curves_out[target]
        if self.levelled:
            # An image that keeps its value keeps its own brightness.
            changes = (source != target)[:, None]
            levelling = self.levelling[source] * changes
            if noise is not None:
                exposure = (look_up(self.spread[target], noise[:, None]) * changes).exp()
                curves_out = (curves_out * exposure[:, None]).clamp_max(1)
        return [Curves(self.curves_in[source], levelling), *kernels, Curves(curves_out)]

    def compiled(self) -> Steps:
        if self.table:
            into, out = nodes_of(_finer(self.table_in)), nodes_of(self.table_out)
            return lambda source, target, _: [Table(into.take(source, 0)), Table(out.take(target, 0))]
        own = {
            name: (square if "matrix" in name else copied)(value) for name, value in self.state_dict().items()
        }

        def steps(source: np.ndarray, target: np.ndarray, noise: np.ndarray | None) -> list[Step]:
            mix: list[Step] = []
            if self.matrix:
                mix = [Tone(weights=products(own["matrix_out"], target, own["matrix_in"], source))]
            if not self.curves:
                return mix
            first, last = Tone(own["curves_in"].take(source, 0)), Tone(own["curves_out"].take(target, 0))
            if self.levelled:
                first.levelling = own["levelling"].take(source, 0)
                drawn = NO_NOISE if noise is None else noise
                expose(last.first, first.levelling, own["spread"], source, target, drawn)
            return [first, *mix, last]

        return steps


def _finer(tables: Tensor) -> Tensor:
    """The product of two tables bends between their nodes, so it is sampled twice as finely."""
    return F.interpolate(tables, 2 * TABLE_SIDE - 1, mode="trilinear", align_corners=True)


def identity_table(side: int) -> Tensor:
    """The (3, side, side, side) table that changes nothing."""
    levels = torch.linspace(0, 1, side)
    return torch.stack(torch.meshgrid(levels, levels, levels, indexing="ij")[::-1])
