"""Affine warps about the image's centre or the object's.

A warp is a linear map of four 2-vectors, all in pixels from the image's centre: a point, the object's
centroid, its lean (see `Subject`), and the image's width and height. Held this way it needs no image until
it is applied, fits any size, and any two warps fold into one by a matrix product.
"""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.formats import full_scale
from edt_augment.kernels.base import ArrayKernel, Kernel
from edt_augment.kernels.subject import Subject, centred_axes, locate
from edt_augment.kernels.subject_arrays import ArraySubject

POINT, CENTRE, LEAN, SIZE = (slice(start, start + 2) for start in range(0, 8, 2))
STATE = 8

Border = Literal["reflect", "replicate", "background"] | tuple[float, ...]
TORCH_BORDERS = {"reflect": "reflection", "replicate": "border"}
OPENCV_BORDERS = {"reflect": cv2.BORDER_REFLECT, "replicate": cv2.BORDER_REPLICATE}
OPENCV_DEPTHS = frozenset(map(np.dtype, ["uint8", "uint16", "float32"]))
# With two channels, OpenCV rounds positions to 1/32 of a pixel.
OPENCV_CHANNELS = (1, 3, 4)
MOST_PLANS = 8
# Times the image's area.
MOST_PADDING = 4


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
        jitter: (B, 2) further moves in pixels. Folded warps share one.
    """

    maps: Tensor
    border: Border = "reflect"
    jitter: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        subject = locate(images) if self.border == "background" else None
        grid = _sampling_grid(*self._movement(images, subject), images)
        pixels = images.to(torch.promote_types(images.dtype, torch.float32))
        grid = grid.to(pixels.dtype)
        if self.border in TORCH_BORDERS:
            padding = TORCH_BORDERS[str(self.border)]
            return F.grid_sample(pixels, grid, padding_mode=padding, align_corners=False).to(images.dtype)
        if subject is None:
            fill = torch.stack([pixels.new_full((1, 1), level) for level in self._colour(images.shape[1])])
        else:
            fill = subject.background[..., None, None]
        return (F.grid_sample(pixels - fill, grid, align_corners=False) + fill).clamp(0, 1).to(images.dtype)

    def fold(self, following: Kernel) -> Kernel | None:
        if not isinstance(following, Affine):
            return None
        border = self.border if self.border == "background" else following.border
        jitter = following.jitter if self.jitter is None else self.jitter
        return Affine(product(following.maps, self.maps), border, jitter)

    def placement(self, images: Tensor) -> Tensor:
        linear, offset = self._movement(images, locate(images) if self.border == "background" else None)
        middle = (_size(images) - 1) / 2
        offset = offset + middle - (linear * middle).sum(2)
        last_row = torch.eye(3, device=linear.device)[2:].expand(len(linear), 1, 3)
        return torch.cat([torch.cat([linear, offset[..., None]], 2), last_row], 1)

    def for_arrays(self) -> ArrayKernel:
        return ArrayWarp(self)

    def _colour(self, channels: int) -> list[float]:
        """The border's colour, or its grey level for an image with other channels."""
        colour = [float(level) for level in self.border]
        return colour if len(colour) == channels else [sum(colour) / len(colour)] * channels

    def _movement(self, images: Tensor, subject: Subject | None) -> tuple[Tensor, Tensor]:
        """(B, 2, 2) linear parts and (B, 2) offsets, about the image's centre."""
        rows, size = self.maps[:, POINT].float(), _size(images)
        linear, offset = rows[..., POINT], (rows[..., SIZE] * size).sum(2)
        if self.jitter is not None:
            offset = offset + self.jitter
        if subject is None:
            return linear, offset
        offset = offset + (rows[..., CENTRE] * subject.centre[:, None]).sum(2)
        offset = offset + (rows[..., LEAN] * subject.lean[:, None]).sum(2)
        outline = subject.outline().mT
        return _contained(torch, linear, offset, outline, product(linear, outline), size)


