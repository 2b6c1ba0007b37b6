"""Conversions between the forms in which users hold an image.

An *array* here is (..., H, W, C), and uint8, uint16 or float32 in [0, 1]. In memory it may lie as planes.
"""

from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment._support.pillow_memory import shared_pixels

UINT8, UINT16, FLOAT32 = np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32)
WHITE = {UINT8: 255.0, UINT16: 65535.0, FLOAT32: 1.0}
# Bicubic resizing overshoots [0, 1] by less than this, and normalising by more.
OVERSHOOT = 0.25
RANGE_ADVICE = (
    "Float images must be in the range [0, 1]. Put this transform before Normalize, and scale 0..255 values "
    "first, as ToDtype(torch.float32, scale=True) does."
)
_TENSOR_WHITE = {torch.uint8: 255.0, torch.uint16: 65535.0}
_ONE_AS_BITS = int(np.float32(1).view(np.uint32))
_PLAIN_MODES = {"RGB", "L", "RGBA", "LA", "I;16", "I;16B", "I;16L", "F"}


def full_scale(dtype: np.dtype) -> float:
    """The value of white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def to_unit_tensor(image: np.ndarray) -> Tensor:
    """(..., H, W, C) of any depth to (..., C, H, W) float32 in [0, 1]."""
    return torch.from_numpy(image.astype(np.float32) / full_scale(image.dtype)).movedim(-1, -3)


def from_unit_tensor(image: Tensor, dtype: np.dtype) -> np.ndarray:
    """(C, H, W) floats in [0, 1] to a contiguous (H, W, C) array of `dtype`."""
    scaled = image.detach().float() * full_scale(dtype)
    planes = (scaled.round_() if dtype.kind in "iu" else scaled).numpy().astype(dtype, copy=False)
    return np.ascontiguousarray(planes.transpose(1, 2, 0))


def to_unit(images: Tensor) -> Tensor:
    """A tensor of any depth to float32 in [0, 1]."""
    if images.is_floating_point():
        return images.float()
    if images.dtype not in _TENSOR_WHITE:
        raise _depth_error(images.dtype)
    return images.float().div_(_TENSOR_WHITE[images.dtype])


def from_unit(images: Tensor, dtype: torch.dtype) -> Tensor:
    return (images if dtype.is_floating_point else (images * _TENSOR_WHITE[dtype]).round_()).to(dtype)


def to_depth(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An array at another depth. Integers are rounded and saturate."""
    if array.dtype == dtype:
        return array
    levels = (array * np.float32(WHITE[dtype] / WHITE[array.dtype])).clip(0, WHITE[dtype])
    return (levels if dtype == FLOAT32 else levels.round()).astype(dtype)


def blank_like(images: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A new (B, H, W, C) array in the same layout, with the same unused channel if there is one."""
    channels, step = images.shape[3], images.strides[2] // images.itemsize
    if step <= channels:
        return np.empty_like(images, dtype)
    return np.empty((*images.shape[:3], step), dtype)[..., :channels]


def check_range(low: float, high: float) -> None:
    if not -OVERSHOOT <= low <= high <= 1 + OVERSHOOT:
        raise EdtError(f"The image holds values from {low:.3g} to {high:.3g}. {RANGE_ADVICE}")


def to_array(image: Any) -> np.ndarray:
    """One PIL image, HW or HWC array, or CHW tensor on the CPU, as an array. It may share their memory."""
    if isinstance(image, np.ndarray):
        array = image
    elif isinstance(image, Tensor):
        array = (image.float() if image.is_floating_point() else image).numpy().transpose(1, 2, 0)
    elif isinstance(image, PIL.Image.Image):
        shared = shared_pixels(image)
        if shared is not None:
            return shared
        array = np.asarray(_plain(image))
    else:
        raise TypeError(f"Expected a PIL image, a NumPy array or a tensor, not {type(image).__name__}.")
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or not array.size:
        raise EdtError(f"An array of shape {array.shape} is no image. Give (H, W) or (H, W, C).")
    if array.dtype not in WHITE:
        if array.dtype.kind != "f" and array.dtype.newbyteorder() != UINT16:
            raise _depth_error(array.dtype)
        array = array.astype(FLOAT32 if array.dtype.kind == "f" else UINT16)
    return checked(array)


def checked(array: np.ndarray) -> np.ndarray:
    """The array with no gaps in memory and, if it holds floats, held to [0, 1]."""
    numbers = array
    if not array.flags.c_contiguous:
        if array.strides[-2] == array.itemsize:
            numbers = np.ascontiguousarray(array.swapaxes(-1, -2).swapaxes(-2, -3))
            array = numbers.swapaxes(-2, -3).swapaxes(-1, -2)
        else:
            numbers = array = np.ascontiguousarray(array)
    if array.dtype == FLOAT32:
        # As integers, the floats in [0, 1] come before all others, so one pass checks both ends and NaN.
        bits = numbers.view(np.uint32)
        if bits.item(bits.argmax()) > _ONE_AS_BITS:
            check_range(array.min(), array.max())
            return array.clip(0, 1)
    return array


def from_array(array: np.ndarray, like: Any) -> Any:
    """Undo `to_array(like)`: the same kind, dtype, rank and memory layout."""
    if isinstance(like, np.ndarray):
        array = array[..., 0] if like.ndim == 2 else array
        return np.ascontiguousarray(array, like.dtype)
    if isinstance(like, Tensor):
        planes = array.transpose(2, 0, 1)
        if like.stride(0) != 1 or like.is_contiguous():
            planes = np.ascontiguousarray(planes)
        return torch.from_numpy(planes).to(like.dtype)
    return _with_info(PIL.Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), like)


def blank_picture(like: PIL.Image.Image) -> tuple[PIL.Image.Image, np.ndarray | None]:
    """A new RGB image to stand for another, with its `shared_pixels` to write to."""
    image = _with_info(PIL.Image.new("RGB", like.size, None), like)
    return image, shared_pixels(image)


def _with_info(image: PIL.Image.Image, like: PIL.Image.Image) -> PIL.Image.Image:
    # A palette's transparency would be misread on the converted image.
    image.info = {key: value for key, value in like.info.items() if key != "transparency"}
    return image


def _plain(image: PIL.Image.Image) -> PIL.Image.Image:
    if image.mode in _PLAIN_MODES:
        return image
    if image.mode == "I":
        return image.convert("I;16")
    return image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB")


def _depth_error(dtype: object) -> EdtError:
    return EdtError(f"The image is {dtype}, whose white is unclear. Give uint8, uint16, or floats in [0, 1].")
