"""COCO files. Annotations stay JSON text until they are asked for, so a million take little memory."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import grouped
from edt_augment.data.annotations.base import (
    BACKGROUND,
    Instances,
    Listing,
    Record,
    Size,
    class_lists,
    outside_note,
)
from edt_augment.data.folders import split_folders
from edt_augment.data.paths import PathList
from edt_augment.data.roles import FILL_COLUMNS, OBJECTS, name_words
from edt_augment.data.splits import means_training

# The fields of an image that COCO itself defines. Any other may be a domain.
STANDARD_FIELDS = ("id", "file_name", "width", "height", "license", "date_captured", "coco_url", "flickr_url")
_SNIFFED_BYTES = 2**20
_LIST_OF_COCO = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_NEXT_JSON_LINE = re.compile(r"\}[ \t\r]*\n\s*\{")
# Boxes are rounded, and some tools count pixels from 1.
_OVERSHOOT = 1.0
_PROBED_IMAGES = 8


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int | None = None
    supercategory: Any = None
    keypoints: list[str | int] | None = None


class _RunLengths(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | _RunLengths | None = None
    keypoints: list[float] | None = None
    iscrowd: int | bool | None = None

    def __post_init__(self) -> None:
        if self.bbox and len(self.bbox) != 4:
            raise ValueError(f"its bbox is {self.bbox}, where x, y, width and height are expected")
        if self.keypoints and len(self.keypoints) % 3:
            raise ValueError("its keypoints do not come in threes of x, y and visibility")
        if self.segmentation and isinstance(self.segmentation, list):
            if not isinstance(self.segmentation[0], list):
                self.segmentation = [self.segmentation]  # type: ignore[list-item]
            if any(not isinstance(outline, list) or len(outline) % 2 for outline in self.segmentation):
                raise ValueError("its polygons are not lists of x and y")


_decode_object = msgspec.json.Decoder(_Object, strict=False).decode


def _checked_record(piece: bytes) -> Record:
    """The checked fields replace the file's own, whose numbers may be written as text."""
    checked = msgspec.to_builtins(_decode_object(piece))
    return msgspec.json.decode(piece) | {key: value for key, value in checked.items() if value is not None}


class _Texts:
    """Pieces of JSON in one buffer, which forked workers can share."""

    def __init__(self, pieces: list[msgspec.Raw]) -> None:
        self._buffer = bytearray()
        # Joining would hold a view of every piece at once, which takes more memory than the pieces.
        for piece in pieces:
            self._buffer += piece
        self._starts = np.append(0, np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum())

    def __getitem__(self, index: int) -> bytes:
        return bytes(self._buffer[self._starts[index] : self._starts[index + 1]])