class ArrayWarp:
    """An `Affine` for single arrays. Without an object to find, a call is one `cv2.warpAffine`."""

    def __init__(self, kernel: Affine) -> None:
        self._kernel = kernel
        self._rows = kernel.maps.numpy(force=True)[0, POINT].astype(np.float64)
        self._jitter = 0.0 if kernel.jitter is None else kernel.jitter.numpy(force=True)[0]
        self._centred, self._leans = (
            kernel.border == "background" and self._rows[:, part].any() for part in (CENTRE, LEAN)
        )
        self._plans: dict[tuple[tuple[int, ...], np.dtype], tuple[Any, ...]] = {}

    def __call__(self, image: np.ndarray) -> np.ndarray:
        shape = image.shape
        plan = self._plans.get((shape, image.dtype))
        if plan is None:
            if image.dtype not in OPENCV_DEPTHS:
                return self._kernel._through_torch(image)
            plan = self._plan(image)
        margins, arguments = plan
        if shape[2] not in OPENCV_CHANNELS:
            return _warp_by_parts(image, *arguments)
        warped = cv2.warpAffine(cv2.copyMakeBorder(image, *margins) if margins else image, *arguments)
        return warped if shape[2] > 1 else warped.reshape(shape)

    def _plan(self, image: np.ndarray) -> tuple[Any, ...]:
        """The arguments of `copyMakeBorder` and `warpAffine`; kept unless they depend on the pixels."""
        height, width, channels = image.shape
        border, size = self._kernel.border, np.array([width, height])
        linear, offset = self._rows[:, POINT], self._rows[:, SIZE] @ size + self._jitter
        colour = [0.0] * channels
        if border == "background":
            subject = ArraySubject(image)
            colour, outline = subject.background, subject.outline
            if self._centred or self._leans:
                weights = subject.weighed()
                lean = weights.lean() if self._leans else (0, 0)
                offset += self._rows[:, CENTRE.start : LEAN.stop] @ (*weights.centre, *lean)
            turned = linear @ outline.T
            reach = 2 * abs(turned + offset[:, None]).max(1) + abs(linear).sum(1)
            if reach[0] > width or reach[1] > height:
                linear, offset = _contained(np, linear, offset, outline.T, turned, size)
        elif border not in OPENCV_BORDERS:
            colour = [level * full_scale(image.dtype) for level in self._kernel._colour(channels)]
        middle = (size - 1) / 2
        matrix = np.concatenate([linear, (offset + middle - linear @ middle)[:, None]], 1)
        mode, margins = OPENCV_BORDERS.get(str(border), cv2.BORDER_CONSTANT), None
        if border in OPENCV_BORDERS and channels in OPENCV_CHANNELS:
            matrix, margins = _padded(matrix, width, height, mode)
            mode = cv2.BORDER_CONSTANT if margins else mode
        plan = margins, (matrix, (width, height), None, cv2.INTER_LINEAR, mode, tuple(colour))
        if border != "background":
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            self._plans[image.shape, image.dtype] = plan
        return plan


def _padded(matrix: np.ndarray, width: int, height: int, mode: int) -> tuple[np.ndarray, tuple | None]:
    """The warp of a padded image, and its margins: `warpAffine` is slow with any but a constant border."""
    corners = cv2.invertAffineTransform(matrix) @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    x, y = corners.tolist()
    left, top = (max(int(2 - min(places)), 0) for places in (x, y))
    right, bottom = max(int(max(x)) + 3 - width, 0), max(int(max(y)) + 3 - height, 0)
    if (left + width + right) * (top + height + bottom) > MOST_PADDING * width * height:
        return matrix, None
    shifted = matrix.copy()
    shifted[:, 2] -= matrix[:, :2] @ (left, top)
    return shifted, (top, bottom, left, right, mode)


def _warp_by_parts(image: np.ndarray, *arguments: Any) -> np.ndarray:
    *shared, colour = arguments
    parts, first = [], 0
    while first < image.shape[2]:
        last = first + max(count for count in OPENCV_CHANNELS if first + count <= image.shape[2])
        parts.append(cv2.warpAffine(image[..., first:last], *(*shared, colour[first:last])))
        first = last
    return np.dstack(parts)


def _size(images: Tensor) -> Tensor:
    """Width and height, made on the device: a copy from the host would wait for it."""
    height, width = images.shape[-2:]
    return width + torch.arange(2.0, device=images.device) * (height - width)


def _sampling_grid(linear: Tensor, offset: Tensor, images: Tensor) -> Tensor:
    """(B, H, W, 2) places that the new pixels come from, as `grid_sample` takes them."""
    a, b, c, d = linear.flatten(1).unbind(1)
    scale = 2 / _size(images) / (a * d - b * c)[:, None]
    per_x, per_y = torch.stack([d, -c], 1) * scale, torch.stack([-b, a], 1) * scale
    x, y = centred_axes(images)
    across = per_x[..., None] * (x - offset[:, :1])[:, None]
    down = per_y[..., None] * (y - offset[:, 1:])[:, None]
    return (across[:, :, None, :] + down[:, :, :, None]).movedim(1, -1)


def _contained(xp: Any, linear: Any, offset: Any, outline: Any, turned: Any, size: Any) -> tuple[Any, Any]:
    """The nearest warp that leaves the whole object in the frame: pushed back, and shrunk if it must be.

    An object that already runs from one side to the other is scenery, and moves freely.

    Args:
        xp: NumPy or torch.
        outline: (..., 2, N) points round the object; `turned` is the same after `linear`.
    """
    low, high = xp.amin(turned, -1), xp.amax(turned, -1)
    extent, middle = high - low + abs(linear).sum(-1), (high + low) / 2
    held = (xp.amax(outline, -1) - xp.amin(outline, -1) + 1 < size).all(-1)[..., None]
    shrink = xp.where(held, xp.amin(size / extent, -1)[..., None].clip(max=1), 1)
    room = (size - extent * shrink) / 2
    place = xp.where(held, xp.minimum(xp.maximum(middle + offset, -room), room), middle + offset)
    return linear * shrink[..., None], place - middle * shrink
