"""Image files: the one conversion from what is stored to the pixels that are used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from edt_augment import limits
from edt_augment.errors import EdtError

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".jp2"),
    *(".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".pbm", ".pnm"),
)
# Not every format that Pillow knows: opening EPS, for one, runs a PostScript interpreter.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "JPEG2000", "TIFF", "BMP", "GIF", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_MOST_CHECKSUMMED_BYTES = 2**18
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")

File = str | os.PathLike[str] | bytes


class Pixels(NamedTuple):
    """(H, W, C) values, and whether the last channel is alpha."""

    array: np.ndarray
    alpha: bool = False

    @property
    def header(self) -> "Header":
        return Header(self.array.shape[2] - self.alpha, self.alpha)


class Header(NamedTuple):
    """An image's channels, alpha not counted, and whether it has alpha."""

    channels: int
    alpha: bool


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_file(file: File, at_least: int | None = None) -> Pixels:
    """Decode a file, upright and at its own depth. A JPEG may shrink, to `at_least` pixels a side."""
    with _opened(file) as stream:
        if (bands := _read_bands(stream)) is not None:
            return bands
        image = _open_image(stream)
        if image.format == "PNG" and ";16" in str(image.tile[0].args) and image.mode in ("RGB", "RGBA"):
            pixels = _read_deep_png(stream, grey="LA" in str(image.tile[0].args))
        else:
            if at_least:
                image.draft(None, (at_least, at_least))
            pixels = from_pil(image)
        # Pillow turns a TIFF upright as it loads, and removes the tag.
        return pixels._replace(array=_upright(pixels.array, image.getexif().get(ExifTags.Base.Orientation)))


def check_file(file: File) -> Header:
    """Raise if a file is missing, no image or cut short. A whole PNG or JPEG file is not decoded."""
    with _opened(file) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 8, 0))
        if stream.read().endswith(tuple(_ENDINGS.values())):
            image = _open_image(stream)
            if image.format in _ENDINGS and image.mode != "P" and ";16" not in str(image.tile[0].args):
                header = Header(1 if image.mode in _GREY_MODES else 3, image.has_transparency_data)
                if size <= _MOST_CHECKSUMMED_BYTES:
                    image.verify()
                return header
    return read_file(file, at_least=1).header


def from_pil(image: Image.Image) -> Pixels:
    """Grey stays grey and 16 bits stay 16; palette, CMYK and other colour modes become RGB."""
    if image.mode.startswith("I"):
        return Pixels(np.asarray(image).clip(0, 65535).astype(np.uint16)[..., None])
    alpha = image.has_transparency_data
    mode = "F" if image.mode == "F" else ("L" if image.mode in _GREY_MODES else "RGB") + "A" * alpha
    return Pixels(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), alpha)


@contextmanager
def _opened(file: File) -> Iterator[BinaryIO]:
    try:
        with BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb") as stream:
            yield stream
    except (EdtError, MemoryError):
        raise
    except FileNotFoundError:
        raise EdtError(
            "The file does not exist. Correct the path or the root folder, or remove the row."
        ) from None
    except UnidentifiedImageError:
        raise EdtError("The file is not an image in a known format. Replace it, or remove the row.") from None
    except Image.DecompressionBombError:
        raise EdtError(f"The image is over the limit of {limits.MAX_PIXELS:,} pixels. Shrink it.") from None
    # Decoders signal a damaged file with exceptions of many types.
    except Exception as error:
        reason = getattr(error, "strerror", None) or error
        raise EdtError(
            f"The file cannot be read as an image ({reason}). Replace it, or remove the row."
        ) from error


def _require_size(pixels: int) -> None:
    limits.require_at_most(
        limits.MAX_PIXELS, pixels, "The image", "pixels", "Shrink it, or cut it into tiles."
    )


def _open_image(stream: BinaryIO) -> Image.Image:
    image = Image.open(stream, formats=_FORMATS)
    _require_size(image.width * image.height)
    return image


def _read_deep_png(stream: BinaryIO, grey: bool) -> Pixels:
    """Pillow would keep only the top 8 of 16 bits."""
    import cv2

    stream.seek(0)
    array = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if array is None:
        raise OSError("broken PNG data")
    alpha = array.shape[2] == 4
    return Pixels(array[..., ([0] if grey else [2, 1, 0]) + [3] * alpha], alpha)


def _read_bands(stream: BinaryIO) -> Pixels | None:
    """A TIFF file's pixels, if it has more bands or bits than Pillow keeps."""
    if stream.read(4) not in _TIFF_STARTS:
        return None
    import tifffile

    stream.seek(0)
    with tifffile.TiffFile(stream) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        if (
            page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
            or page.bitspersample < 8
        ):
            return None
        shape = list(series.shape)
        if len(shape) > 3:
            raise EdtError(
                f"The file is a stack of shape {series.shape}. Save each image in a file of its own."
            )
        axis = series.axes.index("S") if "S" in series.axes else shape.index(min(shape))
        if len(shape) == 3:
            limits.require_at_most(limits.MAX_CHANNELS, shape.pop(axis), "The image", "bands", "Keep fewer.")
        _require_size(shape[0] * shape[1])
        array = series.asarray()
        array = np.moveaxis(array, axis, -1) if array.ndim == 3 else array[..., None]
        extra = page.extrasamples[-1] if page.extrasamples else tifffile.EXTRASAMPLE.UNSPECIFIED
        alpha = extra != tifffile.EXTRASAMPLE.UNSPECIFIED and array.shape[2] in (2, 4)
        return Pixels(_upright(array, page.tags.valueof("Orientation")), alpha)


def _upright(array: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    return array[::-1] if orientation in (3, 4, 7, 8) else array
