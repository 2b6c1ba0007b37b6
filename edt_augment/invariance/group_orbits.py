"""Orbits under the named image groups, at any size, and under a user's own group."""

import numpy as np
import torch
from torch import Tensor

from edt_augment.errors import EdtError
from edt_augment.invariance.group import SMALLEST_IMAGE, Group, as_group
from edt_augment.invariance.orbit import GroupOrbit, Orbit, template


class NamedOrbit(GroupOrbit):
    """Turns, flips and channel orders. Each view is a transpose, a flip of the rows and one of the columns.

    Args:
        portrait: which way up an oblong image is passed on, where only one view is.
    """

    moves: Tensor
    channels: Tensor

    def __init__(self, names: str, portrait: bool = False) -> None:
        group = Group.named(names)
        super().__init__(group)
        self._rgb = "rgb" in group.names
        self.portrait = portrait
        # Read each element off what it does to the smallest image.
        channel, row, column = np.unravel_index(group.elements.reshape(-1, *SMALLEST_IMAGE), SMALLEST_IMAGE)
        transposed = row[:, 0, 0, 0] != row[:, 0, 0, 1]
        corner = np.stack([row[:, 0, 0, 0], column[:, 0, 0, 0]], axis=1) == 1
        moves = np.column_stack([transposed, np.where(transposed[:, None], corner[:, ::-1], corner)])
        self._moves = [tuple(move) for move in moves.tolist()]
        self._turns = bool(transposed.any())
        self.register_buffer("moves", torch.tensor(self._moves), persistent=False)
        self.register_buffer("channels", torch.tensor(channel[:, :, 0, 0]), persistent=False)

    def recolours(self, images: Tensor) -> bool:
        if self._rgb and images.shape[1] != 3:
            raise EdtError(f"'rgb' needs three channels, got {images.shape[1]}. Leave it out of the group.")
        return self._rgb

    def by_shape(self, images: Tensor) -> list[list[int]]:
        if not self._turns or images.shape[2] == images.shape[3]:
            return super().by_shape(images)
        return [
            [view for view in range(self.size) if self._moves[view][0] == turned] for turned in (False, True)
        ]

    def forward(self, images: Tensor) -> list[Tensor]:
        return [
            torch.stack([self._view(images, view) for view in views], 1) for views in self.by_shape(images)
        ]

    def _view(self, images: Tensor, view: int) -> Tensor:
        transposed, *flips = self._moves[view]
        if self._rgb:
            images = images.index_select(1, self.channels[view])
        if transposed:
            images = images.transpose(2, 3)
        axes = [axis for axis, flip in zip((2, 3), flips, strict=True) if flip]
        return images.flip(axes) if axes else images

    def take(self, images: Tensor, views: Tensor) -> Tensor:
        if len(self.by_shape(images)) == 2 and self.moves[views, 0].any():
            images = images.transpose(2, 3)
        return self._move(images, views)

    def _move(self, images: Tensor, views: Tensor) -> Tensor:
        """`take` without a branch on the data. An oblong image must already be transposed if its view is."""
        transposed, rows, columns = self.moves[views][:, :, None, None, None].unbind(1)
        if self._rgb:
            images = images.gather(1, self.channels[views][:, :, None, None].expand_as(images))
        if self._turns and images.shape[2] == images.shape[3]:
            images = torch.where(~transposed, images, images.transpose(2, 3))
        images = torch.where(rows, images.flip(2), images)
        return torch.where(columns, images.flip(3), images)

    def _stand_up(self, images: Tensor) -> tuple[Tensor, list[int]]:
        """An oblong image turned the preferred way, and the views that leave it so."""
        views, *turned = self.by_shape(images)
        if turned and (images.shape[2] > images.shape[3]) != self.portrait:
            images = images.transpose(2, 3).flip(2)
        return images, views

    def canonical(self, images: Tensor) -> Tensor:
        images, views = self._stand_up(images)
        allowed = torch.tensor(views, device=images.device)
        return self._move(images, allowed[self._scores(images.detach(), allowed).argmax(1)])

    def single(self, images: Tensor) -> Tensor:
        if not self.training:
            return self.canonical(images)
        images, views = self._stand_up(images)
        allowed = torch.tensor(views, device=images.device)
        return self._move(images, allowed[torch.randint(len(views), images.shape[:1], device=images.device)])

    def _scores(self, images: Tensor, views: Tensor) -> Tensor:
        """Each view's product with a template that is brightest at the top left, without making the views."""
        channels, height, width = images.shape[1:]
        down, across = template(height, 0.5, 1, images.device), template(width, 0.25, 2, images.device)
        # The template is an outer product, so the eight poses need only these weights on each axis.
        rows, columns = [down, down.flip(0)], [across, across.flip(0)]
        if height == width:
            rows, columns = rows + columns, columns + rows
        products = torch.stack(rows) @ images.to(down.dtype) @ torch.stack(columns, 1)
        transposed, flip_rows, flip_columns = self.moves[views].long().unbind(1)
        row = torch.where(transposed == 1, 2 + flip_columns, flip_rows)
        column = torch.where(transposed == 1, 2 + flip_rows, flip_columns)
        scores = products.flatten(2).index_select(2, row * len(columns) + column)
        if self._rgb:
            scores = scores.gather(1, self.channels[views].T.expand_as(scores))
        return (scores * template(channels, 0.5, 3, images.device)[:, None]).sum(1)


