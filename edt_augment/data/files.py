"""Image files: the one conversion from what is stored to the pixels that are used."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from edt_augment._support import limits
from edt_augment._support.errors import EdtError

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".jp2"),
    *(".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".pbm", ".pnm"),
)
# Not every format that Pillow knows: opening EPS, for one, runs a PostScript interpreter.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "JPEG2000", "TIFF", "BMP", "GIF", "PPM")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START, _PNG_END, _PNG_COLOUR_BIT = b"\x89PNG", b"IEND\xaeB`\x82", 2
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_MOST_DECODED_BYTES = 2**15
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")

# libpng warns of harmless things, such as an odd colour profile, once for each file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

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
    with opened(file) as stream:
        return _decoded(stream, at_least)


def read_mask(file: File) -> np.ndarray:
    """A mask's (H, W) values or places in its palette, or the (H, W, 3) colours of a coloured mask."""
    with opened(file) as stream:
        image = open_image(stream)
        # JPEG blurs values, and only black and white can be told apart again.
        if image.format == "JPEG":
            return (np.asarray(image.convert("L")) > 127) * np.uint8(255)
        mask = np.array(image.convert("RGB") if len(image.getbands()) > 1 else image)
        if mask.ndim == 3 and (mask[..., 1:] == mask[..., :1]).all():
            mask = mask[..., 0].copy()
        return mask.astype({"1": np.uint8, "F": np.int32}.get(image.mode, mask.dtype), copy=False)


def check_file(file: File) -> Header:
    """Raise if a file is missing, no image or cut short. A whole JPEG or large PNG is not decoded."""
    with opened(file) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 8, 0))
        end = stream.read()
        start = _start(stream)
        if start.startswith(_JPEG_START) and end.endswith(_JPEG_END):
            return Header(1 if open_image(stream).mode == "L" else 3, False)
        if start.startswith(_PNG_START) and end == _PNG_END and size > _MOST_DECODED_BYTES:
            return Header(3 if start[25] & _PNG_COLOUR_BIT else 1, open_image(stream).has_transparency_data)
        return _decoded(stream, at_least=1).header


def _decoded(stream: BinaryIO, at_least: int | None) -> Pixels:
    start = _start(stream)
    if start.startswith(_PNG_START):
        return _read_png(stream.read())
    if start.startswith(TIFF_STARTS) and (bands := _read_bands(stream)) is not None:
        return bands
    image = open_image(stream)
    if image.format == "JPEG" and image.mode in ("L", "RGB") and not at_least:
        stream.seek(0)
        # Quicker than Pillow, in a third of the memory; but it would fill in a file that is cut short.
        if (data := stream.read()).endswith(_JPEG_END):
            return Pixels(upright(np.atleast_3d(imagecodecs.jpeg8_decode(data)), orientation(image)))
    if at_least:
        image.draft(None, (at_least, at_least))
    array, alpha = from_pil(image)
    # After loading: Pillow turns a TIFF upright itself, and removes the tag.
    return Pixels(upright(array, orientation(image)), alpha)


def _start(stream: BinaryIO) -> bytes:
    stream.seek(0)
    start = stream.read(26)
    stream.seek(0)
    return start


def from_pil(image: Image.Image) -> Pixels:
    """Grey stays grey and 16 bits stay 16; palette, CMYK and other colour modes become RGB."""
    if image.mode.startswith("I"):
        return Pixels(np.asarray(image).clip(0, 65535).astype(np.uint16)[..., None])
    alpha = image.has_transparency_data
    mode = "F" if image.mode == "F" else ("L" if image.mode in _GREY_MODES else "RGB") + "A" * alpha
    return Pixels(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), alpha)


@contextmanager
def opened(file: File) -> Iterator[BinaryIO]:
    try:
        with BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as stream:  # noqa: PTH123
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


def open_image(stream: BinaryIO) -> Image.Image:
    # Older versions and some builds of Pillow lack AVIF, and fail if it is asked for.
    Image.init()
    image = Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN])
    _require_size(image.width * image.height)
    return image


def orientation(image: Image.Image) -> int | None:
    return image.getexif().get(ExifTags.Base.Orientation)


def _read_png(data: bytes) -> Pixels:
    """Pillow would keep only 8 of 16 bits of colour, and takes several times as long on a small file."""
    _require_size(int.from_bytes(data[16:20]) * int.from_bytes(data[20:24]))
    array = np.atleast_3d(imagecodecs.png_decode(data))
    if b"eXIf" in data:
        array = upright(array, orientation(open_image(BytesIO(data))))
    return Pixels(array, alpha=array.shape[2] in (2, 4))


def _read_bands(stream: BinaryIO) -> Pixels | None:
    """A grey, RGB or multi-band TIFF file, with all its bands and bits. None for other kinds."""
    import tifffile

    with tifffile.TiffFile(stream) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        if not has_plain_bands(page):
            return None
        shape = list(series.shape)
        if len(shape) > 3:
            raise EdtError(
                f"The file is a stack of shape {series.shape}. Save each image in a file of its own."
            )
        axis = band_axis(series)
        if len(shape) == 3:
            limits.require_at_most(limits.MAX_CHANNELS, shape.pop(axis), "The image", "bands", "Keep fewer.")
        _require_size(shape[0] * shape[1])
        array = series.asarray()
        array = np.moveaxis(array, axis, -1) if array.ndim == 3 else array[..., None]
        white = 2**page.bitspersample - 1 if array.dtype.kind == "u" else 1
        if array.dtype == np.uint16 and white < 65535:
            array, white = (array * np.float32(65535 / white)).round().astype(np.uint16), 65535
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            array[..., 0] = white - array[..., 0]
        extra = page.extrasamples[-1] if page.extrasamples and array.shape[2] in (2, 4) else None
        premultiplied = extra == tifffile.EXTRASAMPLE.ASSOCALPHA
        if premultiplied:
            # Its colours are on black already.
            array[..., -1] = white
        # tifffile and GDAL mark any fourth band as alpha, near infrared too.
        holds_data = tiff.is_shaped or page.software.startswith("tifffile") or page.is_geotiff
        alpha = premultiplied or (extra == tifffile.EXTRASAMPLE.UNASSALPHA and not holds_data)
        return Pixels(upright(array, page.tags.valueof("Orientation")), alpha)


def has_plain_bands(page: Any) -> bool:
    """Whether a TIFF page holds grey or RGB in whole bytes. Pillow converts the other kinds."""
    kind = getattr(page.photometric, "name", None)
    return kind in ("MINISBLACK", "MINISWHITE", "RGB") and page.bitspersample >= 8


def band_axis(series: Any) -> int:
    """Where a TIFF image has its bands, which may be pages."""
    return series.axes.index("S") if "S" in series.axes else series.shape.index(min(series.shape))


def upright(array: np.ndarray, tag: int | None) -> np.ndarray:
    if tag in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if tag in (2, 3, 6, 7):
        array = array[:, ::-1]
    return array[::-1] if tag in (3, 4, 7, 8) else array
