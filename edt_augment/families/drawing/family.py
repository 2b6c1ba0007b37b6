"""Acting on an image by recognising its cell, and drawing the part that differs in another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.formats import to_unit_tensor
from edt_augment._support.precision import full_precision
from edt_augment.algebra import Factor
from edt_augment.families.base import Family, Stage
from edt_augment.families.drawing.scene import Scene, contrast
from edt_augment.families.unet.frames import ImageFrame
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.tiles import overview

# Where two drawings differ by less than the first, the image is kept; from the second on, it is replaced.
SAME, DIFFERENT = 0.01, 0.04
# An image is like its cell's drawing up to the first error, and unlike it from the second on. They are shares
# of the drawing's own contrast.
LIKE, UNLIKE = 0.15, 0.3


class DrawingFamily(Family):
    """One factor's actions in a `Scene`. Each factor holds its own copy, so that it works alone.

    Args:
        axis: the factor's place in the scene's cells.
        scene_id: equal for families whose scenes are, which can then act in one pass.
        layout: the arguments of the `Scene`.
    """

    name = "drawing"
    cost = 100
    stage = Stage.CONTENT
    blends = False
    redraws = True

    def __init__(self, factor: Factor, channels: int, axis: int, scene_id: str, **layout: Any) -> None:
        super().__init__(factor, channels, axis=axis, scene_id=scene_id, **layout)
        self.scene = Scene(channels, **layout)

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        count, stand_in = len(self.factor), source
        if noise is not None:
            # Unchanged images are redrawn too, or a classifier could tell them by their lack of artefacts.
            stand_in = (source + 1 + (noise * (count - 1)).long().clamp(max=count - 2)) % count
        moves = {self.settings["axis"]: Move(target, source == target, stand_in)}
        return [Redrawing(self.scene, self.settings["scene_id"], moves)]


class Move(NamedTuple):
    """(B,) target codes. An image that `stays` at its value is redrawn where `stand_in` differs."""

    target: Tensor
    stays: Tensor
    stand_in: Tensor


@dataclass(frozen=True)
class Redrawing(Kernel):
    """Draws an image's cell and the cell that the `moves` lead to. Where they agree, the image is kept.

    An image that is unlike its cell's drawing is not painted over: it only gets the difference added.
    """

    scene: Scene
    scene_id: str
    moves: Mapping[int, Move]

    def __call__(self, images: Tensor) -> Tensor:
        frame = ImageFrame(images, self.scene.size)
        return _blended(images.float(), frame.spread(self._edit(frame, images))).to(images.dtype)

    def by_rows(self, image: np.ndarray) -> Callable[[slice], Tensor]:
        small = overview(image)
        frame = ImageFrame(small, self.scene.size)
        edit, frame.image_size = self._edit(frame, small), torch.Size(image.shape[1:3])
        return lambda rows: _blended(to_unit_tensor(image[:, rows]), frame.spread(edit, rows))

    def fold(self, following: Kernel) -> Kernel | None:
        if not isinstance(following, Redrawing) or following.scene_id != self.scene_id:
            return None
        moves = {**self.moves, **following.moves}
        return replace(self, moves=moves) if len(moves) == len(self.moves) + len(following.moves) else None

    def bends(self, images: Tensor) -> Tensor | None:
        moved = [~move.stays for axis, move in self.moves.items() if axis in self.scene.moving]
        return torch.stack(moved).any(0) if moved else None

    def _edit(self, frame: ImageFrame, images: Tensor) -> Tensor:
        """(B, 1 + C, h, w) the share of each pixel to keep, and what to add to that."""
        with full_precision(images.device):
            view = frame.look(images.float())
            cells = self.scene.recognise(view).repeat(3, 1, 1)
            for axis, move in self.moves.items():
                target, stays, stand_in = (each.to(images.device) for each in move)
                cells[:2, :, axis] = torch.where(stays, torch.stack([target, stand_in]), cells[0, :, axis])
                cells[2, :, axis] = target
            own, detour, new = self.scene(cells.flatten(0, 1)).unflatten(0, cells.shape[:2])
        error = (view - own).abs().mean((1, 2, 3), keepdim=True) / contrast(own).clamp(min=SAME)
        likeness = _ramp(error, UNLIKE, LIKE)
        change = (new - own).abs().maximum((new - detour).abs()).amax(1, keepdim=True)
        # A pixel further, since a drawn edge may lie a little beside the image's own.
        share = _ramp(F.max_pool2d(change, 3, 1, 1), SAME, DIFFERENT)
        return torch.cat([1 - share * likeness, share * (new - own * (1 - likeness))], 1)


def _ramp(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)


def _blended(images: Tensor, edit: Tensor) -> Tensor:
    return torch.addcmul(edit[:, 1:], images, edit[:, :1]).clamp(0, 1)
