"""YOLO folders: a text file for each image, with a line for each object, in fractions of the image's size."""

import math
import os
from collections.abc import Iterator, Mapping
from itertools import cycle
from operator import mul
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from edt_augment._support.errors import EdtError, first_of
from edt_augment.data.annotations.base import Instances, Listing, Record, Size, class_lists, outside_note
from edt_augment.data.annotations.class_names import class_file_in, read_class_names
from edt_augment.data.folders import image_files, split_folders
from edt_augment.data.paths import PathList
from edt_augment.data.roles import OBJECTS
from edt_augment.data.text import read_text

PARTS = ("train", "val", "test")
# As a share of the image, whose size in pixels the labels do not give.
_OVERSHOOT = 0.01
_SURELY_PIXELS = 2
_PROBED_IMAGES = 1000


class _Settings(msgspec.Struct):
    train: str | list[str]
    val: str | list[str] = ""
    test: str | list[str] = ""
    path: str = ""
    names: list[str] | dict[int, str] | None = None
    nc: int = 0
    kpt_shape: tuple[int, int] | None = None
    flip_idx: list[int] | None = None


class YoloFolder(Instances):
    """
    Attributes:
        pose: the number of keypoints and of values for each, if lines hold them.
        flip_order: the keypoints' order in a mirror image.
        class_file: the list of names, in a set that has no data.yaml.
    """

    label_offset = 1

    def __init__(
        self,
        images: PathList,
        classes: Mapping[int, str],
        inputs: tuple[Path, ...],
        settings: _Settings | None = None,
        class_file: Path | None = None,
    ) -> None:
        self._images, self.classes, self.inputs, self.class_file = images, classes, inputs, class_file
        self.pose, self.flip_order = (settings.kpt_shape, settings.flip_idx) if settings else (None, None)
        self.keypoints, self.has_masks = self.pose[0] if self.pose else 0, False
        self.mirrored = dict.fromkeys(classes, self.flip_order) if self.flip_order else {}

    def file(self, row: int) -> str:
        """An image's label file, which need not exist. Darknet keeps it beside the image."""
        image = self._images.joined(row)
        usual = label_file(image)
        return usual if os.access(usual, os.F_OK) else f"{image.rpartition('.')[0]}.txt"

    def stored(self, row: int) -> bytes:
        try:
            with open(self.file(row), "rb") as stream:  # noqa: PTH123
                return stream.read()
        except FileNotFoundError:
            return b""

    def records(self, row: int, size: Size) -> list[Record]:
        scale, records = size[::-1], []
        for _, number, values in self._lines(row):
            left, top, right, bottom = map(mul, self._edges(values), cycle(scale))
            record: Record = {"category_id": number, "bbox": [left, top, right - left, bottom - top]}
            if self.pose:
                points = np.reshape(values[4:], self.pose)
                # With no third value, a point that is not marked lies at or beyond the corner.
                marks = points[:, 2] if self.pose[1] == 3 else 2 * (points.any(1) & (points >= 0).all(1))
                record["keypoints"] = np.column_stack([points[:, :2] * scale, marks]).ravel().tolist()
            elif len(values) > 4:
                record["segmentation"] = [list(map(mul, values, cycle(scale)))]
            records.append(record)
        return records

    def text_of(self, records: list[Record], size: Size) -> bytes:
        """The label file that `records` would read these from."""
        scale, lines = np.array(size[::-1]), []
        for record in records:
            if record.get("segmentation"):
                values = (np.reshape(record["segmentation"][0], (-1, 2)) / scale).ravel().tolist()
            else:
                corner, sides = np.reshape(record["bbox"], (2, 2)) / scale
                values = [*(corner + sides / 2), *sides]
            if self.pose:
                points = np.reshape(record["keypoints"], (-1, 3)) / [*scale, 1]
                values += points[:, : self.pose[1]].ravel().tolist()
            lines.append(" ".join([str(record["category_id"]), *(f"{value:.6f}" for value in values)]) + "\n")
        return "".join(lines).encode()

    def scan(self) -> tuple[Any, list[str]]:
        """Check every label file. Returns each image's classes, and notes."""
        counts, numbers, outside = [0] * len(self._images), [], []
        for row in range(len(counts)):
            for line, number, values in self._lines(row):
                counts[row] += 1
                numbers.append(number)
                self.has_masks |= len(values) > 4 and not self.pose
                edges = self._edges(values)
                if min(edges) < -_OVERSHOOT or max(edges) > 1 + _OVERSHOOT:
                    outside.append((row, line))
        self.classes = self.classes or {number: str(number) for number in range(max(numbers, default=0) + 1)}
        notes = []
        if outside:
            notes = [outside_note(len(outside), f"line {outside[0][1]} of {self.file(outside[0][0])!r}")]
        return class_lists(counts, numbers, self.classes), notes + self._strays()

    def _strays(self) -> list[str]:
        """A note on label files whose image is missing."""
        # A list may name only some of a folder's images.
        if any(path.suffix == ".txt" and path != self.class_file for path in self.inputs):
            return []
        used = {label_file(self._images.joined(row)) for row in range(len(self._images))}
        folders = {file.rpartition("/")[0] for file in used if "/labels/" in file}
        found = (file.as_posix() for folder in folders for file in Path(folder).glob("[!.]*.txt"))
        if not (strays := sorted(it for it in found if it not in used and not it.endswith("/classes.txt"))):
            return []
        return [
            first_of(len(strays), repr(strays[0]), "label file has no image", "label files have no image")
        ]

    def _edges(self, values: list[float]) -> tuple[float, float, float, float]:
        if len(values) > 4 and not self.pose:
            return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2

    def _lines(self, row: int) -> Iterator[tuple[int, int, list[float]]]:
        """Each line's place, its class and its other values."""
        for place, line in enumerate(self.stored(row).decode("utf-8-sig", "replace").splitlines(), 1):
            if words := line.split():
                try:
                    number, *values = map(float, words)
                    fault = self._fault(number, values)
                except ValueError:
                    fault = "It must hold numbers, separated by spaces."
                if fault:
                    raise EdtError(f"Line {place} of {self.file(row)!r} is {line[:60]!r}. {fault}")
                yield place, int(number), values

    def _fault(self, number: float, values: list[float]) -> str | None:
        if self.pose and len(values) != 4 + math.prod(self.pose):
            return f"A kpt_shape of {list(self.pose)} takes a class and {4 + math.prod(self.pose)} numbers."
        if not self.pose and (len(values) < 4 or len(values) % 2):
            return "Give a class and a box or polygon. Keypoints need a kpt_shape in data.yaml."
        if number not in (self.classes or range(10_000)):
            return f"No class has the number {number:g}. They count from 0, in the order of their names."
        shape = values[:4] if self.pose else values
        if not math.isfinite(sum(values)) or max(shape) > _SURELY_PIXELS:
            return "Give positions as fractions of the image's width and height, not in pixels."
        if len(shape) == 4 and min(shape[2:]) < 0:
            return "A box cannot have a negative size."
        return None


