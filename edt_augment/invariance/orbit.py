"""Orbits: the views of an image that a model is made to treat alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from edt_augment.errors import EdtError
from edt_augment.invariance.group import Group

if TYPE_CHECKING:
    from edt_augment.augmenter import Augmenter

MAX_VIEWS = 1024


def check_view_count(views: int) -> None:
    if views > MAX_VIEWS:
        raise EdtError(
            f"An orbit is limited to {MAX_VIEWS:,} views of each image, got {views:,}. Use a subgroup."
        )


class Orbit(nn.Module, ABC):
    """Makes the `size` views of (B, C, H, W) images."""

    def __init__(self, size: int) -> None:
        super().__init__()
        check_view_count(size)
        self.size = size

    def recolours(self, images: Tensor) -> bool:
        """Whether it must be given these images as they were before their per-channel normalisation."""
        return True

    @abstractmethod
    def forward(self, images: Tensor) -> list[Tensor]:
        """All the views, as one (B, views, C, H, W) tensor per shape: turning an oblong image gives two."""

    @abstractmethod
    def canonical(self, images: Tensor) -> Tensor:
        """One view of each image, the same whichever member of its orbit came in."""

    def single(self, images: Tensor) -> Tensor:
        """The view for a model that takes only one."""
        return self.canonical(images)

    def extra_repr(self) -> str:
        return f"size={self.size}"


class GroupOrbit(Orbit):
    """The orbit under a `Group`: view i is made by `group.elements[i]`."""

    def __init__(self, group: Group) -> None:
        super().__init__(group.order)
        self.group = group

    @abstractmethod
    def take(self, images: Tensor, views: Tensor) -> Tensor:
        """View `views[b]` of image b. The views must all have the same shape."""

    def by_shape(self, images: Tensor) -> list[list[int]]:
        """The view numbers in each tensor that `forward` returns."""
        return [list(range(self.size))]

    def extra_repr(self) -> str:
        return f"{self.group}, size={self.size}"


def template(length: int, slope: float, seed: int, device: torch.device) -> Tensor:
    """Weights along one axis, with which views are scored to choose the canonical one.

    The slope decides, so that similar images get similar poses. The irregular ripple separates any two
    views that differ at all: only identical views tie, and then the choice does not matter.
    """
    dtype = torch.float32 if device.type == "mps" else torch.float64
    steps = torch.arange(length, dtype=dtype, device=device)
    return 1 - slope * (2 * steps + 1 - length) / length + 0.01 * torch.sin((steps + seed) ** 2 + seed)


class LearnedOrbit(Orbit):
    """An image at every value of a learned factor. Made by `augmenter.orbit(name)`.

    It holds a frozen copy of the factor's family and reader. The invariance is only as exact as they are:
    measure what remains with `invariance_error`.
    """

    def __init__(self, augmenter: "Augmenter", name: str) -> None:
        family = augmenter.family(name)
        super().__init__(len(family.factor))
        self.name = name
        self.family = deepcopy(family)
        self.reader = deepcopy(augmenter.reader(name))
        # The commonest value is the one that the family knows best.
        codes = augmenter.grid.seen[:, augmenter.grid.axis(name)]
        self.home = int(np.bincount(codes, augmenter.grid.counts).argmax())
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _at(self, images: Tensor, codes: Iterable[int]) -> list[Tensor]:
        if images.shape[1] != self.family.channels:
            raise EdtError(
                f"{self.name!r} was learned on {self.family.channels}-channel images, got {images.shape[1]} "
                "channels. Convert the images, or fit on images like these."
            )
        with torch.autocast(images.device.type, enabled=False):
            clean = images.to(self.reader.hinge_weight.dtype).clamp(0, 1)
            source = self.reader(clean).argmax(1)
            return [
                self.family(clean, source, torch.full_like(source, code)).to(images.dtype) for code in codes
            ]

    def forward(self, images: Tensor) -> list[Tensor]:
        return [torch.stack(self._at(images, range(self.size)), 1)]

    def canonical(self, images: Tensor) -> Tensor:
        return self._at(images, [self.home])[0]

    def extra_repr(self) -> str:
        return f"{self.name!r}, size={self.size}"
