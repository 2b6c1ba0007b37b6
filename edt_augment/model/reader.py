"""Telling an image's present value of one factor from a glimpse of it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.algebra.scale import TICK_BITS
from edt_augment.kernels.detail import ZOOMS, detail_features, feature_count, zoom_of
from edt_augment.kernels.subject import POSE_FEATURES, describe

HINGES = 32
DIRECTIONS = 32
LARGEST_SIDE = 256
# The code of an image that a reader cannot place.
UNKNOWN = -1
# What tells a reader when it does not know. With all of them zero, it always answers.
_DOUBTS = ("projection", "centres", "margin")


class Reader(nn.Module):
    """A small network on the statistics of an image's colours and, optionally, on their layout.

    It names a value only if the best logit leads the next by `margin`, and the hidden layer's inputs, after
    that value's `projection`, lie within 1 of its centre.

    Args:
        values: how many values the factor has.
        side: the glimpse is `side` by `side` pixels, whatever the image's size.
        averaged: shrink by averaging, not by picking pixels. Slower, but it sees small things move.
        numbers: the values are bins, and `places` regresses how far an image is from its bin's middle.
        layout: also look at where things are.
        follows: look instead at the one object on a plain background: its place, its size and its shape.
        native: also look at fine detail, allowing for an image whose size is not among these. See `zoom_of`.
    """

    hinge_weight: Tensor
    hinge_bias: Tensor
    projection: Tensor
    centres: Tensor
    margin: Tensor
    places: Tensor | None

    def __init__(
        self,
        values: int,
        channels: int,
        *,
        side: int,
        averaged: bool,
        layout: bool,
        width: int,
        numbers: bool = False,
        follows: bool = False,
        native: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if not (1 <= side <= LARGEST_SIDE and width >= 1):
            raise ValueError(f"no reader has side {side} and width {width}")
        self.side, self.averaged, self.layout, self.follows = side, averaged, layout, follows
        self.settings: dict[str, Any] = {
            "side": side,
            "averaged": averaged,
            "layout": layout,
            "width": width,
            "follows": follows,
        }
        self.native = native
        if native is not None:
            self.settings["native"] = native
        self.register_buffer("hinge_weight", torch.zeros(HINGES, channels))
        self.register_buffer("hinge_bias", torch.zeros(HINGES, 1))
        features = POSE_FEATURES + side * side if follows else HINGES + layout * channels * side * side
        features += 0 if native is None else feature_count(channels) + 1
        self.hidden = nn.Linear(features, width)
        self.output = nn.Linear(width, values)
        for name, shape in zip(_DOUBTS, [(values, DIRECTIONS, width), (values, DIRECTIONS), ()], strict=True):
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("places", torch.zeros(values, width + 1) if numbers else None)
        self.settings |= {"numbers": True} if numbers else {}
        self.register_load_state_dict_pre_hook(_migrate)

    def glimpse(self, images: Tensor) -> Tensor:
        """(B, C, H, W) to (B, C, side * side)."""
        return F.interpolate(images, self.side, mode="area" if self.averaged else "nearest-exact").flatten(2)

    def features(self, images: Tensor) -> Tensor:
        coarse = self.coarse_features(images)
        if self.native is None:
            return coarse
        zoom = math.log2(ZOOMS[zoom_of(images.shape[2], images.shape[3], self.native)])
        return torch.cat([coarse, F.pad(detail_features(images), (0, 1), value=zoom)], 1)

    def coarse_features(self, images: Tensor) -> Tensor:
        if self.follows:
            return describe(images, self.side).to(images.dtype)
        glimpses = self.glimpse(images)
        # Square roots spread the dark end, where a small object or a dim light leaves its evidence.
        statistics = (self.hinge_weight @ glimpses).add_(self.hinge_bias).relu_().mean(-1)
        return (torch.cat([statistics, glimpses.flatten(1)], 1) if self.layout else statistics).sqrt()

    def classify(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(features).relu())

    def forward(self, images: Tensor) -> Tensor:
        """(B, C, H, W) floats in [0, 1] to (B, values) logits."""
        return self.classify(self.features(images))

    def codes(self, images: Tensor, frames: int = 1) -> Tensor:
        """The code of each run of `frames` in (B, C, H, W) floats in [0, 1], or `UNKNOWN`."""
        hidden = self.hidden(self.features(images)).unflatten(0, (-1, frames))
        top, codes = self.output(hidden.relu()).mean(1).topk(2)
        code = codes[:, 0]
        distance = self.distances(hidden.mean(1), code)
        known = (top[:, 0] - top[:, 1] >= self.margin) & (distance <= 1)
        if self.places is not None:
            weights, count = self.places[code], len(self.places)
            place = code + 0.5 + (hidden.relu().mean(1) * weights[:, :-1]).sum(1) + weights[:, -1]
            code = count + ((place.clamp(0, count) + 1) * float(1 << TICK_BITS)).long()
        return torch.where(known, code, UNKNOWN)

    def distances(self, hidden: Tensor, codes: Tensor) -> Tensor:
        """How far the hidden layer's (B, width) inputs lie from the centres of (B,) `codes`."""
        return ((self.projection[codes] @ hidden[..., None])[..., 0] - self.centres[codes]).norm(dim=1)


def _migrate(reader: Reader, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The weights of format 1, in a file or in a model's checkpoint, give a reader that always answers."""
    if f"{prefix}hidden.weight" in state:
        for name in _DOUBTS:
            state.setdefault(prefix + name, torch.zeros_like(getattr(reader, name)))


def hinges_through(images: Tensor) -> tuple[Tensor, Tensor]:
    """Random planes through the colours of (N, C, h, w) images: (HINGES, C) weights, (HINGES, 1) biases."""
    rows, columns = (torch.randint(size, (4096,)) for size in images.shape[2:])
    pixels = images[torch.randint(len(images), (4096,)), :, rows, columns].float().T
    weight = torch.randn(HINGES, len(pixels))
    if len(pixels) > 1:
        # Half of them see hue alone, which otherwise drowns in brightness.
        weight[::2] = 3 * (weight[::2] - weight[::2].mean(1, keepdim=True))
    weight = weight / len(pixels) ** 0.5
    levels = (weight @ pixels).quantile(torch.tensor([0.02, 0.98]), dim=1)
    return weight, -levels[0].lerp(levels[1], 0.8 * torch.rand(HINGES))[:, None]
