"""Finding the object in an image with a plain background. Coordinates are pixels from the image's centre."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# Contrast below this share of the image's greatest is noise.
FAINT = 0.2
# The squared radius of one pixel's own area, which keeps that of a dot above zero.
PIXEL_SPREAD = 1 / 6
# Half the side of a window that holds an object, in its radii.
WINDOW_REACH = 2.4
OCTAVES = 6
# What `describe` gives besides the window: a sine and a cosine of x, y and size at each octave.
POSE_FEATURES = 6 * OCTAVES


class Subject(NamedTuple):
    """The objects of a batch.

    Attributes:
        background: (B, C) colours.
        weights: (B, H, W), zero on the background.
        centre: (B, 2) centroids.
        lean: (B, 2) from the centroid towards the densest part; zero for a symmetric shape. It turns and
            grows with the object, so the two locate a pivot that is off the centroid, as a heart's is.
        radius: (B,) root mean square distance from the centroid.
    """

    background: Tensor
    weights: Tensor
    centre: Tensor
    lean: Tensor
    radius: Tensor

    def outline(self) -> Tensor:
        """(B, 2H, 2) the ends of the object in each row; the centroid in rows without it."""
        present = self.weights > 0
        x, y = centred_axes(present)
        ends = torch.cat([x.where(present, x[-1]).amin(2), x.where(present, x[0]).amax(2)], 1)
        points = torch.stack([ends, y.repeat(2).expand_as(ends)], 2)
        return points.where(present.any(2).repeat(1, 2)[..., None], self.centre[:, None])

    def edge_cover(self) -> Tensor:
        """(B,) shares of the image's edge that are not background."""
        weights = self.weights
        edge = torch.cat([weights[:, 0], weights[:, -1], weights[..., 0], weights[..., -1]], 1)
        return (edge > 0).float().mean(1)

    def windows(self, reach: Tensor, side: int) -> Tensor:
        """(B, 1, side, side) weights within (B,) pixels of each centroid, the greatest being 1."""
        steps = (torch.arange(side, dtype=reach.dtype, device=reach.device) * 2 + 1) / side - 1
        x, y = (
            (centre[:, None] + reach[:, None] * steps) * 2 / length
            for centre, length in zip(self.centre.unbind(1), self.weights.shape[:0:-1], strict=True)
        )
        grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), -1)
        windows = F.grid_sample(self.weights[:, None], grid, align_corners=False)
        return windows / windows.amax((2, 3), keepdim=True).clamp_min(1e-6)


def describe(images: Tensor, side: int) -> Tensor:
    """(B, POSE_FEATURES + side * side) in [0, 1]: each object's place and size, then its look alone."""
    subject, (height, width) = locate(images), images.shape[-2:]
    x, y = subject.centre.unbind(1)
    pose = torch.stack([x / width, y / height, (subject.radius / max(height, width)).log() / 4], 1)
    angles = (pose[..., None] * torch.pi * 2 ** torch.arange(OCTAVES, device=pose.device)).flatten(1)
    look = F.avg_pool2d(subject.windows(WINDOW_REACH * subject.radius, 2 * side), 2)
    return torch.cat([(angles.sin() + 1) / 2, (angles.cos() + 1) / 2, look.flatten(1)], 1)


def centred_axes(images: Tensor) -> tuple[Tensor, Tensor]:
    """The x of each column and the y of each row."""
    y, x = (torch.arange(side, device=images.device).float() - (side - 1) / 2 for side in images.shape[-2:])
    return x, y


def corners(images: Tensor) -> Tensor:
    """(B, C, 4) corner pixels."""
    return torch.stack([images[..., row, column] for row in (0, -1) for column in (0, -1)], -1)


def locate(images: Tensor) -> Subject:
    """Measure (B, C, H, W) images. A blank one has a point at its centre."""
    images = images.detach().float()
    background = corners(images).sort().values[..., 1]
    contrast = (images - background[..., None, None]).abs().mean(1)
    weights = (contrast - FAINT * contrast.amax((1, 2), keepdim=True)).relu()
    mass = weights.sum((1, 2)).clamp_min(1e-9)
    x, y = centred_axes(images)
    by_column, by_row = weights.sum(1), weights.sum(2)
    centre = torch.stack([(by_column * x).sum(1), (by_row * y).sum(1)], 1) / mass[:, None]
    x, y = x - centre[:, :1], y - centre[:, 1:]
    spread = ((by_column * x**2).sum(1) + (by_row * y**2).sum(1)) / mass + PIXEL_SPREAD
    # The lean is the centroid under a Gaussian that is narrower than the object.
    across, down = ((-2 / spread[:, None] * offsets**2).exp() for offsets in (x, y))
    near = weights * across[:, None] * down[..., None]
    lean = torch.stack([(near.sum(1) * x).sum(1), (near.sum(2) * y).sum(1)], 1)
    return Subject(background, weights, centre, lean / (near.sum((1, 2))[:, None] + 1e-9), spread.sqrt())