class CocoFile(Instances):
    """
    Attributes:
        rest: the JSON of everything but the images and annotations, by key.
    """

    def __init__(self, path: Path, parts: dict[str, msgspec.Raw]) -> None:
        self.inputs, self._name = (path,), path.name
        if lacking := [key for key in ("images", "annotations", "categories") if key not in parts]:
            raise EdtError(f"{path.name} has no list of {lacking[0]!r}. Give a whole COCO file.")
        self.rest = {key: bytes(part) for key, part in parts.items() if key not in ("images", "annotations")}
        categories = self._decoded(parts, "categories", _Category)
        self._require_distinct("categories", [category.id for category in categories])
        self.classes = {it.id: str(it.id if it.name in (None, "") else it.name) for it in categories}
        # A class counts even with no object here, so that a validation file gets the training file's labels.
        groups = {str(it.supercategory) for it in categories if it.supercategory != it.name}
        own = (n for n, name in self.classes.items() if name not in groups and not BACKGROUND.fullmatch(name))
        self._lowest = min([1, *own])
        self.mirrored = {it.id: _mirror_order(it.keypoints) for it in categories if it.keypoints}

    def read(self, parts: dict[str, msgspec.Raw]) -> tuple[list[str], list[str], Any, list[str]]:
        """Check and keep the images and annotations. Returns file names, ids, class lists and notes."""
        images = self._decoded(parts, "images", _Image)
        limits.require_at_most(limits.MAX_ROWS, len(images), self._name, "images", "Use part of them.")
        if not images:
            raise EdtError(f"{self._name} lists no images. Give a file that does.")
        ids, names = [str(image.id) for image in images], list(map(self._file_name, images))
        self._require_distinct("images", ids)
        self._images = _Texts(self._decoded(parts, "images", msgspec.Raw))
        self._sizes = np.array([(image.height or np.nan, image.width or np.nan) for image in images])
        pieces = self._decoded(parts, "annotations", msgspec.Raw)
        rows, numbers, boxes = self._scan(pieces, {image_id: row for row, image_id in enumerate(ids)})
        self._objects = _Texts(pieces)
        self._order, counts = grouped(rows)[0], np.bincount(rows, minlength=len(images))
        self._starts = np.append(0, counts.cumsum())
        self.label_offset = 1 - int(numbers.min(initial=self._lowest))
        notes = self._check_boxes(boxes, rows, names)
        return names, ids, class_lists(counts, numbers[self._order], self.classes), notes

    def image(self, row: int) -> dict[str, Any]:
        return msgspec.json.decode(self._images[row])

    def fields(self, rows: Sequence[int]) -> dict[str, Any]:
        """A column for each field that these images have, and that COCO does not define."""
        columns: dict[str, Any] = {}
        for place, row in enumerate(rows):
            for name, value in _own_fields(self.image(row)):
                if name not in columns:
                    columns[name] = [None] * len(rows)
                columns[name][place] = value
            fix = "Keep fewer."
            limits.require_at_most(limits.MAX_IMAGE_FIELDS, len(columns), self._name, "image fields", fix)
        return columns

    def pieces(self, row: int) -> list[bytes]:
        """The JSON of each of an image's annotations."""
        return [self._objects[index] for index in self._order[self._starts[row] : self._starts[row + 1]]]

    def stored(self, row: int) -> bytes:
        return b",".join(self.pieces(row))

    def records(self, row: int, size: Size) -> list[Record]:
        self.require_size(row, size)
        return list(map(_checked_record, self.pieces(row)))

    def require_size(self, row: int, size: Size) -> None:
        if (abs(self._sizes[row] - size) >= 1).any():
            height, width = self._sizes[row]
            turned = " Its EXIF tag may turn it: save it upright." * ((width, height) == size)
            raise EdtError(
                f"It is {size[1]} x {size[0]} pixels, but {self._name} annotates it as "
                f"{width:.0f} x {height:.0f}.{turned or ' Give the images that were annotated.'}"
            )

    def _decoded(self, parts: dict[str, msgspec.Raw], key: str, kind: type) -> list[Any]:
        try:
            return msgspec.json.decode(parts[key], type=list[kind], strict=False)  # type: ignore[valid-type]
        except (msgspec.ValidationError, UnicodeDecodeError) as error:
            reason = str(error).replace("`$", f"`{key}")
            raise EdtError(f"The {key} of {self._name} are damaged: {reason}. Repair them.") from None

    def _require_distinct(self, key: str, ids: list[Any]) -> None:
        if len(set(ids)) < len(ids):
            [(repeated, _)] = Counter(ids).most_common(1)
            raise EdtError(f"Two {key} in {self._name} have the id {repeated}. Give each its own.")

    def _file_name(self, image: _Image) -> str:
        # LVIS names its images by their address alone.
        name = image.file_name or "/".join((image.coco_url or "").split("/")[-2:])
        if not name.strip() or "\0" in name:
            raise EdtError(f"Image {image.id} in {self._name} has no usable file_name. Give it one.")
        return name

    def _scan(self, pieces: list[msgspec.Raw], row_of: Mapping[str, int]) -> tuple[np.ndarray, ...]:
        """Each annotation's image row, class and box, which is NaN if it has none."""
        rows, numbers = np.empty((2, len(pieces)), np.int64)
        boxes = np.full((len(pieces), 4), np.nan, np.float32)
        self.has_masks, self.keypoints = False, 0
        for index, piece in enumerate(pieces):
            try:
                found = _decode_object(piece)
                if (row := row_of.get(str(found.image_id))) is None:
                    raise ValueError(f"no image has its image_id, {found.image_id!r}")
                if found.category_id not in self.classes:
                    raise ValueError(f"no category has its category_id, {found.category_id}")
            except (ValueError, msgspec.ValidationError) as error:
                place, reason = _describe(bytes(piece), index), str(error).replace("`$.", "`")
                raise EdtError(
                    f"In {self._name}, {place} is damaged: {reason}. Repair it, or remove it."
                ) from None
            rows[index], numbers[index] = row, found.category_id
            if found.bbox:
                boxes[index] = found.bbox
            if found.segmentation and found.segmentation != [[]]:
                self.has_masks = True
            if found.keypoints:
                self.keypoints = max(self.keypoints, len(found.keypoints) // 3)
        return rows, numbers, boxes

    def _check_boxes(self, boxes: np.ndarray, rows: np.ndarray, names: list[str]) -> list[str]:
        def described(index: int) -> str:
            box, row = ", ".join(f"{value:g}" for value in boxes[index]), rows[index]
            return f"{_describe(self._objects[index], index)}, [{box}] in {names[row]!r}"

        corners, sides = boxes[:, :2], boxes[:, 2:]
        if len(negative := np.flatnonzero((sides < 0).any(1))):
            raise EdtError(
                f"In {self._name}, {described(negative[0])}, has a negative size. "
                "Give boxes as x, y, width and height."
            )
        frames = self._sizes[:, ::-1].astype(np.float32)[rows]
        outside = np.flatnonzero(((corners < -_OVERSHOOT) | (corners + sides > frames + _OVERSHOOT)).any(1))
        if not len(outside):
            return []
        first = "{}, which is {:g} x {:g}".format(described(outside[0]), *frames[outside[0]])
        return [outside_note(len(outside), first)]


def is_coco(path: Path) -> bool:
    """Whether a file is one JSON object with COCO's lists, and not a manifest with an object on each line."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(_SNIFFED_BYTES)
    text = start.decode(json.detect_encoding(start), "replace").lstrip()
    return text.startswith("{") and bool(_LIST_OF_COCO.search(text)) and not _NEXT_JSON_LINE.search(text)


def coco_file_in(folder: Path) -> Path | None:
    """The COCO file that describes a folder. Of several, the one with the training set's instances."""
    for place in (folder, folder / "annotations", folder / "train"):
        # A tool that writes a file for each image is not writing COCO, and there may be very many.
        candidates = sorted(place.glob("*.json"))
        found = list(filter(is_coco, candidates)) if len(candidates) <= 100 else []
        found = [path for path in found if means_training(path.stem)] or found
        found = [path for path in found if "instances" in path.stem] or found
        if len(found) > 1:
            names = listing(path.name for path in found)
            raise EdtError(f"{str(place)!r} holds several COCO files: {names}. Give one of them.")
        if found:
            return found[0]
    return None


def read_coco(path: Path, root: Path | None) -> Listing:
    import polars as pl

    from edt_augment.data.image_column import paths_in

    limits.require_at_most(limits.MAX_MANIFEST_BYTES, path.stat().st_size, path.name, "bytes", "Divide it.")
    parts = _parts(path)
    coco = CocoFile(path, parts)
    names, ids, objects, notes = coco.read(parts)
    del parts
    paths = paths_in(pl.Series("file_name", names), root or _image_folder(path, names), path.name)
    columns = coco.fields(range(len(names)))
    if not means_training(path.stem) and columns.keys().isdisjoint({"split", FILL_COLUMNS[0]}):
        columns |= split_folders(names)
    return Listing(paths, columns | {OBJECTS: objects}, coco, path.name, path.parent, ids, notes)


def _own_fields(image: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A field inside another is named as in `attributes.weather`."""
    for key, value in image.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        elif key not in STANDARD_FIELDS:
            yield key, value


def _parts(path: Path) -> dict[str, msgspec.Raw]:
    data = path.read_bytes()
    try:
        return msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    # Python's slower parser also takes NaN and a byte-order mark, and says in which line a file goes wrong.
    try:
        return {key: msgspec.Raw(msgspec.json.encode(part)) for key, part in json.loads(data).items()}
    except (ValueError, RecursionError) as error:
        raise EdtError(f"{path.name} is damaged or cut short ({error}). Export it again.") from None


def _describe(piece: bytes, index: int) -> str:
    record = json.loads(piece.decode(errors="replace"))
    has_id = isinstance(record, dict) and "id" in record
    return f"the annotation with id {record['id']!r}" if has_id else f"annotation number {index + 1:,}"


def _mirror_order(names: list[str | int]) -> list[int]:
    other = {"left": "right", "right": "left", "l": "r", "r": "l"}
    keys = [name_words(str(name)) for name in names]
    twins = [[other.get(word, word) for word in key] for key in keys]
    return [
        keys.index(twin) if twin != keys[place] and twin in keys else place
        for place, twin in enumerate(twins)
    ]


def _image_folder(path: Path, names: list[str]) -> Path:
    """Where tools put the images: `annotations/instances_train2017.json` goes with `train2017/`."""
    here, parts = path.parent, (path.stem, re.split("[_.-]", path.stem)[-1])
    inner = ["", *(f"{images}{part}" for images in ("", "images/") for part in parts), "images", "data"]
    probes = [name.replace("\\", "/") for name in names[:: -(-len(names) // _PROBED_IMAGES)]]
    for folder in (start / name for start in (here, here.absolute().parent) for name in inner):
        if any(map(PathList(probes, folder).exists, range(len(probes)))):
            return folder
    return here
