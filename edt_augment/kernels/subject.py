"""Finding the object in an image with a plain background. Coordinates are pixels from the image's centre."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

# Contrast below this share of the image's greatest is noise.
FAINT = 0.2
# The squared radius of one pixel's own area, which keeps that of a dot above zero.
PIXEL_SPREAD = 1 / 6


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


def centred_axes(images: Tensor) -> tuple[Tensor, Tensor]:
    """The x of each column and the y of each row."""
    y, x = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in images.shape[-2:])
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
    lean = torch.stack(_lean(torch, weights, x, y, spread[:, None]), 1)
    return Subject(background, weights, centre, lean, spread.sqrt())


def locate_in_array(image: np.ndarray) -> tuple[list[float], list[float], np.ndarray]:
    """`locate` for one (H, W, C) array: the background, the centre then the lean, and (N, 2) outline."""
    height, width, channels = image.shape
    corner_colours = (image[row, column].tolist() for row in (0, -1) for column in (0, -1))
    background = [sorted(levels)[1] for levels in zip(*corner_colours, strict=True)]
    if channels > 4:
        contrast = np.abs(image - np.array(background, np.float32)).mean(2)
    else:
        contrast = cv2.absdiff(image, (*background, 0, 0, 0)[:4])  # type: ignore[call-overload]
        if channels > 1:
            contrast = cv2.transform(contrast, np.full((1, channels), 1 / channels))
    faint = FAINT * float(contrast.max())
    present = (contrast > faint).view(np.uint8)
    contours = cv2.findContours(present, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return background, [0.0] * 4, np.zeros((1, 2))
    points = np.concatenate(contours).reshape(-1, 2)
    left, top, across, down = cv2.boundingRect(points)
    box = contrast[top : top + down, left : left + across].astype(np.float32)
    weights = np.maximum(box - faint, 0).reshape(down, across)
    moments = cv2.moments(weights)
    x, y = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    spread = (moments["mu20"] + moments["mu02"]) / moments["m00"] + PIXEL_SPREAD
    lean = _lean(np, weights, np.arange(across) - x, np.arange(down) - y, spread)
    middle = (width - 1) / 2, (height - 1) / 2
    return background, [left + x - middle[0], top + y - middle[1], *lean], points - middle


def _lean(xp: Any, weights: Any, x: Any, y: Any, spread: Any) -> tuple[Any, Any]:
    """The centroid under a Gaussian that is narrower than the object; `xp` is NumPy or torch."""
    near = weights * xp.exp(-2 / spread * x**2)[..., None, :] * xp.exp(-2 / spread * y**2)[..., None]
    by_column, by_row = near.sum(-2), near.sum(-1)
    mass = by_row.sum(-1) + 1e-9
    return (by_column * x).sum(-1) / mass, (by_row * y).sum(-1) / mass
