"""Actions that move an image or its object: position, scale, rotation, mirroring and shear."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.affine import STATE, Affine, Border, product
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.compiled.base import Steps, copied, products
from edt_augment.kernels.compiled.warp import Warp

Noise = TypeVar("Noise")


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
        return [Affine(product(self.decode[target], self.encode[source]), self.border, self._jitter(noise))]

    def compiled(self) -> Steps:
        encode, decode = copied(self.encode), copied(self.decode)
        return lambda source, target, noise: [
            Warp(products(decode, target, encode, source), self.border, self._jitter(noise))
        ]

    def _jitter(self, noise: Noise) -> Noise | None:
        """Moving every image by part of a pixel gives those that keep their value the same blur."""
        return noise if self.motion or self.about_object else None
