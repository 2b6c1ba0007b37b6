"""Actions that multiply an image by a smooth field: direction of light, vignetting."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from edt_augment.algebra import Factor
from edt_augment.families.base import Family
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.gain import Gain

if TYPE_CHECKING:
    from edt_augment.fitting.context import FitContext
    from edt_augment.fitting.evidence import Evidence

FIELD_SIDE = 33


class GainFamily(Family):
    name = "gain"
    pointwise = True

    def __init__(self, factor: Factor, channels: int, *, knots: int = 4, offset: bool = False) -> None:
        super().__init__(factor, channels, knots=knots, offset=offset)
        self.log_fields = nn.Parameter(torch.zeros(len(factor), 1, FIELD_SIDE, FIELD_SIDE))
        self.offsets = nn.Parameter(torch.zeros(len(factor))) if offset else None

    @classmethod
    def candidates(cls, evidence: "Evidence", context: "FitContext") -> Iterator[Family]:
        return iter(())

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        offsets = (
            None if self.offsets is None else torch.stack([self.offsets[source], self.offsets[target]], 1)
        )
        return [Gain((self.log_fields[target] - self.log_fields[source]).exp(), offsets)]
