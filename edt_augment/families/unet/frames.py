"""The part of an image that the network sees, and the way back from it to the image's pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.precision import full_precision
from edt_augment.families.unet.network import ALL_ROWS, coordinates
from edt_augment.kernels.subject import locate

# Half the side of the window about an object, in the object's root mean square radii.
REACH = 2.6


class ImageFrame:
    """The whole image, resized to the network's `size`."""

    def __init__(self, images: Tensor, size: tuple[int, int]) -> None:
        self.size = size
        self.image_size = images.shape[2:]
        # Whether the image holds detail that the network does not see.
        self.coarse = images.shape[2] > size[0] or images.shape[3] > size[1]

    def look(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(images, self.size) if self.coarse else resized(images, self.size)

    def spread(self, field: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        """A (B, K, h, w) field over the frame, at each pixel in some `rows` of the image."""
        if rows == ALL_ROWS:
            return resized(field, self.image_size)
        each_row = torch.eye(field.shape[2], dtype=field.dtype)[None]
        down = F.interpolate(each_row, self.image_size[0], mode="linear")[0].T[rows]
        near = down.any(0)
        with full_precision(field.device):
            return down[:, near] @ resized(field[:, :, near], (int(near.sum()), self.image_size[1]))

    def spread_flow(self, flow: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        """The same for a flow, whose unit becomes half a side of the image."""
        return self.spread(flow, rows)


class ObjectFrame(ImageFrame):
    """A square about the image's one object, in which that object always has the same place and size."""

    def __init__(self, images: Tensor, size: tuple[int, int]) -> None:
        super().__init__(images, size)
        # The window is taken to span half the image, since its true size would have to come from the device.
        self.coarse = min(images.shape[2:]) > 2 * min(size)
        subject = locate(images)
        self.background = subject.background[..., None, None]
        half_sides = (images.shape[3] / 2, images.shape[2] / 2)
        reach = REACH * subject.radius.clamp(min=1)
        self.centre = torch.stack([subject.centre[:, i] / half_sides[i] for i in (0, 1)], 1)[..., None, None]
        self.half = torch.stack([reach / half for half in half_sides], 1)[..., None, None]

    def look(self, images: Tensor) -> Tensor:
        if self.coarse:
            images = F.adaptive_avg_pool2d(images, (2 * self.size[0], 2 * self.size[1]))
        places = self.centre + self.half * coordinates(*self.size, images.device)
        return sampled(images - self.background, places, "zeros") + self.background

    def spread(self, field: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        height, width = self.image_size
        places = (coordinates(height, width, field.device, rows) - self.centre) / self.half
        return sampled(field, places) * (places.abs().amax(1, keepdim=True) <= 1)

    def spread_flow(self, flow: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        return self.spread(flow, rows) * self.half


def sampled(images: Tensor, places: Tensor, padding: str = "border") -> Tensor:
    """The images at (B, 2, H, W) places, from -1 at one edge to 1 at the other."""
    return F.grid_sample(images, places.permute(0, 2, 3, 1), padding_mode=padding, align_corners=False)


def resized(field: Tensor, size: tuple[int, ...]) -> Tensor:
    return field if field.shape[2:] == size else F.interpolate(field, size, mode="bilinear")


FRAMES = {"image": ImageFrame, "object": ObjectFrame}
