"""Actions that multiply an image by a smooth field: direction of light, vignetting."""

import numpy as np
import torch
from torch import Tensor, nn

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.compiled.base import Steps, copied
from edt_augment.kernels.compiled.gain import Field
from edt_augment.kernels.gain import Gain

FIELD_SIDE = 32


class GainFamily(Family):
    """Each value has a smooth log-gain field; an action divides by one field and multiplies by another.

    Args:
        detailed: whether the log field may be more than a quadratic.
        offset: whether each value also adds a constant, such as haze or a black level.
    """

    name = "gain"
    cost = 3
    stage = Stage.LIGHT
    cue = Cue.COLOURS
    pointwise = True

    def __init__(
        self, factor: Factor, channels: int, *, detailed: bool = False, offset: bool = False
    ) -> None:
        super().__init__(factor, channels, detailed=detailed, offset=offset)
        self.log_fields = nn.Parameter(torch.zeros(len(factor), 1, FIELD_SIDE, FIELD_SIDE))
        self.offsets = nn.Parameter(torch.zeros(len(factor))) if offset else None

    @property
    def form(self) -> str:
        field = "gain field" if self.settings["detailed"] else "gain gradient"
        return field + " and offset" * self.settings["offset"]

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        offsets = None if self.offsets is None else self.offsets[torch.stack([source, target], 1)]
        return [Gain((self.log_fields[target] - self.log_fields[source]).exp(), offsets)]

    def compiled(self) -> Steps:
        fields = np.exp(copied(self.log_fields[:, 0]))
        offsets = np.zeros(len(fields), np.float32) if self.offsets is None else copied(self.offsets)
        return lambda source, target, noise: [Field(fields, offsets, source, target)]
