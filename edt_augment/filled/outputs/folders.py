"""Filled YOLO and mask folders. Their tools read whole folders, so the real images are copied in."""

import csv
import filecmp
import io
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import yaml

from edt_augment._support.atomic import atomic_path
from edt_augment._support.errors import EdtError
from edt_augment.data.annotations.base import Size
from edt_augment.data.annotations.masks import IMAGE_FOLDERS, MaskFolder
from edt_augment.data.annotations.yolo import YoloFolder
from edt_augment.data.columns import named_column
from edt_augment.data.files import open_image
from edt_augment.data.roles import FILL_COLUMNS
from edt_augment.data.splits import names_a_split
from edt_augment.filled.moving import moved_records
from edt_augment.filled.outputs.manifest import ManifestOutput
from edt_augment.filled.plan import FillPlan
from edt_augment.kernels.placement import Placement

_GENERATED = re.compile("generated-[0-9a-f]{12}-")


class FolderOutput(ManifestOutput, ABC):
    """`images/`, a folder of annotations with the same tree, and a manifest of each image's factors.

    Attributes:
        beside: the name of that second folder.
        parts: for each of `rows`, "train", "val" or "test"; or "" in a set that has no parts.
    """

    beside: str

    def __init__(self, plan: FillPlan, columns: Mapping[str, Any], always_parts: bool = False) -> None:
        super().__init__(plan, columns)
        self.training = "train" if always_parts or "split" in columns else ""
        parts = np.full(plan.filler.table.length, None)
        if "split" in columns:
            split = named_column("split", columns)
            parts = np.array([*map(_held_out_part, split.values), None])[split.codes].astype(object)
        parts[plan.real_rows] = self.training
        self.rows = np.flatnonzero(parts != None)  # noqa: E711
        self.parts: list[str] = parts[self.rows].tolist()

    @abstractmethod
    def annotation_file(self, row: int) -> str:
        """The file with an image's annotations, which need not exist."""

    def file(self, job: int) -> str:
        name = self.plan.file(job).replace("images", "generated", 1).replace("/", "-")
        return _joined("images", self.training, name)

    def files_of(self, job: int) -> list[str]:
        return [self.file(job), self.companion_of(self.file(job), int(self.plan.source_rows[job]))]

    def companion_of(self, image: str, row: int) -> str:
        """Where the annotations of `image` go, which are those of `row`. `a.png` may go with `a_mask.png`."""
        own, original = Path(self.annotation_file(row)), Path(self.plan.source.items.name(row))
        ending = own.name.removeprefix(original.stem) if own.name.startswith(original.stem) else own.suffix
        return f"{self._beside(image)}{ending}"

    def values(self) -> dict[str, list[Any]]:
        values = super().values()
        if len(set(self.parts)) > 1:
            values["split"] = self.parts + [self.training] * len(self.plan.sources)
        return values

    @cached_property
    def real_files(self) -> list[str]:
        """Paths from the folder that all of a part's images share, so none of them can lead upwards."""
        paths = [os.path.abspath(self.plan.source.items[row]) for row in self.rows.tolist()]  # noqa: PTH100
        places = list(zip(self.parts, map(os.path.split, paths), strict=True))
        folders = {(part, folder) for part, (folder, _) in places}
        shared = {
            part: os.path.commonpath([it for of, it in folders if of == part]) for part in set(self.parts)
        }
        inner = {
            (part, folder): [
                it for it in Path(folder).relative_to(shared[part]).parts if it.lower() not in IMAGE_FOLDERS
            ]
            for part, folder in folders
        }
        files = [_joined("images", part, *inner[part, folder], name) for part, (folder, name) in places]
        if len({self._beside(file).casefold() for file in files}) == len(files):
            return files
        return [_joined("images", part, f"{place}-{name}") for place, (part, (_, name)) in enumerate(places)]

    def replaced(self) -> list[Path]:
        """Also raises if the folders hold the input, or files that no fill wrote."""
        out = self.plan.out
        self._require_apart()
        copied = (out / name for name, source in self._copies.items() if _differs(out / name, source))
        return [*super().replaced(), *copied, *self._leftovers]

    @cached_property
    def _leftovers(self) -> list[Path]:
        """The files of other fills. Any that stayed would be trained on."""
        planned = set(self._copies).union(*map(self.files_of, range(len(self.plan))))
        found = [name for name in self._files() if name not in planned and not _is_incidental(name)]
        earlier = self._earlier_images() if found else set()
        for name in found:
            stem = self._beside(name)
            listed = stem in earlier or re.sub("[_-][^/_-]*$", "", stem) in earlier
            if not listed and not _GENERATED.match(Path(name).name):
                raise EdtError(
                    f"{str(self.plan.out / name)!r} is not from edt-fill, and would become part of the "
                    "filled set. Choose another folder for the output."
                )
        return [self.plan.out / name for name in found]

    def finish(self) -> None:
        for name, source in self._copies.items():
            if not (target := self.plan.out / name).exists() or _differs(target, source):
                with atomic_path(target) as temporary:
                    shutil.copyfile(source, temporary)
                    # With its source's time, it is known for a copy without being read.
                    status = Path(source).stat()
                    os.utime(temporary, ns=(status.st_atime_ns, status.st_mtime_ns))
        # They go before the manifest that says which files they are.
        for path in self._leftovers:
            path.unlink(missing_ok=True)
        super().finish()

    def written_folders(self) -> Iterable[Path]:
        return {self.plan.out / folder for folder in {name.rpartition("/")[0] for name in self._files()}}

    @cached_property
    def _copies(self) -> dict[str, str]:
        """The file that each copy is made from."""
        copies = {}
        for row, image in zip(self.rows.tolist(), self.real_files, strict=True):
            copies[image] = self.plan.source.items[row]
            if os.access(own := self.annotation_file(row), os.F_OK):
                copies[self.companion_of(image, row)] = own
        return copies

    def _beside(self, file: str) -> str:
        """A file's path in the folder of annotations, without its suffix."""
        return f"{self.beside}/{file.partition('/')[2].rpartition('.')[0]}"

    def _files(self) -> list[str]:
        out = self.plan.out
        walks = (step for folder in ("images", self.beside) for step in os.walk(out / folder))
        inner = ((Path(folder).relative_to(out).as_posix(), names) for folder, _, names in walks)
        return [f"{folder}/{name}" for folder, names in inner for name in names]

    def _earlier_images(self) -> set[str]:
        if not (manifest := self.plan.out / self.index).exists():
            return set()
        rows = csv.DictReader(io.StringIO(manifest.read_text("utf-8", "surrogateescape")))
        ours = {"image", *FILL_COLUMNS} <= set(rows.fieldnames or ())
        return {self._beside(row["image"]) for row in rows} if ours else set()

    def _require_apart(self) -> None:
        out, annotations = self.plan.out, self.plan.source.annotations
        assert annotations is not None
        read = {Path(folder).resolve() for folder in {os.path.dirname(it) for it in self._copies.values()}}  # noqa: PTH120
        given = [path.resolve() for path in annotations.inputs]
        written = [(out / name).resolve() for name in ("images", self.beside)]
        searched = any(place.is_relative_to(path) for path in given for place in written)
        holds_input = any(folder.is_relative_to(place) for folder in read for place in written)
        if searched or holds_input or out.resolve() in (path.parent for path in given if path.is_file()):
            raise EdtError(
                f"{str(out)!r} would mix new files with the data set's own. Choose a folder outside it."
            )


