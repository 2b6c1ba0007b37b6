"""Multiplication by a smooth field."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.kernels.base import Kernel


@dataclass(frozen=True)
class Gain(Kernel):
    """`(image - before) * field + after`, with one field for all channels, stretched over the image.

    Attributes:
        field: (B, 1, S, S) multipliers at the centres of a grid's cells, interpolated bilinearly.
        offsets: (B, 2) before and after; None when both are zero.
    """

    field: Tensor
    offsets: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        field = F.interpolate(self.field, images.shape[-2:], mode="bilinear", align_corners=False)
        if self.offsets is None:
            return (images * field).clamp(0, 1)
        before, after = self.offsets[:, :, None, None, None].unbind(1)
        return torch.addcmul(after - before * field, images, field).clamp(0, 1)
