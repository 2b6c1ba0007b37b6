"""Actions that give an image the look of one real image of the target: its stain, tint and contrast."""

import numpy as np
import torch
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.compiled.base import Step, Steps, copied
from edt_augment.kernels.compiled.look import Recolouring, Relooking
from edt_augment.kernels.look import Recolour, Relook, look_size


class LookFamily(Family):
    """A random action takes the look of one of the target's images. An image that stays is left alone.

    Args:
        donors: how many looks each value has.
        alone: whether it also makes the typical image, by going from the source's mean look to the target's.
            Otherwise the earlier parts of a chain do that.

    Attributes:
        looks: (V, donors, F), with the share of each donor's class taken out.
        keep: (F, F), as in `Relook`.
    """

    name = "look"
    cost = 1
    stage = Stage.CAMERA
    cue = Cue.COLOURS
    pointwise = True
    blends = False
    looks: Tensor
    keep: Tensor

    def __init__(self, factor: Factor, channels: int, *, donors: int, alone: bool = False) -> None:
        super().__init__(factor, channels, donors=donors, alone=alone)
        self.alone, size = alone, look_size(channels)
        # `empty`, by which loading a file sees a size that its weights do not bear out.
        self.register_buffer("looks", torch.empty(len(factor), donors, size).zero_())
        self.register_buffer("keep", torch.zeros(size, size))

    @property
    def form(self) -> str:
        return "a donor's look"

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        centres, count = self.looks.mean(1), self.looks.shape[1]
        kernels: list[Kernel] = [Recolour(centres[source], centres[target])] if self.alone else []
        if noise is None:
            return kernels
        donors = self.looks[target, (noise * count).long().clamp_max(count - 1)]
        return [*kernels, Relook(donors - centres[target] @ self.keep, self.keep, source != target)]

    def compiled(self) -> Steps:
        alone, looks, keep = self.alone, copied(self.looks), copied(self.keep)
        centres = looks.mean(1)
        donors = looks - (centres @ keep)[:, None]

        def steps(source: np.ndarray, target: np.ndarray, noise: np.ndarray | None) -> list[Step]:
            typical = [Recolouring(centres.take(source, 0), centres.take(target, 0))] if alone else []
            drawn = [] if noise is None else [Relooking(donors, keep, source, target, noise)]
            return [*typical, *drawn]

        return steps