class YoloOutput(FolderOutput):
    beside = "labels"

    def __init__(self, plan: FillPlan, columns: Mapping[str, Any]) -> None:
        assert isinstance(plan.source.annotations, YoloFolder)
        self._yolo = plan.source.annotations
        super().__init__(plan, columns, always_parts=self._yolo.class_file is None)
        if "val" not in self.parts:
            self.notes.append(
                "There are no validation images, so 'val' in data.yaml names the training images."
            )

    def annotation_file(self, row: int) -> str:
        return self._yolo.file(row)

    def companions(self, job: int, size: Size, placement: Placement | None) -> dict[str, bytes]:
        row, yolo = int(self.plan.source_rows[job]), self._yolo
        if placement is None:
            text = yolo.stored(row)
        else:
            text = yolo.text_of(moved_records(yolo.records(row, size), placement, size, yolo.mirrored), size)
        return {self.companion_of(self.file(job), row): text}

    def descriptions(self) -> dict[str, bytes]:
        yolo, training = self._yolo, _joined("images", self.training)
        settings: dict[str, Any] = {"train": training, "val": training}
        settings |= {part: f"images/{part}" for part in ("val", "test") if part in self.parts}
        settings |= {"nc": len(yolo.classes), "names": dict(yolo.classes)}
        settings |= {"kpt_shape": list(yolo.pose)} if yolo.pose else {}
        settings |= {"flip_idx": yolo.flip_order} if yolo.flip_order else {}
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, encoding="utf-8")
        return _class_list(yolo.class_file) | {"data.yaml": text} | super().descriptions()


class MaskOutput(FolderOutput):
    beside = "masks"

    def __init__(self, plan: FillPlan, columns: Mapping[str, Any]) -> None:
        assert isinstance(plan.source.annotations, MaskFolder)
        self._masks = plan.source.annotations
        super().__init__(plan, columns)

    def annotation_file(self, row: int) -> str:
        return self._masks.files[row]

    def companions(self, job: int, size: Size, placement: Placement | None) -> dict[str, bytes]:
        row = int(self.plan.source_rows[job])
        name, content = self.companion_of(self.file(job), row), self._masks.stored(row)
        stored, stream = open_image(io.BytesIO(content)), io.BytesIO()
        self._masks.require_size(row, size, stored.size[::-1])
        if placement is None:
            return {name: content}
        # In the file's own mode, so that the user's loader finds the values that it finds in the real masks.
        moved = PIL.Image.fromarray(placement.move_mask_array(np.asarray(stored)))
        if palette := stored.getpalette():
            moved.putpalette(palette)
        moved.save(stream, stored.format, lossless=True, optimize=False)
        return {name: stream.getvalue()}

    def descriptions(self) -> dict[str, bytes]:
        return _class_list(self._masks.class_file) | super().descriptions()


def _class_list(file: Path | None) -> dict[str, bytes]:
    return {file.name: file.read_bytes()} if file else {}


def _held_out_part(value: object) -> str | None:
    if not names_a_split(["train", value]):
        return None
    return "test" if "test" in str(value).lower() else "val"


def _joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


def _differs(target: Path, source: str) -> bool:
    return target.exists() and not filecmp.cmp(target, source)


def _is_incidental(name: str) -> bool:
    """Hidden files, and the caches that Ultralytics leaves."""
    return "/." in name or name.endswith((".cache", ".npy"))
