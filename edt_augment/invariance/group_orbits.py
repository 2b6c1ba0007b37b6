"""Orbits under the named image groups, at any size, and under a user's own group.

Their tables are plain attributes. As buffers, `half()` would round them, `to_empty` would wipe them, and DDP
would send them at every step.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment._support.precision import full_precision
from edt_augment.invariance.group import SMALLEST_IMAGE, Group, as_group
from edt_augment.model.orbit import LearnedOrbit, Orbit


class GroupOrbit(Orbit):
    """The orbit under a `Group`: view i is made by `group.elements[i]`."""

    def __init__(self, group: Group) -> None:
        super().__init__(group.order)
        self.group, self.permutes = group, group.is_permutation

    def settings(self) -> dict[str, Any]:
        return {"group": "+".join(self.group.names) or self.group.generators.tolist()}

    @abstractmethod
    def take(self, images: Tensor, numbers: Tensor, turned: bool = False) -> Tensor:
        """View `numbers[b]` of image b. All are in `by_shape`'s first list or, if `turned`, its second."""

    @abstractmethod
    def _scores(self, images: Tensor, numbers: Tensor) -> Tensor:
        """(B, len(numbers)): each view's product with a template, found without making the views."""

    def single(self, images: Tensor, portrait: bool = False) -> Tensor:
        """The view with the best score; in training a random one, so that a model learns every pose."""
        upright, *turned = self.by_shape(images)
        height, width = images.shape[2:]
        if turned and (height < width if portrait else height > width):
            images = images.transpose(2, 3).flip(2)
        if self.training:
            return self.take(images, _drawn(upright, images))
        numbers = torch.tensor(upright, device=images.device)
        return self.take(images, numbers[self._scores(images.detach(), numbers).argmax(1)])

    def extra_repr(self) -> str:
        return f"{self.group}, size={self.size}"


def _drawn(numbers: list[int], images: Tensor) -> Tensor:
    """One of `numbers` for each image, at random."""
    chosen = torch.randint(len(numbers), images.shape[:1], device=images.device)
    return torch.tensor(numbers, device=images.device)[chosen]


def random_views(orbit: Orbit, images: Tensor) -> list[Tensor]:
    """A random view of each image, in each of the shapes that its views have."""
    drawn = [_drawn(numbers, images) for numbers in orbit.by_shape(images)]
    if isinstance(orbit, GroupOrbit):
        return [orbit.take(images, numbers, bool(turned)) for turned, numbers in enumerate(drawn)]
    (views,) = orbit(images)
    return [views[torch.arange(images.shape[0], device=images.device), drawn[0]]]


def _template(length: int, slope: float, seed: int, device: torch.device) -> Tensor:
    """Weights along one axis. A trained canonical model relies on the poses that they choose.

    They are a ramp, so that similar images get similar poses, plus a small irregular ripple that breaks
    ties between different views.
    """
    dtype = torch.float32 if device.type == "mps" else torch.float64
    steps = torch.arange(length, dtype=dtype, device=device)
    return 1 - slope * (2 * steps + 1 - length) / length + 0.01 * torch.sin((steps + seed) ** 2 + seed)


class NamedOrbit(GroupOrbit):
    """Turns, flips and channel orders. A view may transpose, then flip the rows and the columns."""

    def __init__(self, names: str) -> None:
        group = Group.named(names)
        super().__init__(group)
        # Read each element off what it does to the smallest image.
        channel, row, column = np.unravel_index(group.elements.reshape(-1, *SMALLEST_IMAGE), SMALLEST_IMAGE)
        transposed = row[:, 0, 0, 0] != row[:, 0, 0, 1]
        corner = np.stack([row[:, 0, 0, 0], column[:, 0, 0, 0]], axis=1) == 1
        flips = np.where(transposed[:, None], corner[:, ::-1], corner)
        self._moves: list[list[bool]] = np.column_stack([transposed, flips]).tolist()
        self.channels = torch.from_numpy(channel[:, :, 0, 0].copy())
        self._rgb, self._turns = "rgb" in group.names, "rot90" in group.names

    def recolours(self, images: Tensor) -> bool:
        if self._rgb and images.shape[1] != 3:
            raise EdtError(f"'rgb' needs three channels, got {images.shape[1]}. Leave it out of the group.")
        return self._rgb

    def moves_pixels(self, images: Tensor) -> bool:
        return any(map(any, self._moves))

    def by_shape(self, images: Tensor) -> list[list[int]]:
        if not self._turns or images.shape[2] == images.shape[3]:
            return super().by_shape(images)
        return [[n for n in range(self.size) if self._moves[n][0] == turned] for turned in (False, True)]

    def views(self, images: Tensor) -> Iterator[Tensor]:
        for (transposed, *flips), channels in zip(
            self._moves, self.channels.to(images.device, non_blocking=True), strict=True
        ):
            view = images.index_select(1, channels) if self._rgb else images
            view = view.transpose(2, 3) if transposed else view
            axes = [axis for axis, flip in zip((2, 3), flips, strict=True) if flip]
            yield view.flip(axes) if axes else view

    def take(self, images: Tensor, numbers: Tensor, turned: bool = False) -> Tensor:
        transposed, rows, columns = _rows(self._moves, numbers)[:, :, None, None, None].unbind(1)
        if self._rgb:
            images = images.gather(1, _rows(self.channels, numbers)[:, :, None, None].expand_as(images))
        if turned:
            images = images.transpose(2, 3)
        elif self._turns and images.shape[2] == images.shape[3]:
            images = torch.where(~transposed, images, images.transpose(2, 3))
        images = torch.where(rows, images.flip(2), images)
        return torch.where(columns, images.flip(3), images)

    def _scores(self, images: Tensor, numbers: Tensor) -> Tensor:
        channels, height, width = images.shape[1:]
        down, across = _template(height, 0.5, 1, images.device), _template(width, 0.25, 2, images.device)
        # The template is `down` times `across`. Turning or flipping it only reverses or exchanges the two,
        # so one matrix product scores all eight poses.
        rows, columns = [down, down.flip(0)], [across, across.flip(0)]
        if height == width:
            rows, columns = rows + columns, columns + rows
        products = torch.stack(rows) @ images.to(down.dtype) @ torch.stack(columns, 1)
        transposed, flip_rows, flip_columns = _rows(self._moves, numbers).long().unbind(1)
        row = torch.where(transposed == 1, 2 + flip_columns, flip_rows)
        column = torch.where(transposed == 1, 2 + flip_rows, flip_columns)
        scores = products.flatten(2).index_select(2, row * len(columns) + column)
        if self._rgb:
            scores = scores.gather(1, _rows(self.channels, numbers).T.expand_as(scores))
        return (scores * _template(channels, 0.5, 3, images.device)[:, None]).sum(1)


