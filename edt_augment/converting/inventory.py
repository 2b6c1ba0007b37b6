"""The images to convert, the names that their results get, and what a manifest says of them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor, name_key
from edt_augment.data import EMPTY, ImageSource, find_column, named_column
from edt_augment.data.blanks import without_marks
from edt_augment.data.columns import encode
from edt_augment.data.files import File, is_image_name, open_image, opened
from edt_augment.data.folders import image_files
from edt_augment.data.paths import PathList
from edt_augment.data.reading import read_listing

_LARGE_FILE = 2**24


@dataclass(frozen=True)
class Inventory:
    """
    Attributes:
        names: each image's place in the output folder. Files have the same place under `folder`.
        source, columns: the data as it was read.
        images: for each of its rows, the position in `names`. Rows may share a file.
    """

    names: list[str]
    folder: Path | None
    source: ImageSource
    columns: dict[str, Any] = field(repr=False)
    images: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def file(self, image: int) -> File:
        return self.source.items[image] if self.folder is None else f"{self.folder}/{self.names[image]}"

    def content(self, image: int) -> File:
        """The file's bytes, which are quicker to read several times, unless they would burden memory."""
        file = self.file(image)
        if isinstance(file, bytes):
            return file
        with opened(file) as stream:
            return stream.read() if os.fstat(stream.fileno()).st_size < _LARGE_FILE else file

    def sizes(self) -> Iterator[int]:
        """Each file's bytes; 0 for one that is missing."""
        for file in map(self.file, range(len(self))):
            try:
                yield len(file) if isinstance(file, bytes) else os.stat(file).st_size  # noqa: PTH116
            except OSError:
                yield 0

    def codes(self, factor: Factor) -> np.ndarray:
        """Each image's code by the column of the factor's name; `EMPTY` where that says nothing."""
        codes = np.full(len(self), EMPTY)
        if name_key(factor.name) not in map(name_key, self.columns):
            return codes
        name = find_column(factor.name, self.columns)
        column, _ = without_marks(name, named_column(name, self.columns), values=factor)
        try:
            by_row = np.array([*map(factor.exact_code, column.values), EMPTY])[column.codes]
        except EdtError as error:
            raise EdtError(
                f"{self.source.origin}: {error} To read the values from the images, leave those cells empty "
                f"or pass --ignore {name}."
            ) from None
        images, given = self.images[by_row != EMPTY], by_row[by_row != EMPTY]
        codes[images] = given
        if len(clashes := images[codes[images] != given]):
            raise EdtError(
                f"{self.source.origin} gives {self.names[clashes[0]]!r} two values of {name!r}. Keep one row."
            )
        return codes


def take_inventory(data: Path, **options: Any) -> Inventory:
    """Of one image, of a manifest's images, or of all those in a folder. `options` are `read_listing`'s."""
    source: ImageSource | None
    columns: dict[str, Any]
    if data.is_file() and is_image_name(data.name):
        source, columns = ImageSource(PathList([data.name], data.parent)), {}
    else:
        source, columns = read_listing(data, bare=True, **options)
    if source is None:
        raise EdtError(f"No column of {data.name} holds image paths. Name one with --image-column.")
    items = source.items
    if not isinstance(items, PathList):
        names = [f"{row:07}{_suffix(content)}" for row, content in enumerate(items)]
        return Inventory(names, None, source, columns, np.arange(len(names)))

    paths = [os.path.normpath(items[row]) for row in range(len(items))]
    places = {path: place for place, path in enumerate(dict.fromkeys(paths))}
    start = os.path.normpath(data.absolute() if data.is_dir() else items.root)
    if data.is_dir() and columns and source.annotations is None:
        # A folder's manifest may list only a part, such as the images for training.
        unlisted = {os.path.normpath(f"{start}/{name}") for name in image_files(data)} - places.keys()
        for path in sorted(unlisted and unlisted - _companions(columns, items.root)):
            places[path] = len(places)
    prefix = start.rstrip(os.sep) + os.sep
    if not all(path.startswith(prefix) for path in places):
        start = os.path.commonpath({path.rpartition(os.sep)[0] + os.sep for path in places})
        prefix = start.rstrip(os.sep) + os.sep
    names = [path.removeprefix(prefix).replace(os.sep, "/") for path in places]
    return Inventory(names, Path(start), source, columns, np.array([places[path] for path in paths]))


def _companions(columns: dict[str, Any], root: str) -> set[str]:
    """The files that a manifest's other columns name, such as depth maps."""
    cells = (str(value) for column in filter(None, map(encode, columns.values())) for value in column.values)
    return {os.path.normpath(Path(root, cell)) for cell in cells if is_image_name(cell)}


def _suffix(content: bytes) -> str:
    """For an image that is stored inside its manifest."""
    try:
        with opened(content) as stream:
            kind = str(open_image(stream).format).lower()
    except EdtError:
        return ""
    return "." + {"jpeg": "jpg", "mpo": "jpg", "jpeg2000": "jp2"}.get(kind, kind)
