"""Finding the object in an image with a plain background. Coordinates are pixels from the image's centre."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

# Contrast below this share of the image's greatest is noise.
FAINT = 0.2
# The variance of one pixel's own area, which keeps a line's moments invertible.
PIXEL_VARIANCE = 1 / 12
CENTRAL_MOMENTS = ((2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2), (0, 3))


class Subject(NamedTuple):
    """The objects of a batch.

    Attributes:
        background: (B, C) colours.
        weights: (B, H, W), zero on the background.
        centre: (B, 2) centroids.
        lean: (B, 2) skewness, which points to the heart's tip and vanishes for a symmetric shape. Like the
            centroid it follows every affine map, so the two locate a pivot that is off the centroid.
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
    centre = torch.stack([(weights.sum(1) * x).sum(1), (weights.sum(2) * y).sum(1)], 1) / mass[:, None]
    # Sums rather than matrix products, which autocast would round.
    across, down = _powers(x - centre[:, :1]), _powers(y - centre[:, 1:])
    by_row = [(weights * power[:, None]).sum(2) for power in across]
    central = {(i, j): (by_row[i] * down[j]).sum(1) / mass for i, j in CENTRAL_MOMENTS}
    radius = (central[2, 0] + central[0, 2]).sqrt()
    return Subject(background, weights, centre, torch.stack(_lean(central), 1), radius)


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
    moments = cv2.moments(np.maximum(box - faint, 0).reshape(down, across))
    mass, middle = moments["m00"], ((width - 1) / 2, (height - 1) / 2)
    centre = [left + moments["m10"] / mass - middle[0], top + moments["m01"] / mass - middle[1]]
    lean = _lean({(i, j): moments[f"mu{i}{j}"] / mass for i, j in CENTRAL_MOMENTS})
    return background, [*centre, *lean], points - middle


def _powers(offsets: Tensor) -> list[Tensor]:
    return [offsets**power for power in range(4)]


def _lean(central: Mapping[tuple[int, int], Any]) -> tuple[Any, Any]:
    """The mean offset from the centroid, weighted by its squared Mahalanobis length."""
    xx, xy, yy = central[2, 0] + PIXEL_VARIANCE, central[1, 1], central[0, 2] + PIXEL_VARIANCE
    determinant = xx * yy - xy * xy
    return (
        (yy * central[3, 0] - 2 * xy * central[2, 1] + xx * central[1, 2]) / determinant,
        (yy * central[2, 1] - 2 * xy * central[1, 2] + xx * central[0, 3]) / determinant,
    )
