"""An image file's pixels, with the way to write others in the same format and with the same metadata."""

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image, JpegImagePlugin

from edt_augment._support.errors import EdtError
from edt_augment.data import png
from edt_augment.data.files import (
    TIFF_STARTS,
    File,
    Pixels,
    band_axis,
    has_plain_bands,
    open_image,
    opened,
    orientation,
    read_file,
    upright,
)

Writer = Callable[[BinaryIO, np.ndarray], None]

# The least quality at which a lossy format is written again.
QUALITY = 95
# The sum of JPEG's standard table for luminance, which is that of quality 50.
_STANDARD_TABLE = 3688
_SUBSAMPLINGS = {1: "422", 2: "420"}
_PNG_METADATA = {b"eXIf", b"pHYs", b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP"}
_PILLOW_METADATA = ("exif", "icc_profile", "xmp", "dpi")
_TIFF_METADATA = {
    *("Orientation", "Make", "Model", "DateTime", "Artist", "Copyright", "DocumentName", "XMP"),
    *("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "GDAL_METADATA", "GDAL_NODATA"),
    *("GeoKeyDirectoryTag", "GeoDoubleParamsTag", "GeoAsciiParamsTag", "IJMetadata", "IJMetadataByteCounts"),
}
_LOSSLESS_TIFF = ("NONE", "LZW", "PACKBITS", "ADOBE_DEFLATE", "ZSTD", "LZMA")


def read_original(file: File) -> tuple[Pixels, Writer]:
    """The upright pixels, and what stores an array like theirs the way up that the file does.

    Raises for a file that is damaged, or that would lose frames or bits by being written again.
    """
    pixels = read_file(file)
    with opened(file) as stream:
        start = stream.read(len(png.SIGNATURE))
        stream.seek(0)
        if start == png.SIGNATURE:
            write, turn = _like_png(stream)
        elif start.startswith(TIFF_STARTS):
            write, turn = _like_tiff(stream, pixels)
        else:
            image = open_image(stream)
            write = _like_jpeg(image) if image.format in ("JPEG", "MPO") else _like_other(image, stream)
            turn = orientation(image)
    return pixels, partial(_write_turned, write, turn)


def _write_turned(write: Writer, turn: int | None, stream: BinaryIO, array: np.ndarray) -> None:
    try:
        # Each of the other orientations undoes itself.
        write(stream, upright(array, {6: 8, 8: 6}.get(turn or 1, turn)))
    # Encoders signal what they cannot store with exceptions of many types.
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise EdtError(f"It cannot be written in its own format ({error}). Convert it to PNG.") from error


def _several_images() -> EdtError:
    return EdtError("The file holds several images. Save each in a file of its own.")


def _too_deep() -> EdtError:
    return EdtError("Only 8 bits of its colours can be read. Convert it to PNG, or to an RGB TIFF.")


def _like_png(stream: BinaryIO) -> tuple[Writer, int | None]:
    chunks = list(png.read_chunks(stream, {*_PNG_METADATA, b"acTL"}))
    if b"acTL" in dict(chunks):
        raise _several_images()
    stream.seek(0)
    turn = orientation(open_image(stream)) if b"eXIf" in dict(chunks) else None
    return partial(png.write_png, metadata=chunks), turn


def _like_jpeg(image: Any) -> Writer:
    quality = max(math.ceil(100 - 50 * sum(min(image.quantization.items())[1]) / _STANDARD_TABLE), QUALITY)
    subsampling = _SUBSAMPLINGS.get(JpegImagePlugin.get_sampling(image), "444")
    # These describe the old encoding: its colour space, a second picture, or the inks of CMYK.
    outdated = (b"Adobe", b"MPF\0", *[b"ICC_PROFILE"] * (image.mode == "CMYK"))
    segments = [
        struct.pack(">BBH", 0xFF, 0xFE if name == "COM" else 0xE0 + int(name[3:]), len(content) + 2) + content
        for name, content in image.applist
        if not content.startswith(outdated)
    ]

    def write(stream: BinaryIO, array: np.ndarray) -> None:
        array = np.ascontiguousarray(array[..., 0] if array.shape[2] == 1 else array)
        data = memoryview(imagecodecs.jpeg8_encode(array, level=quality, subsampling=subsampling))
        # The file's own segments take the place of the one that the encoder starts with.
        stream.writelines([data[:2], *segments, data[4 + int.from_bytes(data[4:6]) :]])

    return write


def _like_other(image: Image.Image, stream: BinaryIO) -> Writer:
    if getattr(image, "n_frames", 1) > 1:
        raise _several_images()
    kind = image.format
    options: dict[str, Any] = {key: image.info[key] for key in _PILLOW_METADATA if key in image.info}
    stream.seek(0)
    if kind == "WEBP":
        options |= {"lossless": True, "exact": True} if b"VP8L" in stream.read() else {"quality": QUALITY}
    elif kind == "AVIF":
        options |= {"quality": QUALITY, "subsampling": "4:4:4"}
    elif kind in ("PPM", "JPEG2000") and image.mode.startswith("RGB"):
        # Pillow does not tell when it cuts colours down to 8 bits.
        stored = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is not None and stored.itemsize > 1:
            raise _too_deep()

    def write(stream: BinaryIO, array: np.ndarray) -> None:
        Image.fromarray(array[..., 0] if array.shape[2] == 1 else array).save(stream, kind, **options)

    return write


def _like_tiff(stream: BinaryIO, pixels: Pixels) -> tuple[Writer, int | None]:
    """It puts back into `pixels` the alpha that reading multiplied out."""
    array = pixels.array
    with tifffile.TiffFile(stream) as tiff:
        series, *others = tiff.series
        page = series.keyframe
        # Smaller ones are previews, which are left out.
        if series.size > array.size * 4 // 3 or any(other.size >= series.size for other in others):
            raise _several_images()
        if page.bitspersample > 8 * array.itemsize:
            raise _too_deep()
        turn, as_stored = page.tags.valueof("Orientation"), has_plain_bands(page)
        axis = band_axis(series) if as_stored and series.ndim == 3 else -1
        if as_stored and pixels.alpha and page.extrasamples[-1] == tifffile.EXTRASAMPLE.ASSOCALPHA:
            _restore_alpha(array, upright(series.asarray().take(-1, axis), turn))
        options = _tiff_options(tiff, page, pixels.alpha) | _tiff_compression(page, array)
        nodata = page.nodata
        empty = (array == nodata).all(2) if "GDAL_NODATA" in page.tags else None

    def write(stream: BinaryIO, array: np.ndarray) -> None:
        if empty is not None:
            upright(array, turn)[empty] = nodata
        tifffile.imwrite(
            stream, array[..., 0] if array.shape[2] == 1 else np.moveaxis(array, -1, axis), **options
        )

    return write, turn


def _tiff_options(tiff: Any, page: Any, alpha: bool) -> dict[str, Any]:
    as_stored, kind = has_plain_bands(page), tifffile.PHOTOMETRIC(page.photometric).name
    extra = ["unassalpha"] if alpha else page.extrasamples if as_stored else ()
    kept = _TIFF_METADATA | ({"InterColorProfile"} if kind not in ("SEPARATED", "CIELAB") else set())
    return {
        "bigtiff": tiff.is_bigtiff,
        "byteorder": tiff.byteorder,
        "photometric": "minisblack" if kind.startswith("MINIS") else "rgb",
        "planarconfig": page.planarconfig if as_stored and page.samplesperpixel > 1 else None,
        "extrasamples": extra or None,
        "tile": page.tile if page.is_tiled else None,
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "software": page.software.encode() or False,
        "description": page.description.encode() if as_stored or not tiff.is_shaped else None,
        "metadata": None,
        "extratags": [tag.astuple() for tag in page.tags.values() if tag.name in kept],
    }


def _tiff_compression(page: Any, array: np.ndarray) -> dict[str, Any]:
    name = getattr(page.compression, "name", None)
    if name == "JPEG" and array.dtype == np.uint8 and array.shape[2] in (1, 3) and page.planarconfig == 1:
        colour = {"subsampling": (1, 1)} if array.shape[2] == 3 else {}
        return {"compression": "jpeg", "compressionargs": {"level": QUALITY}, **colour}
    return {
        "compression": page.compression if name in _LOSSLESS_TIFF else "zlib",
        "predictor": name != "NONE" and page.predictor != 1,
    }


def _restore_alpha(array: np.ndarray, alpha: np.ndarray) -> None:
    """Turn opaque colours on black into colours beside their alpha."""
    white = array[0, 0, -1]
    partly = (alpha > 0) & (alpha < white)
    colours = (array[partly, :-1] * (white / alpha[partly, None])).clip(0, white)
    array[partly, :-1] = colours if array.dtype.kind == "f" else colours.round()
    array[..., -1] = alpha
