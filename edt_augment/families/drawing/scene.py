"""A model of a whole grid of images: it draws any cell, and recognises the cell of an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.families.unet.kernel import on_host
from edt_augment.families.unet.network import coordinates

LAYERS = 12
WIDTH, DEPTH = 64, 3
HARMONICS = 4
RECOGNISER_WIDTHS = (16, 32, 48, 64)
# Nearly all the work of drawing is in the layers, so a CPU keeps the latest: 100 MB of them at 64 px.
KEPT_LAYOUTS = 512
# Elsewhere, this many cells at a time bound the memory.
AT_ONCE = 64


class Scene(nn.Module):
    """An image is a mix of a few layers, each of one colour. Shading is a mix with a dark layer.

    Each factor adds to the layers' colours. Only the factors that move something have a say in where the
    layers lie, so an outline that was seen in one colour can be drawn in all.

    Args:
        counts, kinds: each factor's number of values, and its kind.
        moving: the axes of the factors that move something.
        size: the height and width of the drawings.
    """

    starts: Tensor
    places: Tensor

    def __init__(
        self,
        channels: int,
        counts: Sequence[int],
        kinds: Sequence[str],
        moving: Sequence[int],
        size: Sequence[int],
    ) -> None:
        super().__init__()
        self.counts, self.kinds, self.moving = list(counts), list(kinds), list(moving)
        self.size = (size[0], size[1])
        self.tints = nn.Parameter(torch.empty(sum(counts), LAYERS, channels).zero_())
        self.base_colours = nn.Parameter(0.5 + 0.1 * torch.randn(LAYERS, channels))
        self.register_buffer("starts", torch.tensor([0, *counts[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("places", _place_features(*self.size), persistent=False)
        self.from_place = nn.Linear(self.places.shape[1], WIDTH)
        self.from_cell = nn.Linear(self._cell_features(self.starts[None] * 0).shape[1], WIDTH * (DEPTH + 1))
        self.hidden = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(DEPTH))
        self.to_layers = nn.Linear(WIDTH, LAYERS)
        self.recogniser = _recogniser(channels, self.size, sum(counts))

    def forward(self, cells: Tensor) -> Tensor:
        """(B, C, H, W) drawings of (B, F) cells."""
        colours = self.colours(cells)
        if on_host(cells) and len(cells) and not self.to_layers.weight.requires_grad:
            weights, layouts = self.to_layers.weight.numpy().tobytes(), cells[:, self.moving].tolist()
            asked = zip(colours, layouts, cells.split(1), strict=True)
            drawn = torch.stack(
                [own @ _layers(_Layout(weights, tuple(key), self, cell)) for own, key, cell in asked]
            )
        else:
            drawn = colours @ torch.cat([self.layers(part, self.places) for part in cells.split(AT_ONCE)])
        return drawn.unflatten(2, self.size).clamp(0, 1)

    def layers(self, cells: Tensor, places: Tensor) -> Tensor:
        """(B, LAYERS, P) each layer's share of some pixels, given by their P or (B, P) rows of `places`."""
        first, *shifts = self.from_cell(self._cell_features(cells))[:, None].chunk(DEPTH + 1, 2)
        features = (self.from_place(places) + first).relu_()
        for linear, shift in zip(self.hidden, shifts, strict=True):
            features = linear(features).add_(shift).relu_()
        return (4 * self.to_layers(features)).mT.softmax(1)

    def colours(self, cells: Tensor) -> Tensor:
        """(B, C, LAYERS)"""
        return (self.base_colours + self.tints[cells + self.starts].sum(1)).mT

    def logits(self, images: Tensor) -> tuple[Tensor, ...]:
        """For each factor, the (B, values) logits of images of the drawings' size."""
        centred = (4 * images - 2).contiguous(memory_format=torch.channels_last)
        return self.recogniser(centred).split(self.counts, 1)

    def recognise(self, images: Tensor) -> Tensor:
        """(B, F) cells."""
        return torch.stack([each.argmax(1) for each in self.logits(images)], 1)

    def _cell_features(self, cells: Tensor) -> Tensor:
        each = [_value_features(cells[:, axis], self.counts[axis], self.kinds[axis]) for axis in self.moving]
        # The zeros give the first layer an input where nothing moves.
        return torch.cat([torch.zeros_like(cells[:, :1]), *each], 1).to(self.tints.dtype)


def contrast(images: Tensor) -> Tensor:
    """(B, 1, 1, 1) the mean absolute error of drawing each image in its mean colour."""
    return (images - images.mean((2, 3), keepdim=True)).abs().mean((1, 2, 3), keepdim=True)


@dataclass(frozen=True)
class _Layout:
    """Equal for cells that differ only in colour, in scenes whose last `weights` are equal."""

    weights: bytes
    codes: tuple[int, ...]
    scene: Scene = field(compare=False)
    cell: Tensor = field(compare=False)


@lru_cache(KEPT_LAYOUTS)
def _layers(layout: _Layout) -> Tensor:
    return layout.scene.layers(layout.cell, layout.scene.places)[0]


def _value_features(codes: Tensor, count: int, kind: str) -> Tensor:
    """Values in an order share their features, so that a drawing follows from its neighbours'."""
    if kind == "ordered":
        return (codes[:, None] - (count - 1) / 2) / max((count - 1) / 4, 3.5)
    if kind == "cyclic":
        angles = 2 * math.pi / count * codes
        return 2 * torch.stack([angles.cos(), angles.sin()], 1)
    return F.one_hot(codes, count).float()


def _place_features(height: int, width: int) -> Tensor:
    """(height * width, K) each pixel's coordinates, and a few slow waves of them."""
    grid, orders = coordinates(height, width, torch.device("cpu")).flatten(1).T, torch.arange(HARMONICS) + 1
    angles = 0.75 * math.pi * grid[:, :, None] * orders
    return torch.cat([2 * grid, (angles.sin() / orders).flatten(1), (angles.cos() / orders).flatten(1)], 1)


def _recogniser(channels: int, size: tuple[int, int], outputs: int) -> nn.Sequential:
    stages: list[nn.Module] = []
    for before, after in pairwise((channels, *RECOGNISER_WIDTHS)):
        stages += [nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.ReLU()]
    places = math.prod(math.ceil(side / 2 ** len(RECOGNISER_WIDTHS)) for side in size)
    head = nn.Linear(places * RECOGNISER_WIDTHS[-1], 128), nn.ReLU(), nn.Linear(128, outputs)
    return nn.Sequential(*stages, nn.Flatten(), *head)
