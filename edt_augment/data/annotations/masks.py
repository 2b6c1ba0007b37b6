"""Mask folders: beside each image, one in which a pixel's value or colour is its class."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, first_of
from edt_augment.data.annotations.base import BACKGROUND, Annotations, Listing, Size, class_lists
from edt_augment.data.annotations.class_names import class_file_in, read_class_names
from edt_augment.data.files import read_mask
from edt_augment.data.folders import image_files, level_columns, split_folders
from edt_augment.data.paths import PathList
from edt_augment.data.roles import OBJECTS
from edt_augment.data.text import read_text

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "leftimg8bit", "img_dir")
MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass", "gtfine", "ann_dir", "gt")
_NAME_ENDING = re.compile(r"(?i)[_-](mask|seg|segmentation|label|gt|leftImg8bit|gtFine_labelIds)$")
_WHITE, _MOST_GREYS = 255, 200
# Colours are numbered above every grey level.
_FIRST_COLOUR = 2**32
_MOST_SEARCHED_FOLDERS = 200
_MASKS_PER_TASK = 64


class MaskFolder(Annotations):
    """
    Attributes:
        files: each image's mask.
        class_file: the list of the classes' names, if there is one.
        listed: whether a manifest names the masks.
    """

    def __init__(self, files: PathList, inputs: tuple[Path, ...], class_file: Path | None) -> None:
        self.files, self.inputs, self.class_file = files, inputs, class_file
        self.listed = inputs[0].is_file()

    def stored(self, row: int) -> bytes:
        return Path(self.files[row]).read_bytes()

    def read(self, row: int, size: Size | None = None) -> np.ndarray:
        """As `read_mask`, for an image of this size."""
        try:
            mask = read_mask(self.files[row])
        except EdtError as error:
            raise EdtError(f"The mask {self.files[row]!r}: {error}") from error.__cause__
        self.require_size(row, size or mask.shape[:2], mask.shape[:2])
        return mask

    def require_size(self, row: int, size: Size, own: Size) -> None:
        if own != size:
            raise EdtError(
                f"It is {size[1]} x {size[0]} pixels, but its mask {self.files[row]!r} is "
                f"{own[1]} x {own[0]}. Make them equal."
            )

    def scan(self) -> object:
        """Read every mask. Returns each image's classes."""
        rows = range(len(self.files))
        tasks = (rows[start : start + _MASKS_PER_TASK] for start in rows[::_MASKS_PER_TASK])
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            held = [it for part in pool.map(lambda task: list(map(self._values, task)), tasks) for it in part]
        values = set().union(*held)
        # No set has nearly every grey for a class. These are black and white, with smoothed edges.
        if len(values) > _MOST_GREYS and max(values) == _WHITE:
            held, values = [[_WHITE] * (max(found) > _WHITE // 2) for found in held], {0, _WHITE}
        names = read_class_names(self.class_file) if self.class_file else {}
        self.classes = _classes(values, names)
        held = [[value for value in found if value in self.classes] for found in held]
        return class_lists(list(map(len, held)), [value for found in held for value in found], self.classes)

    def _values(self, row: int) -> list[int]:
        mask = self.read(row)
        if mask.ndim == 3:
            mask = mask @ np.array([2**16, 2**8, 1])
            mask += (mask > 0) * _FIRST_COLOUR
        # A mask is mostly long runs, so the pixels that start one hold every value and are few.
        flat = mask.ravel()
        values = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
        fix = "Save masks with one value for each class, and no smoothing."
        limits.require_at_most(limits.MAX_MASK_CLASSES, len(values), repr(self.files[row]), "values", fix)
        return values.tolist()


def _classes(values: set[int], names: dict[int, str]) -> dict[int, str]:
    """The values that stand for a class, with their names. 0 is the background unless it has another name."""
    marked = sorted(values - {0})
    # White is the object in a mask of black and white, and otherwise marks pixels to be ignored.
    if len(marked) > 1 and _WHITE not in names:
        marked = [value for value in marked if value != _WHITE]
    names = {value: name for value, name in names.items() if not BACKGROUND.fullmatch(name)}
    # The list may leave out the background, and the values need not be consecutive.
    if len(names) == len(marked):
        names = dict(zip(marked, names.values(), strict=True))
    unnamed = {it: f"#{it - _FIRST_COLOUR:06x}" if it >= _FIRST_COLOUR else str(it) for it in marked}
    return unnamed | {value: name for value, name in names.items() if value in values}


def listed_masks(files: PathList, manifest: Path, column: str) -> tuple[MaskFolder, object]:
    """The masks that a manifest's column names, and each one's classes."""
    masks = MaskFolder(files, (manifest,), class_file_in(manifest.parent))
    try:
        return masks, masks.scan()
    except EdtError as error:
        raise EdtError(
            f"{error} To do without the masks, --ignore the column {column!r}."
        ) from error.__cause__


def read_masks(folder: Path, layout: str | None) -> Listing | None:
    """A folder in which, or in whose subfolders, `images/` and `masks/` or the like lie side by side."""
    pairs = _paired_folders(folder, "")
    if not pairs:
        inner = [entry.name for entry in os.scandir(folder) if entry.is_dir() and entry.name[0] != "."]
        for name in sorted(inner) if len(inner) <= _MOST_SEARCHED_FOLDERS else ():
            pairs += _paired_folders(folder, f"{name}/")
    # A layout that names the level of `images` and `masks` takes them for two domains.
    if pairs and layout is not None:
        levels = level_columns([f"{pairs[0][0]}/{'_/' * layout.count('/')}_.png"], layout)
        if [pairs[0][0].rpartition("/")[2]] in levels.values():
            return None
    names, masks, notes = _paired_files(folder, pairs)
    if not names:
        return None
    searched = (folder,) if "/" in pairs[0][0] else tuple(folder / name for pair in pairs for name in pair)
    annotations = MaskFolder(PathList(masks, folder), searched, class_file_in(folder))
    columns = split_folders(names) | _listed_split(folder, names) | {OBJECTS: annotations.scan()}
    return Listing(PathList(names, folder), columns, annotations, folder.resolve().name, folder, notes=notes)


def _paired_folders(folder: Path, prefix: str) -> list[tuple[str, str]]:
    """`images` with `masks`, and `train_images` with `train_masks`."""
    spelled = {it.name.lower(): prefix + it.name for it in os.scandir(folder / prefix) if it.is_dir()}
    candidates = sorted(name for name in spelled if name.endswith(IMAGE_FOLDERS))
    pairs: dict[str, tuple[str, str]] = {}
    for images, name, masks in product(IMAGE_FOLDERS, candidates, MASK_FOLDERS):
        start = name.removesuffix(images)
        beside = spelled.get(start + masks) if start != name and start not in pairs else None
        # `labels` and `annotations` may hold text.
        if beside and any(image_files(folder / beside)):
            pairs[start] = spelled[name], beside
    return list(pairs.values())


def _paired_files(folder: Path, pairs: list[tuple[str, str]]) -> tuple[list[str], list[str], list[str]]:
    """The images that have a mask, their masks, and notes on the other files."""
    names, masks, unmasked, strays = [], [], [], []
    for image_folder, mask_folder in pairs:
        files = list(image_files(folder / mask_folder))
        by_key = {_key(name): name for name in files} | {name.rpartition(".")[0]: name for name in files}
        used = set()
        for name in image_files(folder / image_folder):
            if mask := by_key.get(name.rpartition(".")[0]) or by_key.get(_key(name)):
                names.append(f"{image_folder}/{name}")
                masks.append(f"{mask_folder}/{mask}")
                used.add(mask)
            else:
                unmasked.append(f"{image_folder}/{name}")
        # Cityscapes has other pictures among its masks.
        strays += [f"{mask_folder}/{name}" for name in files if name not in used and "_gtFine_" not in name]
    notes = []
    if unmasked:
        wording = "image has no mask, and is left out", "images have no mask, and are left out"
        notes.append(first_of(len(unmasked), repr(unmasked[0]), *wording))
    if strays:
        notes.append(first_of(len(strays), repr(strays[0]), "mask has no image", "masks have no image"))
    return names, masks, notes


def _listed_split(folder: Path, names: list[str]) -> dict[str, Any]:
    """Pascal VOC keeps all images in one folder, and lists those for training."""
    if not (file := folder / "ImageSets/Segmentation/train.txt").is_file():
        return {}
    training = set(read_text(file).split())
    return {"split": ["train" if Path(name).stem in training else "val" for name in names]}


def _key(name: str) -> str:
    return _NAME_ENDING.sub("", name.rpartition(".")[0])
