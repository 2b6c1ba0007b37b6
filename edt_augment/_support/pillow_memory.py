"""An RGB image's own memory as an array. Copying it out and back costs more than most actions."""

import ctypes
from types import SimpleNamespace

import numpy as np
import PIL.Image


class _ArrowArray(ctypes.Structure):
    """The start of the structure in Arrow's C data interface, which is stable."""


_ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]
_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrowArray), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def shared_pixels(image: PIL.Image.Image) -> np.ndarray | None:
    """An (H, W, 3) view with an unused byte after each pixel, which keeps the memory alive.

    None before Pillow 11.2, for other modes, and for images that are not in one block of Pillow's own.
    """
    image.load()
    width, height = image.size
    if image.mode != "RGB" or image.readonly or not width * height or PIL.Image.core.get_alignment() > 1:
        return None
    try:
        _, capsule = image.__arrow_c_array__()
    except (AttributeError, ValueError):
        return None
    values = _contents(capsule, b"arrow_array").contents.children[0].contents
    if values.length != 4 * width * height:
        return None
    data = values.buffers[1] + values.offset, False
    view = {"version": 3, "typestr": "|u1", "shape": (height, width, 3), "strides": (4 * width, 4, 1)}
    return np.asarray(SimpleNamespace(__array_interface__=view | {"data": data}, capsule=capsule))
