"""Actions that move an image or its object: position, scale, rotation, mirroring and shear."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.affine import STATE, Affine, Border, product
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.compiled.base import Step, Steps, copied
from edt_augment.kernels.compiled.warp import Warp

# Spreads one uniform number evenly over a pixel's square, as a Fibonacci lattice does.
LATTICE = 13


class WarpFamily(Family):
    """An action undoes the source's map and applies the target's, so actions compose exactly.

    Args:
        motion: the kinds of movement, such as "rotation"; none if there are only quarter turns and mirrors.
        about_object: whether the maps pivot on the object rather than on the image's centre.
        border: see `Affine`.
    """

    name = "warp"
    cost = 4
    stage = Stage.POSE
    encode: Tensor
    decode: Tensor

    def __init__(
        self,
        factor: Factor,
        channels: int,
        *,
        motion: Sequence[str] = (),
        about_object: bool = False,
        border: Border | list[float] = "reflect",
    ) -> None:
        super().__init__(factor, channels, motion=list(motion), about_object=about_object, border=border)
        self.motion, self.about_object = tuple(motion), about_object
        self.border: Border = border if isinstance(border, str) else tuple(border)
        self.cue = Cue.OBJECT if border == "background" else Cue.LAYOUT
        self.register_buffer("encode", torch.eye(STATE).repeat(len(factor), 1, 1))
        self.register_buffer("decode", torch.eye(STATE).repeat(len(factor), 1, 1))

    def set_maps(self, maps: Tensor) -> "WarpFamily":
        """Take each value's map from the canonical frame, as made by `warp_maps`."""
        self.decode.copy_(maps)
        self.encode.copy_(maps.double().inverse())
        return self

    @property
    def form(self) -> str:
        *others, last = self.motion or ["quarter turns or mirroring"]
        movement = f"{', '.join(others)} and {last}" if others else last
        whole = self.border != "background" or not (self.about_object or self.motion == ("shift",))
        return f"{movement} of the {'image' if whole else 'object'}"

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        jitter = None
        if noise is not None and (self.motion or self.about_object):
            # Moving every image by part of a pixel gives those that keep their value the same blur.
            jitter = torch.stack([noise, noise * LATTICE], 1).frac() - 0.5
        return [Affine(product(self.decode[target], self.encode[source]), self.border, jitter)]

    def compiled(self) -> Steps:
        encode, decode, lattice = copied(self.encode), copied(self.decode), np.array([1, LATTICE], np.float32)

        def steps(source: np.ndarray, target: np.ndarray, noise: np.ndarray | None) -> list[Step]:
            jitter = None
            if noise is not None and (self.motion or self.about_object):
                jitter = noise[:, None] * lattice % 1 - 0.5
            return [Warp(decode.take(target, 0) @ encode.take(source, 0), self.border, jitter)]

        return steps
