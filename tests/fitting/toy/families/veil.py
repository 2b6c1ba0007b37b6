"""A toy family, as it would stand in `edt_augment/families/`."""

import torch

from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.base import Kernel


class Veil(Kernel):
    def __init__(self, levels, noise):
        self.levels, self.noise = levels, noise

    def __call__(self, images):
        images = images + self.levels[..., None, None]
        if self.noise is not None:
            generators = [torch.Generator().manual_seed(int(seed * 2**24)) for seed in self.noise]
            images = images + 0.02 * torch.stack(
                [torch.randn(images.shape[1:], generator=g) for g in generators]
            )
        return images.clamp(0, 1)


class VeilFamily(Family):
    """Each value adds a level to each channel, and a random action adds noise."""

    name = "veil"
    cost = 0.1
    stage = Stage.LIGHT
    cue = Cue.COLOURS
    pointwise = True

    def __init__(self, factor, channels):
        super().__init__(factor, channels)
        self.register_buffer("levels", torch.zeros(len(factor), channels))

    def kernels(self, source, target, noise=None):
        return [Veil(self.levels[target] - self.levels[source], noise)]
