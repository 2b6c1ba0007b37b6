"""Conversions between the forms in which users hold an image."""

import numpy as np
import torch
from torch import Tensor


def full_scale(dtype: np.dtype) -> float:
    """The value of white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def to_unit_tensor(image: np.ndarray) -> Tensor:
    """(..., H, W, C) of any depth to (..., C, H, W) float32 in [0, 1]."""
    return torch.from_numpy(image.astype(np.float32) / full_scale(image.dtype)).movedim(-1, -3)


def from_unit_tensor(image: Tensor, dtype: np.dtype) -> np.ndarray:
    """(..., C, H, W) floats in [0, 1] to a contiguous (..., H, W, C) array of `dtype`."""
    scaled = image.detach().float().movedim(-3, -1) * full_scale(dtype)
    return np.ascontiguousarray((scaled.round() if dtype.kind in "iu" else scaled).numpy(), dtype)
