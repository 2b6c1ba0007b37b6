"""Affine warps about the image's centre or the object's.

A warp is a linear map of four 2-vectors, all in pixels from the image's centre: a point, the object's
centroid, its lean (see `Subject`), and the image's width and height. Held this way it needs no image until
it is applied, fits any size, and any two warps fold into one by a matrix product.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.kernels.base import Kernel
from edt_augment.kernels.subject import Subject, centred_axes, locate

POINT, CENTRE, LEAN, SIZE = (slice(start, start + 2) for start in range(0, 8, 2))
STATE = 8
# Spreads one uniform number evenly over a pixel's square, as a Fibonacci lattice does.
LATTICE = 13
# As noise it moves nothing, and no draw gives it.
STILL = 1.5

Border = Literal["reflect", "replicate", "background"] | tuple[float, ...]
TORCH_BORDERS = {"reflect": "reflection", "replicate": "border"}


def warp_maps(linear: Tensor, shift: Tensor, pivot_lean: float | None = None) -> Tensor:
    """The (B, 8, 8) maps that `Affine` takes.

    Args:
        linear: (B, 2, 2) maps of (x, y), with y downwards.
        shift: (B, 2) moves that follow, as shares of the width and the height.
        pivot_lean: None to turn about the image's centre. Otherwise the pivot is the object's centroid plus
            this multiple of its lean, and the border must be "background".
    """
    maps = torch.eye(STATE).to(linear).repeat(len(linear), 1, 1)
    for part in (POINT, CENTRE, LEAN):
        maps[:, part, part] = linear
    for part in (POINT, CENTRE):
        maps[:, part, SIZE] = shift.diag_embed()
        if pivot_lean is not None:
            back = torch.eye(2).to(linear) - linear
            maps[:, part, CENTRE] += back
            maps[:, part, LEAN] = pivot_lean * back
    return maps


def product(second: Tensor, first: Tensor) -> Tensor:
    """Small matrix products that neither autocast nor TF32 rounds: a warp needs all its digits."""
    return (second.unsqueeze(-1) * first.unsqueeze(-3)).sum(-2)


@dataclass(frozen=True)
class Affine(Kernel):
    """One bilinear warp.

    Attributes:
        maps: (B, 8, 8), from `warp_maps`.
        border: what enters the frame: a mirror image, the edge pixels, a colour in [0, 1], or "background".
            The last finds each image's object and plain background, and keeps the object inside the frame.
        noise: (B,) in [0, 1), for a further move of up to half a pixel each way. Folded warps share one.
    """

    maps: Tensor
    border: Border = "reflect"
    noise: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        subject = locate(images) if self.border == "background" else None
        grid = _sampling_grid(*self._movement(images, subject), images)
        pixels = images.to(torch.promote_types(images.dtype, torch.float32))
        grid = grid.to(pixels.dtype)
        if self.border in TORCH_BORDERS:
            padding = TORCH_BORDERS[str(self.border)]
            return F.grid_sample(pixels, grid, padding_mode=padding, align_corners=False).to(images.dtype)
        if subject is None:
            colour = border_colour(self.border, images.shape[1])
            fill = torch.stack([pixels.new_full((1, 1), level) for level in colour])
        else:
            fill = subject.background[..., None, None]
        return (F.grid_sample(pixels - fill, grid, align_corners=False) + fill).clamp(0, 1).to(images.dtype)

    def fold(self, following: Kernel) -> Kernel | None:
        if not isinstance(following, Affine):
            return None
        border = self.border if self.border == "background" else following.border
        noise = following.noise if self.noise is None else self.noise
        if noise is not None and following.noise is not None:
            noise = noise.where(noise != STILL, following.noise)
        return Affine(product(following.maps, self.maps), border, noise)

    def placement(self, images: Tensor) -> Tensor:
        linear, offset = self._movement(images, locate(images) if self.border == "background" else None)
        middle = (_size(images) - 1) / 2
        offset = offset + middle - (linear * middle).sum(2)
        last_row = torch.eye(3, dtype=linear.dtype, device=linear.device)[2:].expand(len(linear), 1, 3)
        return torch.cat([torch.cat([linear, offset[..., None]], 2), last_row], 1)

    def only(self, chosen: Tensor) -> Kernel:
        identity = torch.eye(STATE, dtype=self.maps.dtype, device=chosen.device)
        noise = None if self.noise is None else self.noise.where(chosen, STILL)
        return Affine(self.maps.where(chosen[:, None, None], identity), self.border, noise)

    def _movement(self, images: Tensor, subject: Subject | None) -> tuple[Tensor, Tensor]:
        """(B, 2, 2) linear parts and (B, 2) offsets, about the image's centre."""
        rows, size = self.maps[:, POINT].float(), _size(images)
        linear, offset = rows[..., POINT], (rows[..., SIZE] * size).sum(2)
        if self.noise is not None:
            offset = offset + torch.stack([self.noise, self.noise * LATTICE], 1).frac() - 0.5
        if subject is None:
            return linear, offset
        offset = offset + (rows[..., CENTRE] * subject.centre[:, None]).sum(2)
        offset = offset + (rows[..., LEAN] * subject.lean[:, None]).sum(2)
        return _contained(linear, offset, subject.outline().mT, size)


def border_colour(border: Border, channels: int) -> list[float]:
    """A border's colour, or its grey level for an image with other channels. Black if it has none."""
    colour = [0.0] if isinstance(border, str) else [float(level) for level in border]
    return colour if len(colour) == channels else [sum(colour) / len(colour)] * channels


def _size(images: Tensor) -> Tensor:
    """Width and height, made on the device: a copy from the host would wait for it."""
    height, width = images.shape[-2:]
    return width + torch.arange(2, dtype=torch.float32, device=images.device) * (height - width)


def _sampling_grid(linear: Tensor, offset: Tensor, images: Tensor) -> Tensor:
    """(B, H, W, 2) places that the new pixels come from, as `grid_sample` takes them."""
    a, b, c, d = linear.flatten(1).unbind(1)
    scale = 2 / _size(images) / (a * d - b * c)[:, None]
    per_x, per_y = torch.stack([d, -c], 1) * scale, torch.stack([-b, a], 1) * scale
    x, y = centred_axes(images)
    across = per_x[..., None] * (x - offset[:, :1])[:, None]
    down = per_y[..., None] * (y - offset[:, 1:])[:, None]
    return (across[:, :, None, :] + down[:, :, :, None]).movedim(1, -1)


def _contained(linear: Tensor, offset: Tensor, outline: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest warp that keeps the (B, 2, N) `outline` in the frame: pushed back, and shrunk if need be.

    An object that already runs from one side to the other is scenery, and moves freely.
    """
    turned = product(linear, outline)
    low, high = turned.amin(-1), turned.amax(-1)
    extent, middle = high - low + linear.abs().sum(-1), (high + low) / 2
    held = (outline.amax(-1) - outline.amin(-1) + 1 < size).all(-1, keepdim=True)
    shrink = (size / extent).amin(-1, keepdim=True).clamp(max=1).where(held, 1)
    room = (size - extent * shrink) / 2
    place = (middle + offset).clamp(-room, room).where(held, middle + offset)
    return linear * shrink[..., None], place - middle * shrink
