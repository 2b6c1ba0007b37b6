"""Orbits: the views of an image that a model is made to treat alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from edt_augment._support.errors import EdtError
from edt_augment._support.precision import full_precision
from edt_augment.algebra import Factor
from edt_augment.families import FAMILIES, Family
from edt_augment.families.chain import Chain
from edt_augment.families.smooth import smoothed
from edt_augment.model.reader import Reader

MAX_VIEWS = 1024


def check_view_count(views: int) -> None:
    if views > MAX_VIEWS:
        raise EdtError(
            f"An orbit is limited to {MAX_VIEWS:,} views of each image, and this one has at least {views:,}. "
            "Use a subgroup, or fewer candidates."
        )


class Orbit(nn.Module, ABC):
    """Makes the `size` views of (B, C, H, W) images."""

    # Whether a view only rearranges the image's values.
    permutes = False

    def __init__(self, size: int) -> None:
        super().__init__()
        check_view_count(size)
        self.size = size

    def recolours(self, images: Tensor) -> bool:
        """Whether it must be given these images as they were before their per-channel normalisation."""
        return True

    def moves_pixels(self, images: Tensor) -> bool:
        return True

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What builds it again, as JSON data."""

    @abstractmethod
    def views(self, images: Tensor) -> Iterator[Tensor]:
        """The views, one (B, C, H, W) batch at a time."""

    def by_shape(self, images: Tensor) -> list[list[int]]:
        """The view numbers, in one list for each shape: turning an oblong image gives two."""
        return [list(range(self.size))]

    def forward(self, images: Tensor) -> list[Tensor]:
        """All the views, as one (B, views, C, H, W) tensor for each shape."""
        views = list(self.views(images))
        return [torch.stack([views[number] for number in numbers], 1) for numbers in self.by_shape(images)]

    @abstractmethod
    def single(self, images: Tensor, portrait: bool = False) -> Tensor:
        """One view of each image. In eval mode it is the same whichever member of the orbit came in.

        Args:
            portrait: which way up an oblong image comes out, if the orbit turns it.
        """

    def extra_repr(self) -> str:
        return f"size={self.size}"


class LearnedOrbit(Orbit):
    """An image at every value of a learned factor. Made by `augmenter.orbit(name)`.

    It holds a frozen copy of the factor's family and reader. The invariance is only as exact as they are:
    measure what remains with `invariance_error`.
    """

    def __init__(self, family: Family, reader: Reader, home: int) -> None:
        """`home` is the code of the value that `single` gives every image."""
        super().__init__(len(family.factor))
        self.name, self.home = family.factor.name, home
        self.family = deepcopy(family).float()
        self.reader = deepcopy(reader).float()
        # safetensors, and so timm's save_for_hf, refuses a U-Net's channels-last weights.
        for weight in self.parameters():
            weight.data = weight.data.contiguous()
        self.requires_grad_(False).eval()

    def settings(self) -> dict[str, Any]:
        return {
            "factor": asdict(self.family.factor),
            "channels": self.family.channels,
            "families": [(part.name, part.settings) for part in self.family.parts],
            "reader": self.reader.settings,
            "home": self.home,
        }

    @classmethod
    def rebuild(cls, factor: dict, channels: int, families: list, reader: dict, home: int) -> Self:
        """The orbit with these `settings`, ready for its weights."""
        known = Factor.from_json(factor)
        family = Chain.of(FAMILIES[name](known, channels, **settings) for name, settings in families)
        return cls(smoothed(family), Reader(len(known), channels, **reader), home)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follows the model to a device, but not to another dtype: 16 bits would misplace a warp."""

        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(moved, recurse)

    def moves_pixels(self, images: Tensor) -> bool:
        return not self.family.pointwise

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def views(self, images: Tensor) -> Iterator[Tensor]:
        return self._at(images, range(self.size))

    def single(self, images: Tensor, portrait: bool = False) -> Tensor:
        return next(self._at(images, [self.home]))

    def _at(self, images: Tensor, codes: Iterable[int]) -> Iterator[Tensor]:
        if images.shape[1] != self.family.channels:
            raise EdtError(
                f"{self.name!r} was learned on {self.family.channels}-channel images, got {images.shape[1]} "
                "channels. Convert the images, or fit on images like these."
            )
        clean = images.float().clamp(0, 1)
        with full_precision(images.device):
            source = self.reader(clean.detach()).argmax(1)
        # They must not start to train when the whole model is unfrozen.
        frozen = {name: weight.detach() for name, weight in self.family.named_parameters()}
        for code in codes:
            with full_precision(images.device):
                view = functional_call(self.family, frozen, (clean, source, torch.full_like(source, code)))
            yield view.to(images.dtype)

    def extra_repr(self) -> str:
        return f"{self.name!r}, size={self.size}"
