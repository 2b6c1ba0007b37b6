"""One pass of a U-Net over a batch, at any image size."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import to_unit_tensor
from edt_augment._support.recording import is_recording
from edt_augment.families.unet.frames import ImageFrame, resized, sampled
from edt_augment.families.unet.network import ALL_ROWS, UNet, coordinates
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.tiles import overview, sampled_from

# The mask's sigmoid is stretched by this much at each end, so that it reaches exactly 0 and 1.
MASK_MARGIN = 0.02
# The offset learns more slowly than the tint, which keeps shading and texture.
OFFSET_SCALE = 0.3
# Keeps the detail of dark regions, which is mostly noise, from being amplified without bound.
DARK = 0.15
# A CPU is fastest on parts of a batch that stay in its cache.
NETWORK_PIXELS_AT_ONCE, IMAGE_PIXELS_AT_ONCE = 2**16, 2**19
BAND_PIXELS = 2**16


@dataclass(frozen=True)
class Outcome:
    """A pass's result, with the intermediate images and fields that the training losses need."""

    images: Tensor
    moved: Tensor
    painted: Tensor
    logits: Tensor
    flow: Tensor | None
    frame: ImageFrame


@dataclass(frozen=True)
class UNetPass(Kernel):
    """The network works at `size`, and its edit is applied to the image's own pixels.

    An image whose source is its target comes back exactly as it was.

    Attributes:
        source, target: (B,) codes.
        frame: what the network sees of an image.
        moves: whether the edit includes the flow.
    """

    network: UNet
    source: Tensor
    target: Tensor
    size: tuple[int, int]
    frame: type[ImageFrame] = ImageFrame
    moves: bool = True

    def __call__(self, images: Tensor) -> Tensor:
        source, target = self.source.to(images.device), self.target.to(images.device)
        changes = source != target
        if not images.shape[0]:
            return images
        if not on_host(images):
            edited = self.outcome(images, source, target).images
            return torch.where(changes[:, None, None, None], edited.to(images.dtype), images)
        if prod(images.shape[2:]) > IMAGE_PIXELS_AT_ONCE:
            return self._in_bands(images, source, target)
        # On a CPU, looking at the codes stalls nothing, so the images that keep their value are skipped.
        result = images.clone()
        count = min(NETWORK_PIXELS_AT_ONCE // prod(self.size), IMAGE_PIXELS_AT_ONCE // prod(images.shape[2:]))
        for rows in changes.nonzero()[:, 0].split(max(count, 1)) if changes.any() else ():
            edited = self.outcome(images.index_select(0, rows), source[rows], target[rows]).images
            result.index_copy_(0, rows, edited.to(images.dtype))
        return result

    def fold(self, following: Kernel) -> Kernel | None:
        """On a CPU, drop a following pass that changes no image."""
        if isinstance(following, UNetPass) and on_host(following.source):
            return self if torch.equal(following.source, following.target) else None
        return None

    def bends(self, images: Tensor) -> Tensor | None:
        if not self.moves:
            return None
        frame = self.frame(images, self.size)
        flow, _ = self.network(frame.look(images), self.source, self.target, True)
        across, down = frame.spread_flow(flow).abs().amax((2, 3)).unbind(1)
        # The flow's unit is half a side. Under half a pixel, a mask that followed it would stay as it is.
        return (torch.maximum(across * images.shape[3], down * images.shape[2]) > 1) & (
            self.source != self.target
        )

    def outcome(self, images: Tensor, source: Tensor, target: Tensor) -> Outcome:
        return self._editor(images, source, target)(ALL_ROWS)

    def by_rows(self, image: np.ndarray) -> Callable[[slice], Tensor]:
        if torch.equal(self.source, self.target):
            return lambda rows: to_unit_tensor(image[:, rows])
        edit = self._editor(overview(image), self.source, self.target, image)
        step = max(BAND_PIXELS // image.shape[2], 1)

        def edited(rows: slice) -> Tensor:
            bands = (slice(top, min(top + step, rows.stop)) for top in range(rows.start, rows.stop, step))
            return torch.cat([edit(band).images for band in bands], 2)

        return edited

    def _editor(
        self, images: Tensor, source: Tensor, target: Tensor, large: np.ndarray | None = None
    ) -> Callable[[slice], Outcome]:
        """Run the network. The result applies its edit to any rows of the images.

        Args:
            large: the array to edit in their place, of which they are the `overview`.
        """
        images = images.float()
        frame = self.frame(images, self.size)
        view = frame.look(images)
        flow, paint = self.network(view, source, target, self.moves)
        logits, tint, offset = paint.contiguous().split([1, images.shape[1], images.shape[1]], 1)
        mask = self._clipped((logits - 1).sigmoid() * (1 + 2 * MASK_MARGIN) - MASK_MARGIN)
        tint, offset = 1 + tint, OFFSET_SCALE * offset
        if frame.coarse:
            # Flat paint would cover fine detail, so it follows a pixel's brightness within its region.
            view = view if flow is None else _fetched(view, resized(flow, self.size))
            relative = offset / (_brightness(view) + DARK)
            tint, offset = tint + relative, DARK * relative

        fields = torch.cat([mask, tint, offset], 1)
        if large is not None:
            frame.image_size = torch.Size(large.shape[1:3])

        def fetch(rows: slice) -> Tensor:
            if flow is None:
                return images[:, :, rows] if large is None else to_unit_tensor(large[:, rows])
            height, width = frame.image_size
            places = frame.spread_flow(flow, rows) + coordinates(height, width, images.device, rows)
            return sampled(images, places) if large is None else sampled_from(large, places)

        def edit(rows: slice) -> Outcome:
            moved = fetch(rows)
            share, scale, shift = frame.spread(fields, rows).split([1, images.shape[1], images.shape[1]], 1)
            painted = torch.addcmul(shift, scale, _brightness(moved))
            edited = self._clipped(moved.lerp(painted, share))
            return Outcome(edited, moved, painted, logits, flow, frame)

        return edit

    def _in_bands(self, images: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """For large images, whose every intermediate step would otherwise be a large allocation."""
        result, step = images.clone(), max(BAND_PIXELS // images.shape[3], 1)
        for index in (source != target).nonzero()[:, 0].tolist():
            one = slice(index, index + 1)
            edit = self._editor(images[one], source[one], target[one])
            for top in range(0, images.shape[2], step):
                result[one, :, top : top + step] = edit(slice(top, top + step)).images
        return result

    def _clipped(self, values: Tensor) -> Tensor:
        return _LenientClip.apply(values) if self.network.training else values.clamp(0, 1)


class _LenientClip(torch.autograd.Function):
    """A clip to [0, 1] whose gradient leads a value back from beyond a limit, but never further out."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        clipped = values.clamp(0, 1)
        context.save_for_backward(values - clipped)
        return clipped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (excess,) = context.saved_tensors
        return gradient * (gradient * excess >= 0)


def on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu and not is_recording()


def _brightness(images: Tensor) -> Tensor:
    """The largest channel, which is the same for every hue."""
    return images if images.shape[1] == 1 else images.amax(1, keepdim=True)


def _fetched(images: Tensor, flow: Tensor) -> Tensor:
    return sampled(images, flow + coordinates(images.shape[2], images.shape[3], images.device))
