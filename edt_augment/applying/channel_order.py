"""Images in OpenCV's channel order. Everything else in the library works in RGB."""

from typing import Any, Literal

import cv2
import numpy as np
from torch import Tensor

from edt_augment._support.errors import EdtError, unknown
from edt_augment._support.formats import from_array, to_array

ChannelOrder = Literal["rgb", "bgr"]
_CONVERSIONS = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}


def is_bgr(order: str, channels: int) -> bool:
    """Whether images need `swap_red_and_blue`, for an augmenter with `channels`."""
    if order not in ("rgb", "bgr"):
        raise unknown("channel_order", order, ("rgb", "bgr"))
    if order == "bgr" and channels not in (1, 3):
        raise EdtError(
            f"channel_order='bgr' is for 3 channels, and the augmenter has {channels}. Leave it out."
        )
    return order == "bgr" and channels == 3


def swap_red_and_blue(image: Any) -> Any:
    """A copy of any image or batch. One with other channels is left for the applier to refuse."""
    if isinstance(image, Tensor):
        if image.ndim < 3 or image.shape[-3] not in _CONVERSIONS:
            return image
        swapped = image.clone()
        swapped[..., 0, :, :], swapped[..., 2, :, :] = image[..., 2, :, :], image[..., 0, :, :]
        return swapped
    if isinstance(image, np.ndarray) and image.ndim > 3:
        return np.array([swap_red_and_blue(each) for each in image], image.dtype).reshape(image.shape)
    array = to_array(image)
    conversion = _CONVERSIONS.get(array.shape[2])
    return image if conversion is None else from_array(cv2.cvtColor(array, conversion), image)