def label_file(image: str) -> str:
    """As Ultralytics finds it: the last folder called `images` becomes `labels`."""
    return "/labels/".join(image.replace(os.sep, "/").rsplit("/images/", 1)).rpartition(".")[0] + ".txt"


def read_yolo(path: Path, root: Path | None) -> Listing | None:
    """A data.yaml, a list of class names or a folder, if it is that of a YOLO set."""
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        return _read_described(path, root)
    if not path.is_dir():
        return _read_bare(root or path.parent, path) if path == class_file_in(path.parent) else None
    described = [file for file in sorted(path.glob("*.y*ml")) if _describes_a_set(file)]
    if described := [file for file in described if file.stem == "data"] or described:
        if len(described) > 1:
            raise EdtError(f"Both {described[0].name} and {described[1].name} describe a YOLO set. Give one.")
        return _read_described(described[0], root)
    class_file = class_file_in(path) or class_file_in(path / "labels")
    has_labels = (path / "labels").is_dir() or (path / "train/labels").is_dir()
    return _read_bare(path, class_file) if class_file or has_labels else None


def _describes_a_set(file: Path) -> bool:
    try:
        keys = {line.partition(":")[0] for line in read_text(file).splitlines()}
    # Any folder is searched, and may hold what is no text, such as macOS's `._data.yaml`.
    except EdtError:
        return file.stem == "data"
    return "train" in keys and not keys.isdisjoint({"names", "nc"})


