"""What made an augmenter: the library's version, the seed and a hash of the data. No path or name is kept."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from edt_augment._support.version import VERSION
from edt_augment.data import ImageSource, Table

# Images are hashed whole, in a fixed shuffled order, until one of these is reached.
MOST_HASHED_IMAGES = 5_000
MOST_HASHED_BYTES = 2**28


def provenance(source: ImageSource, table: Table, seed: int) -> dict[str, Any]:
    """JSON data for a fit's summary. The hash covers the training rows' values and their images.

    Where a set is too large to hash whole, the files that are passed over count by their sizes.
    """
    digest, hashed, read = hashlib.sha256(), 0, 0

    def add(part: bytes) -> None:
        digest.update(len(part).to_bytes(8) + part)

    for part in _table_parts(table):
        add(part)
    rows = np.concatenate([table.rows, table.incomplete.rows])
    # Unlike the newer generators, RandomState promises the same order in every version of NumPy.
    for row in np.random.RandomState(0).permutation(rows).tolist():
        if hashed < MOST_HASHED_IMAGES and read < MOST_HASHED_BYTES:
            add(content := _content(source, row))
            hashed, read = hashed + 1, read + len(content)
        elif (path := source.path(row)) is None:
            break
        else:
            add(path.stat().st_size.to_bytes(8))
    return {
        "version": VERSION,
        "seed": int(seed),
        "data_sha256": digest.hexdigest(),
        "hashed_images": hashed,
    }


def _table_parts(table: Table) -> Iterator[bytes]:
    factors = [(factor.name, factor.kind, list(map(str, factor.values))) for factor in table.factors]
    yield ascii((factors, table.labels, table.learned)).encode()
    for codes in (table.codes, table.incomplete.codes, table.pair_ids):
        yield b"" if codes is None else codes.astype("<i8").tobytes()
    for numbers in table.numbers.values():
        yield numbers[table.rows].astype("<f8").tobytes()
    for tags in table.tags.values():
        yield np.array(tags.entries(table.rows), "<i8").tobytes()


def _content(source: ImageSource, row: int) -> bytes:
    """A file's bytes, which are quicker than its pixels, and the same under every decoder."""
    if (path := source.path(row)) is not None:
        return path.read_bytes()
    image = source.read(row)
    return f"{image.shape}{image.dtype}".encode() + image.tobytes()
