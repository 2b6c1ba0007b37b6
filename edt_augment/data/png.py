"""Writing PNG files. libpng's compression takes over three times as long as ISA-L's, for files no smaller."""

import struct
from collections.abc import Collection, Iterable, Iterator
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_BAND_BYTES = 2**20
# The filter that stores each byte less the one a pixel to its left.
_SUB = 1

# A type and its content.
Chunk = tuple[bytes, bytes]


def write_png(stream: BinaryIO, image: np.ndarray, metadata: Iterable[Chunk] = ()) -> None:
    """Write an (H, W, C) array of uint8 or uint16, in any layout and with no copy of the whole."""
    height, width, channels = image.shape
    header = struct.pack(">IIBB3x", width, height, 8 * image.itemsize, _COLOUR_TYPES[channels])
    stream.write(SIGNATURE)
    for chunk in ((b"IHDR", header), *metadata):
        _write_chunk(stream, *chunk)
    compressor, pixel = isal_zlib.compressobj(1), channels * image.itemsize
    step = max(_BAND_BYTES // (width * pixel), 1)
    for top in range(0, height, step):
        band = np.ascontiguousarray(image[top : top + step], image.dtype.newbyteorder(">"))
        rows = band.reshape(len(band), -1).view(np.uint8)
        filtered = np.empty((len(band), 1 + width * pixel), np.uint8)
        filtered[:, 0], filtered[:, 1 : 1 + pixel] = _SUB, rows[:, :pixel]
        np.subtract(rows[:, pixel:], rows[:, :-pixel], out=filtered[:, 1 + pixel :])
        data = compressor.compress(filtered.data)
        _write_chunk(stream, b"IDAT", data if top + step < height else data + compressor.flush())
    _write_chunk(stream, b"IEND", b"")


def _write_chunk(stream: BinaryIO, kind: bytes, content: bytes) -> None:
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(kind))
    stream.writelines([struct.pack(">I4s", len(content), kind), content, struct.pack(">I", checksum)])


def read_chunks(stream: BinaryIO, kinds: Collection[bytes]) -> Iterator[Chunk]:
    """A PNG file's chunks of some kinds."""
    stream.seek(len(SIGNATURE))
    while len(start := stream.read(8)) == 8 and start[4:] != b"IEND":
        length, kind = struct.unpack(">I4s", start)
        end = stream.tell() + length + 4
        if kind in kinds:
            yield kind, stream.read(length)
        stream.seek(end)
