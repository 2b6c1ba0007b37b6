"""Orbits: the views of an image that a model is made to treat alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from edt_augment._support.errors import EdtError
from edt_augment._support.precision import full_precision
from edt_augment.swapping import Normalisation

if TYPE_CHECKING:
    from edt_augment.augmenter import Augmenter

MAX_VIEWS = 1024


def check_view_count(views: int) -> None:
    if views > MAX_VIEWS:
        raise EdtError(
            f"An orbit is limited to {MAX_VIEWS:,} views of each image, and this one has at least {views:,}. "
            "Use a subgroup, or fewer candidates."
        )


def check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor) or not images.is_floating_point():
        got = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise TypeError(f"Expected a float tensor of images, ready for the model, got {got}.")
    if images.ndim != 4:
        raise EdtError(
            f"Expected a (B, C, H, W) batch of images, got shape {tuple(images.shape)}. "
            "The result of GInvariantHead.swap is a whole model, not a layer."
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

    def to_undo(self, normalisation: Normalisation, images: Tensor) -> Normalisation:
        """What to undo before making views of these images, and to apply again afterwards."""
        check_images(images)
        return normalisation if self.recolours(images) else Normalisation()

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
        clean = images.to(self.reader.hinge_weight.dtype).clamp(0, 1)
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