class CustomOrbit(GroupOrbit):
    """A user's permutations or matrices. Their degree tells whether they act on channels, pixels or both."""

    permutations: Tensor

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        if group.is_permutation:
            self.register_buffer("permutations", torch.from_numpy(group.elements).long(), persistent=False)
        else:
            # Not a buffer, which `half()` would round until it is no longer a group.
            self._matrices = torch.from_numpy(group.elements)

    def recolours(self, images: Tensor) -> bool:
        return not self.group.is_permutation or self._vectors(images).shape[2] != images.shape[2:].numel()

    def _vectors(self, images: Tensor) -> Tensor:
        """(B, before, degree, after), with the axis that the group acts on in third place."""
        channels, height, width = images.shape[1:]
        degree, pixels = self.group.degree, height * width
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

    def take(self, images: Tensor, views: Tensor) -> Tensor:
        vectors = self._vectors(images)
        if self.group.is_permutation:
            moved = vectors.gather(2, self.permutations[views][:, None, :, None].expand_as(vectors))
        else:
            with torch.autocast(images.device.type, enabled=False):
                moved = self._matrices.to(images)[views][:, None] @ vectors
        return moved.reshape(images.shape)

    def forward(self, images: Tensor) -> list[Tensor]:
        first = images.new_zeros(images.shape[:1], dtype=torch.long)
        return [torch.stack([self.take(images, first + view) for view in range(self.size)], 1)]

    def canonical(self, images: Tensor) -> Tensor:
        channels, height, width = images.shape[1:]
        weights = template(channels * height * width, 0.5, 1, images.device)
        first = images.new_zeros(images.shape[:1], dtype=torch.long)
        precise = images.detach().to(weights.dtype)
        scores = [(self.take(precise, first + view).flatten(1) * weights).sum(1) for view in range(self.size)]
        return self.take(images, torch.stack(scores, 1).argmax(1))

    def single(self, images: Tensor) -> Tensor:
        if not self.training:
            return self.canonical(images)
        return self.take(images, torch.randint(self.size, images.shape[:1], device=images.device))


def group_orbit(group: Group | str, portrait: bool = False) -> GroupOrbit:
    group = as_group(group)
    return NamedOrbit("+".join(group.names), portrait) if group.names else CustomOrbit(group)


def as_orbit(group: Group | Orbit | str, portrait: bool = False) -> Orbit:
    return group if isinstance(group, Orbit) else group_orbit(group, portrait)
