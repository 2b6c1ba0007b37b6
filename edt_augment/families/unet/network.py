"""The conditioned U-Net. It does not draw the new image, but says how to get there from the old one."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.algebra import Factor

EMBEDDING = 64
HARMONICS = 6
BENDS = 8
# The coarsest stage is this many times smaller than the input.
STRIDE = 8
ALL_ROWS = slice(None)


class Edit(NamedTuple):
    """Move each pixel by `flow`, then blend in `tint * brightness + offset` by `mask`.

    Attributes:
        flow: (B, 2, h, w) where to fetch from, in x and y, in half sides of the image; None if nothing moves.
        paint: (B, 1 + 2C, H, W) the mask's logit, the tint and the offset.
    """

    flow: Tensor | None
    paint: Tensor


def value_features(count: int, kind: str) -> Tensor:
    """(count, K) features of each code, alike for neighbours unless the values are categorical."""
    if kind == "categorical":
        return torch.eye(count)
    orders = torch.arange(1, min(HARMONICS, count) + 1)
    codes = torch.arange(count)[:, None]
    if kind == "cyclic":
        angles = 2 * math.pi * codes / count * orders
        smooth = torch.cat([angles.cos(), angles.sin()], 1) / orders.repeat(2).sqrt()
    else:
        position = (2 * codes + 1) / count - 1
        smooth = torch.cat([position, (math.pi / 2 * (position + 1) * orders).cos() / orders], 1)
    # A one-hot part lets a code differ from its neighbours. With many values it is weaker.
    return torch.cat([smooth, torch.eye(count) * min(1, 5 / count)], 1)


class ActionEmbedding(nn.Module):
    """Source and target codes to a vector, and to the part of the flow that is the same for every image."""

    features: Tensor
    step_features: Tensor

    def __init__(self, factor: Factor) -> None:
        super().__init__()
        count = len(factor)
        self.register_buffer("features", value_features(count, factor.kind), persistent=False)
        # Indexed by target - source, from the end if negative.
        steps = {
            "categorical": torch.empty(count, 0),
            "cyclic": value_features(count, "cyclic"),
            "ordered": value_features(2 * count - 1, "ordered").roll(count, 0),
        }[factor.kind]
        self.register_buffer("step_features", steps, persistent=False)
        self.mix = nn.Linear(2 * self.features.shape[1] + steps.shape[1], EMBEDDING)
        nn.init.normal_(self.mix.weight, std=0.5)
        self.refine = nn.Linear(EMBEDDING, EMBEDDING)
        self.affine = nn.Parameter(torch.zeros(self.features.shape[1], 6))
        self.bends = nn.Parameter(torch.zeros(self.features.shape[1], 2 * BENDS**2))

    def forward(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        before, after = self.features[source], self.features[target]
        mixed = self.mix(torch.cat([before, after, self.step_features[target - source]], 1))
        change = (after - before)[:, :, None]
        # Sums rather than matrix products, which autocast would round.
        along_x, along_y, shift = (change * self.affine).sum(1).view(-1, 3, 2, 1, 1).unbind(1)
        x, y = (
            torch.linspace(-1, 1, BENDS, dtype=change.dtype, device=change.device),
            torch.linspace(-1, 1, BENDS, dtype=change.dtype, device=change.device)[:, None],
        )
        bends = (change * self.bends).sum(1).view(-1, 2, BENDS, BENDS)
        return mixed + self.refine(F.silu(mixed)), 0.5 * (along_x * x + along_y * y + shift + bends)


class Stage(nn.Module):
    """A convolution whose channels are scaled and shifted by the embedding."""

    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.norm = nn.GroupNorm(1, after, affine=False)
        self.film = nn.Linear(EMBEDDING, 2 * after)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.film(embedding / 2)[:, :, None, None].chunk(2, 1)
        features = self.conv(features)
        return torch.addcmul(shift, self.norm(features).to(features.dtype), 1 + scale).relu_()


def coordinates(height: int, width: int, device: torch.device, rows: slice = ALL_ROWS) -> Tensor:
    """(2, H, W) x and y of the pixels' centres, from -1 at one edge to 1 at the other."""
    x, y = ((2 * torch.arange(side, device=device).float() + 1) / side - 1 for side in (width, height))
    return torch.stack(torch.meshgrid(x, y[rows], indexing="xy"))


class UNet(nn.Module):
    """Three stages down and three up. The finest is kept thin, since it would cost more than all the rest."""

    def __init__(self, factor: Factor, channels: int, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 3 * width]
        self.embedding = ActionEmbedding(factor)
        self.stem = nn.Conv2d(channels + 2, width, 3, padding=1, bias=False)
        self.stem_shift = nn.Linear(EMBEDDING, width)
        self.down = nn.ModuleList(
            Stage(*pair, stride=2) for pair in zip([width, *widths], widths, strict=False)
        )
        self.context = nn.Linear(widths[-1], EMBEDDING)
        self.middle = nn.ModuleList(Stage(widths[-1], widths[-1]) for _ in range(2))
        self.narrow = nn.ModuleList(nn.Conv2d(widths[level + 1], widths[level], 1) for level in (1, 0))
        self.up = nn.ModuleList(Stage(widths[level], widths[level]) for level in (1, 0))
        self.fine = nn.Conv2d(width, width, 1)
        self.flow = nn.Conv2d(widths[1], 2, 3, padding=1)
        self.paint = nn.Conv2d(width, 1 + 2 * channels, 1)
        self.colours = nn.Linear(EMBEDDING, 1 + 2 * channels)
        for head in (self.flow, self.paint, self.colours):
            for parameter in head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor, source: Tensor, target: Tensor, moves: bool = True) -> Edit:
        """The edit for (B, C, H, W) images whose sides are multiples of STRIDE. It is always float32."""
        embedding, common_flow = self.embedding(source, target)
        grid = coordinates(images.shape[2], images.shape[3], images.device)
        grid = grid.expand(images.shape[0], -1, -1, -1)
        inputs = torch.cat([4 * images - 2, 2 * grid], 1).contiguous(memory_format=torch.channels_last)
        finest = features = (self.stem(inputs) + self.stem_shift(embedding)[:, :, None, None]).relu_()
        skips = []
        for stage in self.down:
            features = stage(features, embedding)
            skips.append(features)
        embedding = embedding + self.context(skips.pop().mean((2, 3)))
        for stage in self.middle:
            features = features + stage(features, embedding)
        decoded = []
        for narrow, stage in zip(self.narrow, self.up, strict=True):
            features = stage(_doubled(narrow(features)) + skips.pop(), embedding)
            decoded.append(features)
        features = (self.fine(finest) + _doubled(features)).relu_()
        paint = (self.paint(features) + self.colours(embedding)[:, :, None, None]).float()
        return Edit(self._flow(decoded[0], common_flow) if moves else None, paint)

    @torch.no_grad()
    def close_mask(self) -> None:
        """Never paint anything again."""
        for parameter in (*self.paint.parameters(), *self.colours.parameters()):
            parameter.zero_()
        self.colours.bias[0] = -20

    def _flow(self, features: Tensor, common: Tensor) -> Tensor:
        common = F.interpolate(common, features.shape[2:], mode="bilinear", align_corners=True)
        return common + 0.02 * self.flow(features).float()


def _doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0)
