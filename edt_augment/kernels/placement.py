"""Where a warp puts things, so that masks, boxes, keypoints and alpha can follow the image.

A *placement* is a 3 x 3 map from old to new pixel coordinates (x, y, 1); the top left pixel's centre is (0, 0).
"""

from collections.abc import Iterable

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.kernels.base import Kernel, folded

_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def placements(kernels: Iterable[Kernel], images: Tensor) -> Tensor | None:
    """(B, 3, 3) for the kernels together, or None if none of them moves anything."""
    remaining, total = folded(kernels), None
    while any(kernel.moves for kernel in remaining):
        kernel = remaining.pop(0)
        step = kernel.placement(images)
        if step is not None:
            total = step if total is None else step @ total
        if any(later.moves for later in remaining):
            images = kernel(images)
    return total


def between_edges(placement: np.ndarray) -> np.ndarray:
    """The same map where (0, 0) is the image's corner, as it is for boxes."""
    return _HALF_PIXEL @ placement @ np.linalg.inv(_HALF_PIXEL)


def _sources(placement: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The old x and y of each new pixel, both (B, 1, H, W)."""
    back = torch.linalg.inv_ex(placement.float()).inverse[:, :2, :, None, None]
    x, y = torch.arange(width, device=back.device), torch.arange(height, device=back.device)[:, None]
    return (back[:, :, 0] * x + back[:, :, 1] * y + back[:, :, 2]).split(1, 1)


def move_alpha(alpha: Tensor, placement: Tensor) -> Tensor:
    """Resample (B, 1, H, W) floats."""
    height, width = alpha.shape[-2:]
    x, y = _sources(placement, height, width)
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)[:, 0]
    return F.grid_sample(alpha, grid, padding_mode="border", align_corners=False)


def move_masks(masks: Tensor, placement: Tensor) -> Tensor:
    """Move (B, N, H, W) masks of any dtype to the nearest pixel. What enters from outside is 0."""
    height, width = masks.shape[-2:]
    x, y = (place.round().long() for place in _sources(placement, height, width))
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    index = ((y * width + x) * inside).flatten(2).expand(-1, masks.shape[1], -1)
    return torch.where(inside, masks.flatten(2).gather(2, index).view(masks.shape), masks.new_zeros(()))


def move_mask_array(mask: np.ndarray, placement: np.ndarray) -> np.ndarray:
    """`move_masks` for one (H, W) or (H, W, N) array."""
    # Moved as bytes, which suits every dtype and any number of layers.
    cells = np.ascontiguousarray(mask).reshape(*mask.shape[:2], -1).view(np.uint8)
    moved = [
        cv2.warpAffine(
            cells[..., start : start + 4], placement[:2], mask.shape[1::-1], flags=cv2.INTER_NEAREST
        )
        for start in range(0, cells.shape[2], 4)
    ]
    return np.dstack(moved).view(mask.dtype).reshape(mask.shape) if moved else mask
