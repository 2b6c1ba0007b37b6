"""Actions that move an image or its object: position, scale, rotation, mirroring and shear."""

from collections.abc import Sequence
from typing import Self, TypeVar

import torch
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.affine import LEAN, POINT, SIZE, STATE, Affine, Border, product, warp_maps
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

    def set_maps(self, maps: Tensor) -> Self:
        """Take each value's map from the canonical frame, as made by `warp_maps`."""
        self.decode.copy_(maps)
        self.encode.copy_(maps.double().inverse())
        return self

    def blended(self, factor: Factor, weights: Tensor) -> Self:
        """Turns are mixed as angles: the mean of two turned maps would shrink the image."""
        maps, weights = self.decode.float(), weights.to(self.decode.device)
        linear = maps[:, POINT, POINT]
        angles = torch.atan2(linear[:, 1, 0] - linear[:, 0, 1], linear[:, 0, 0] + linear[:, 1, 1])
        # Angles add up the short way from value to value. A circle is cut open just before those in the mix.
        order = torch.arange(len(angles), device=angles.device).expand_as(weights)
        if self.factor.kind == "cyclic":
            order = (order + (weights + weights.roll(-1, 1)).argmax(1, keepdim=True) - 1) % len(angles)
        turns = (angles[order].diff(prepend=angles[order[:, :1]]) + torch.pi) % (2 * torch.pi) - torch.pi
        angle = angles[order[:, 0]] + (weights.gather(1, order) * turns.cumsum(1)).sum(1)
        mixed = _turned(angle) @ torch.tensordot(weights, _turned(-angles) @ linear, 1)
        lean = None
        if self.about_object:
            back = torch.eye(2).to(linear) - linear
            lean = float((maps[:, POINT, LEAN] * back).sum() / back.square().sum().clamp_min(1e-12))
        shift = weights @ maps[:, POINT, SIZE].diagonal(dim1=1, dim2=2)
        family = type(self)(factor, self.channels, **self.settings).to(maps.device)
        # Nothing lies between a map and its mirror image, so there the nearer one stands.
        if (linear.det() < 0).any():
            return family.set_maps(maps[weights.argmax(1)])
        return family.set_maps(warp_maps(mixed, shift, lean))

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


def _turned(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)