def _rows(table: list[list[bool]] | Tensor, numbers: Tensor) -> Tensor:
    return torch.as_tensor(table, device="cpu").to(numbers.device, non_blocking=True)[numbers]


class CustomOrbit(GroupOrbit):
    """A user's permutations or matrices. Their degree tells whether they act on channels, pixels or both."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self._elements = torch.from_numpy(group.elements)

    def moves_pixels(self, images: Tensor) -> bool:
        return self._elements.shape[1] != images.shape[1]

    def recolours(self, images: Tensor) -> bool:
        return not self.permutes or self._vectors(images).shape[2] != images.shape[2] * images.shape[3]

    def _vectors(self, images: Tensor) -> Tensor:
        """(B, before, degree, after), with the axis that the group acts on in third place."""
        channels, height, width = images.shape[1:]
        pixels, degree = height * width, self._elements.shape[1]
        if degree == channels:
            return images.flatten(2)[:, None]
        if degree == pixels:
            return images.flatten(2)[..., None]
        if degree == channels * pixels:
            return images.flatten(1)[:, None, :, None]
        raise EdtError(
            f"The group acts on {degree:,} coordinates, but these images have {channels} channels, "
            f"{pixels:,} pixels and {channels * pixels:,} values. Build it for their size."
        )

    def _elements_for(self, images: Tensor) -> Tensor:
        return self._elements.to(images.device, None if self.permutes else images.dtype, non_blocking=True)

    def _act(self, elements: Tensor, images: Tensor) -> Tensor:
        """The images under one element each, or under a single one."""
        vectors = self._vectors(images)
        if self.permutes:
            moved = vectors.gather(2, elements.long()[:, None, :, None].expand_as(vectors))
        else:
            with full_precision(images.device):
                moved = elements[:, None] @ vectors
        return moved.reshape(images.shape)

    def views(self, images: Tensor) -> Iterator[Tensor]:
        for element in self._elements_for(images).split(1):
            yield self._act(element, images)

    def take(self, images: Tensor, numbers: Tensor, turned: bool = False) -> Tensor:
        return self._act(self._elements_for(images)[numbers], images)

    def _scores(self, images: Tensor, numbers: Tensor) -> Tensor:
        channels, height, width = images.shape[1:]
        template = _template(channels * height * width, 0.5, 1, images.device)
        template = self._vectors(template.reshape(1, channels, height, width))
        flat, scores = images.flatten(1).to(template.dtype), []
        for element in self._elements_for(template).unbind():
            # (T x)·w equals x·(Tᵀ w), and moving the one template is cheaper than moving every image.
            moved = (
                template.index_copy(2, element.long(), template) if self.permutes else element.T @ template
            )
            scores.append(flat @ moved.flatten())
        return torch.stack(scores, 1)[:, numbers]


def group_orbit(group: Group | str) -> GroupOrbit:
    group = as_group(group)
    return NamedOrbit("+".join(group.names)) if group.names else CustomOrbit(group)


def as_orbit(group: Group | Orbit | str) -> Orbit:
    return group if isinstance(group, Orbit) else group_orbit(group)


def rebuild_orbit(group: str | list | None = None, **learned: Any) -> Orbit:
    """The orbit with these `settings`."""
    if group is None:
        return LearnedOrbit.rebuild(**learned)
    return group_orbit(group if isinstance(group, str) else Group(group))
