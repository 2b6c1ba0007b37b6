"""One view of a collection of images, however the user holds them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from edt_augment._support import limits
from edt_augment._support.errors import EdtError
from edt_augment._support.keys import IMAGE_KEYS
from edt_augment._support.progress import Progress, silent
from edt_augment.data.annotations.base import Annotations
from edt_augment.data.columns import image_features
from edt_augment.data.files import Header, Pixels, check_file, from_pil, read_file
from edt_augment.data.paths import PathList

T = TypeVar("T")
_SURVEYED_IMAGES = 64
_ROWS_PER_TASK = 64
_ROWS_PER_REPORT = 1024
_MOST_THREADS = 8
# Below this size a file's time goes on Python, where threads only take turns.
_THREADED_FILE_BYTES = 8192
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class ImageSource:
    """Images by row, read on demand. Make one with `open_images` or `read_data`.

    `source[row]` is (H, W, C): uint8, uint16, or float32 in [0, 1]. C is the same for every row.

    Attributes:
        items: the collection underneath.
        origin: the manifest's name, for error messages.
        dataset: the items with their targets, if they have any.
        annotations: the objects or masks of a data set for detection or segmentation, by `listed_row`.
        side_table: the file that was joined to the listing, if any.
        notes: what reading found wrong with the data set, as sentences for the user.
    """

    def __init__(
        self,
        items: Any,
        origin: str | None = None,
        *,
        dataset: Any = None,
        rows: np.ndarray | None = None,
        annotations: Annotations | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        self.items = items
        self.origin = origin
        self.dataset = items if dataset is None else dataset
        self.annotations, self.notes = annotations, tuple(notes)
        self.side_table: Path | None = None
        self._rows = rows
        self._checked = False

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.read(row)

    def __repr__(self) -> str:
        return f"ImageSource({len(self):,} images)"

    @cached_property
    def _header(self) -> Header:
        rows = np.unique(np.linspace(0, len(self) - 1, _SURVEYED_IMAGES).astype(int))
        return _common(map(self._read_header, rows.tolist()))

    @property
    def channels(self) -> int:
        """Grey if the images are all grey, going by a sample of them until `check` has seen them all."""
        return self._header.channels

    @property
    def alpha(self) -> bool:
        """Whether images had alpha, which reading composites onto black."""
        return self._header.alpha

    def path(self, row: int) -> Path | None:
        """The row's file, if the images are files."""
        return Path(self.items[row]) if isinstance(self.items, PathList) else None

    def select(self, rows: np.ndarray) -> "ImageSource":
        """Some rows of a manifest or a folder. Errors still name the row that an image has there."""
        items = self.items
        items = (
            PathList(map(items.name, rows), items.root) if isinstance(items, PathList) else items.gather(rows)
        )
        listed = rows if self._rows is None else self._rows[rows]
        return ImageSource(items, self.origin, rows=listed, annotations=self.annotations, notes=self.notes)

    def listed_row(self, row: int) -> int:
        """The row that an image had before `select`."""
        return row if self._rows is None else int(self._rows[row])

    def describe(self, row: int) -> str:
        """Where the user finds an image: its row, and its file if it has one."""
        number = self.listed_row(row) + 1
        place = f"row {number:,} of {self.origin}" if self.origin else f"row {number:,} (index {row})"
        return f"{place}, {os.fspath(path)!r}" if (path := self.path(row)) and self.items.name(row) else place

    def read(self, row: int, *, channels: int | None = None, at_least: int | None = None) -> np.ndarray:
        """One image.

        Args:
            channels: convert between grey and RGB to this count, in place of the source's own.
            at_least: allow a JPEG to be decoded smaller, down to this many pixels a side.
        """
        row = range(len(self))[row]
        channels = channels or self.channels
        with self.naming(row):
            return _conformed(_pixels(image_of(self.items[row]), at_least), channels)

    def check(self, progress: Progress = silent) -> None:
        """Raise for the first missing or broken file, decoding few of them. Call it before reading."""
        if not self._checked and (isinstance(self.items, PathList) or self.origin is not None):
            headers = set(self.map(self._read_header, range(len(self)), "Checking images", progress))
            self._header = _common(headers)
            # Grey becomes RGB. Any other mix is an error, which reading an odd image raises.
            if self.channels != 3 and len({header.channels for header in headers}) > 1:
                rows = range(len(self))
                self.read(next(row for row in rows if self._read_header(row).channels != self.channels))
        self._checked = True

    def map(
        self,
        function: Callable[[int], T],
        rows: Sequence[int],
        task: str = "",
        progress: Progress = silent,
    ) -> Iterator[T]:
        """`function` of each row, in order. Only files go to threads: a Dataset may not be thread-safe."""

        def run(part: Sequence[int]) -> list[T]:
            return [function(row) for row in part]

        threads = min(os.cpu_count() or 1, _MOST_THREADS) if len(rows) and self._is_large_file(rows[0]) else 1
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(rows), _ROWS_PER_REPORT):
                batch = rows[start : start + _ROWS_PER_REPORT]
                step = min(_ROWS_PER_TASK, -(-len(batch) // (4 * threads)))
                parts = [batch[first : first + step] for first in range(0, len(batch), step)]
                for number, results in enumerate((pool.map if threads > 1 else map)(run, parts), 1):
                    progress(task, start + min(number * step, len(batch)), len(rows))
                    yield from results

    def _is_large_file(self, row: int) -> bool:
        path = self.path(row)
        return path is not None and os.access(path, os.R_OK) and path.stat().st_size > _THREADED_FILE_BYTES

    def _read_header(self, row: int) -> Header:
        with self.naming(row):
            image = image_of(self.items[row])
            return (
                check_file(image) if isinstance(image, str | os.PathLike | bytes) else _pixels(image).header
            )

    @contextmanager
    def naming(self, row: int) -> Iterator[None]:
        """Say in any error which image it is about."""
        try:
            yield
        except EdtError as error:
            place = self.describe(row)
            if isinstance(self.items, PathList) and not self.items.name(row):
                raise EdtError(
                    f"No image is named in {place}. Fill in its path, or remove the row."
                ) from None
            raise EdtError(f"Image in {place}: {error}") from error.__cause__


def open_images(images: Any) -> ImageSource:
    """View images by row.

    Args:
        images: an array (N, H, W) or (N, H, W, C); a tensor (N, C, H, W); a sequence of paths, PIL images,
            arrays or tensors; a map-style Dataset of such, or of tuples or dicts that hold one; or a Hugging
            Face dataset.
    """
    if isinstance(images, ImageSource):
        return images
    if isinstance(images, str | os.PathLike | Mapping) or not hasattr(images, "__len__"):
        raise TypeError(
            "images must be an array, a tensor, a list of paths or a map-style Dataset, "
            f"got {type(images).__name__}. For a manifest or a folder, call read_data."
        )
    if not len(images):
        raise EdtError("There are no images.")
    if hasattr(images, "features") and hasattr(images, "cast_column") and (names := image_features(images)):
        # Undecoded, so that these files go through the same conversion as any other.
        undecoded = type(images.features[names[0]])(decode=False)
        plain = images.with_format(None).cast_column(names[0], undecoded)
        return ImageSource(plain.select_columns(names[0]), dataset=plain)
    if hasattr(images, "to_list"):
        images = images.to_list()
    if isinstance(images, list | tuple | np.ndarray) and isinstance(images[0], str | os.PathLike):
        return ImageSource(PathList(name if isinstance(name, str | os.PathLike) else "" for name in images))
    if getattr(images, "dtype", object) != np.dtype(object) and getattr(images, "ndim", 3) not in (3, 4):
        raise EdtError(
            f"images has shape {tuple(images.shape)}. "
            "Give an array (N, H, W) or (N, H, W, C), or a tensor (N, C, H, W)."
        )
    return ImageSource(images)


def image_of(item: Any) -> Any:
    """The image in a Dataset's item: the item itself, a tuple's first image, or a dict's."""
    if isinstance(item, Mapping):
        if item.keys() == {"bytes", "path"}:
            return item["bytes"] or item["path"]
        named = [item[key] for key in reversed(IMAGE_KEYS) if key in item]
        return image_of(named[0] if named else tuple(item.values()))
    if isinstance(item, tuple | list) and item:
        pictures = [part for part in item if isinstance(part, Image.Image) or getattr(part, "ndim", 0) >= 2]
        return image_of(pictures[0] if pictures else item[0])
    return item


def _pixels(image: Any, at_least: int | None = None) -> Pixels:
    if isinstance(image, str | os.PathLike | bytes):
        return read_file(image, at_least)
    if isinstance(image, Image.Image):
        return from_pil(image)
    if getattr(image, "ndim", 0) not in (2, 3):
        found = f"shape {tuple(image.shape)}" if hasattr(image, "shape") else type(image).__name__
        raise EdtError(
            f"Expected a path, a PIL image, an (H, W, C) array or a (C, H, W) tensor, got {found}."
        )
    if hasattr(image, "detach"):
        image = image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
        image = np.moveaxis(image, 0, -1) if image.ndim == 3 else image
    array = np.atleast_3d(image)
    height, width, channels = array.shape
    if not array.size or channels > limits.MAX_CHANNELS or (height in (1, 3) and min(width, channels) > 4):
        raise EdtError(
            f"It reads as {height} x {width} pixels with {channels} channels. "
            f"Arrays hold channels last and tensors hold them first, up to {limits.MAX_CHANNELS}."
        )
    return Pixels(array)


def _conformed(pixels: Pixels, channels: int) -> np.ndarray:
    array = pixels.array
    if array.dtype.kind == "f":
        array = _in_unit_range(array)
    elif array.dtype.kind == "b":
        array = array * np.uint8(255)
    elif array.dtype.kind != "u" or array.itemsize > 2:
        raise EdtError(f"Its pixels are {array.dtype}. Convert them to uint8, uint16, or floats from 0 to 1.")
    dtype = array.dtype.newbyteorder("=")
    if pixels.alpha:
        white = np.iinfo(dtype).max if dtype.kind == "u" else 1
        array = array[..., :-1] * (array[..., -1:] / np.float32(white))
    if (array.shape[2], channels) == (1, 3):
        array = array.repeat(3, axis=2)
    elif (array.shape[2], channels) == (3, 1):
        array = array @ _LUMA[:, None]
    elif array.shape[2] != channels:
        raise EdtError(
            f"It has {array.shape[2]} channels where {channels} are expected. Give every image the same."
        )
    array = np.ascontiguousarray(array.round() if array.dtype.kind != dtype.kind else array, dtype)
    return array if array.flags.writeable else array.copy()


def _in_unit_range(array: np.ndarray) -> np.ndarray:
    from edt_augment._support.formats import check_range

    low, high = array.min(), array.max()
    if np.isnan(low):
        raise EdtError(
            f"{np.isnan(array).sum():,} of its values are NaN, which often marks pixels with no data. "
            "Replace them by a value in the range from 0 to 1, as numpy.nan_to_num does."
        )
    check_range(low, high)
    return array.astype(np.float32, copy=False).clip(0, 1)


def _common(headers: Iterable[Header]) -> Header:
    channels, alphas = zip(*headers, strict=True)
    return Header(max(channels), any(alphas))
