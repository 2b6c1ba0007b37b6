"""Multiplication by a smooth field."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.formats import FLOAT32, WHITE
from edt_augment.kernels.base import ArrayKernel, Kernel
from edt_augment.kernels.tables import interpolation_weights


@dataclass(frozen=True)
class Gain(Kernel):
    """`(image - before) * field + after`, with one field for all channels, stretched over the image.

    Attributes:
        field: (B, 1, S, S) multipliers from corner to corner, interpolated bilinearly.
        offsets: (B, 2) before and after; None when both are zero.
    """

    field: Tensor
    offsets: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        field = F.interpolate(self.field, images.shape[-2:], mode="bilinear", align_corners=True)
        if self.offsets is None:
            return (images * field).clamp(0, 1)
        before, after = self.offsets[:, :, None, None, None].unbind(1)
        return torch.addcmul(after - before * field, images, field).clamp(0, 1)

    def for_arrays(self) -> ArrayKernel:
        before, after = (0, 0) if self.offsets is None else self.offsets[0].tolist()
        return ArrayGain(self.field[0, 0].numpy(force=True), before, after)

    @cached_property
    def steepness(self) -> float:
        return float(self.field.max())


class ArrayGain:
    def __init__(self, field: np.ndarray, before: float, after: float) -> None:
        self.field, self.before, self.after = field, before, after

    def __call__(self, image: np.ndarray) -> np.ndarray:
        height, width, channels = image.shape
        down, across = self.field.shape
        field = interpolation_weights(down, height) @ self.field @ interpolation_weights(across, width).T
        white = WHITE[image.dtype]
        result = (image - np.float32(self.before * white)) * field[..., None] + np.float32(self.after * white)
        result = result.clip(0, white)
        return result if image.dtype == FLOAT32 else result.round().astype(image.dtype)
