"""A generated image as the bytes of a file."""

import io

import cv2
import numpy as np

from edt_augment._support.formats import UINT8, UINT16, to_depth
from edt_augment.data.png import write_png


def encoded(image: np.ndarray, suffix: str) -> bytes:
    """An (H, W, C) array as ".png", ".jpg" or ".tif", at the nearest depth that the format has."""
    stream = io.BytesIO()
    if suffix == ".tif":
        import tifffile

        tifffile.imwrite(stream, image, photometric="minisblack", planarconfig="contig", compression="zlib")
    elif suffix == ".png":
        write_png(stream, image if image.dtype == UINT8 else to_depth(image, UINT16))
    else:
        image = to_depth(image, UINT8)
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image
        return cv2.imencode(suffix, bgr)[1].tobytes()
    return stream.getvalue()