def _read_bare(folder: Path, class_file: Path | None) -> Listing | None:
    names = list(image_files(folder))
    classes = read_class_names(class_file) if class_file else {}
    images = PathList(names, folder)
    yolo = YoloFolder(images, classes, (folder, *filter(None, [class_file])), class_file=class_file)
    probed = range(0, len(names), len(names) // _PROBED_IMAGES + 1)
    if not any(Path(yolo.file(row)).is_file() for row in probed):
        return None
    objects, notes = yolo.scan()
    columns = split_folders(names) | {OBJECTS: objects}
    return Listing(images, columns, yolo, folder.resolve().name, folder, notes=notes)


def _read_described(path: Path, root: Path | None) -> Listing:
    settings, home = _read_settings(path), path.absolute().parent
    starts = [root.absolute()] if root else [home / settings.path.replace("\\", "/"), home]
    names, parts, inputs, notes = [], [], [path], []
    for part in PARTS:
        entries = getattr(settings, part)
        for entry in filter(None, [entries] if isinstance(entries, str) else entries):
            place = _located(entry, starts)
            if place is None and part == "train":
                raise EdtError(
                    f"The training images of {path.name}, {entry!r}, were not found. "
                    "Correct the path, or give the folder where it starts with --root."
                )
            if place is None:
                notes.append(f"The {part} images of {path.name}, {entry!r}, were not found.")
            # Small sets often validate on their training images.
            elif place not in inputs:
                inputs.append(place)
                found = _images_at(place)
                names += found
                parts += [part] * len(found)
    if "train" not in parts:
        raise EdtError(f"{path.name} leads to no training images. Check its entry 'train'.")
    start = Path(os.path.commonpath([home, *inputs[1:]]))
    prefix = f"{start.as_posix().rstrip('/')}/"
    images = PathList((name.removeprefix(prefix) for name in names), start)
    listed = settings.names or list(map(str, range(settings.nc)))
    yolo = YoloFolder(
        images, listed if isinstance(listed, dict) else dict(enumerate(listed)), tuple(inputs), settings
    )
    objects, more = yolo.scan()
    if not objects.list.len().sum():
        raise EdtError(
            f"No image of {path.name} has a label, as in {label_file(names[0])!r}. Put them there."
        )
    columns = {"split": parts} if len(set(parts)) > 1 else {}
    return Listing(images, columns | {OBJECTS: objects}, yolo, path.name, path.parent, notes=notes + more)


def _read_settings(path: Path) -> _Settings:
    try:
        # This loader keeps every value as text, so that a class called `no` is not False.
        loaded = yaml.load(read_text(path), yaml.BaseLoader)
        if isinstance(loaded, dict):
            loaded = {key: value for key, value in loaded.items() if value not in ("", "null", "~")}
        settings = msgspec.convert(loaded, _Settings, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        reason = " ".join(str(error).replace("`$.", "`").split())
        raise EdtError(f"{path.name} does not describe a YOLO set: {reason}. Repair it.") from None
    points, values = settings.kpt_shape or (0, 2)
    if values not in (2, 3) or (
        points and settings.flip_idx and sorted(settings.flip_idx) != [*range(points)]
    ):
        raise EdtError(
            f"In {path.name}, kpt_shape must be the number of keypoints and 2 or 3, and flip_idx must list "
            "each keypoint once."
        )
    return settings


def _located(entry: str, starts: list[Path]) -> Path | None:
    """An entry's file or folder. Exports often start it with `../`, or with a folder on another machine."""
    parts = entry.replace("\\", "/").split("/")
    shortened = range(1, len(parts) - 1) if parts[0] in ("", "..") or parts[0].endswith(":") else ()
    for cut in (0, *shortened):
        for start in starts:
            if (place := Path(os.path.normpath(start / "/".join(parts[cut:])))).exists():
                return place
    return None


def _images_at(place: Path) -> list[str]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        return [f"{place.as_posix()}/{name}" for name in image_files(place)]
    lines = list(filter(None, (line.strip().replace("\\", "/") for line in read_text(place).split("\n"))))
    # Paths may start on another machine, or above the list's own folder.
    starts = (
        line[: end + 1] for line in lines[:1] for end in range(-1, len(line)) if end < 0 or line[end] == "/"
    )
    start = next((it for it in starts if (place.parent / lines[0].removeprefix(it)).is_file()), "")
    return [Path(os.path.normpath(place.parent / line.removeprefix(start))).as_posix() for line in lines]
