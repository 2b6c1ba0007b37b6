"""Where a warp puts things, so that masks, boxes, keypoints and alpha can follow the image."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.precision import full_precision
from edt_augment.kernels.affine import TORCH_BORDERS
from edt_augment.kernels.base import Kernel, folded
from edt_augment.kernels.compiled.warp import nearest_origins

_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


class Placement(NamedTuple):
    """The movement of each image of a batch.

    Attributes:
        maps: (B, 3, 3), as `Kernel.placement` gives them.
        border: a mask enters the frame as its image does for "reflect" and "replicate", and otherwise as 0.
    """

    maps: Tensor
    border: str

    def first(self) -> np.ndarray:
        return self.maps[0].numpy(force=True).astype(np.float64)

    def between_edges(self) -> np.ndarray:
        """The first map where (0, 0) is the image's corner, as it is for boxes."""
        return _HALF_PIXEL @ self.first() @ np.linalg.inv(_HALF_PIXEL)

    def move_alpha(self, alpha: Tensor) -> Tensor:
        """Resample (B, 1, H, W) floats."""
        padding = TORCH_BORDERS.get(self.border, "border")
        return F.grid_sample(alpha, self._grid(*alpha.shape[-2:]), padding_mode=padding, align_corners=False)

    def move_masks(self, masks: Tensor) -> Tensor:
        """Move (B, N, H, W) masks of any dtype to the nearest pixel."""
        height, width = masks.shape[-2:]
        # Rows and columns are sampled, not the labels, which a float could not hold. 0 is outside the frame.
        y, x = (torch.arange(1, side + 1, device=self.maps.device).float() for side in (height, width))
        numbers = torch.stack(torch.meshgrid(y, x, indexing="ij")).expand(len(masks), -1, -1, -1)
        padding = TORCH_BORDERS.get(self.border, "zeros")
        origins = F.grid_sample(numbers, self._grid(height, width), "nearest", padding, align_corners=False)
        rows, columns = origins.to(masks.device, torch.long).flatten(2).unbind(1)
        index = ((rows - 1) * width + columns).clamp_min(0)[:, None].expand(-1, masks.shape[1], -1)
        cells = torch.cat([masks.new_zeros(*masks.shape[:2], 1), masks.flatten(2)], 2)
        return cells.gather(2, index).view(masks.shape)

    def move_mask_array(self, mask: np.ndarray) -> np.ndarray:
        """`move_masks` for one (H, W) or (H, W, N) array."""
        if not mask.size:
            return mask
        origins = nearest_origins(np.linalg.inv(self.first())[:2], len(mask), mask.shape[1], self.border)
        cells = mask.reshape(-1, *mask.shape[2:])
        return np.concatenate([cells, np.zeros_like(cells[:1])]).take(origins, 0)

    def _grid(self, height: int, width: int) -> Tensor:
        back = torch.linalg.inv_ex(self.maps.float()).inverse[:, :2, :, None, None]
        x, y = torch.arange(width, device=back.device), torch.arange(height, device=back.device)[:, None]
        old_x, old_y = (back[:, :, 0] * x + back[:, :, 1] * y + back[:, :, 2]).unbind(1)
        return torch.stack([(2 * old_x + 1) / width - 1, (2 * old_y + 1) / height - 1], -1)


def placements(kernels: Iterable[Kernel], images: Tensor) -> Placement | None:
    """The movement of the kernels together, or None if none of them is a warp."""
    remaining, total = folded(kernels), None
    with full_precision(images.device):
        while any(kernel.is_warp for kernel in remaining):
            kernel = remaining.pop(0)
            maps = kernel.placement(images)
            if maps is not None:
                maps = maps if total is None else maps @ total.maps
                total = Placement(maps, str(getattr(kernel, "border", None)))
            if any(later.is_warp for later in remaining):
                images = kernel(images)
    return total
