"""A filled folder with a COCO file."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from edt_augment.data.annotations.base import Record, Size
from edt_augment.data.annotations.coco import STANDARD_FIELDS, CocoFile
from edt_augment.data.roles import FILL_COLUMNS
from edt_augment.filled.moving import moved_records
from edt_augment.filled.outputs.manifest import ManifestOutput
from edt_augment.filled.plan import FillPlan
from edt_augment.kernels.placement import Placement


class _Identified(msgspec.Struct, gc=False):
    id: Any = None


class CocoOutput(ManifestOutput):
    """Each image's factors and marks are fields of its own. Real images keep their ids and annotations."""

    index = "annotations.json"
    reserved = (*STANDARD_FIELDS, *FILL_COLUMNS)

    def __init__(self, plan: FillPlan, columns: Mapping[str, Any]) -> None:
        super().__init__(plan, columns)
        assert isinstance(plan.source.annotations, CocoFile)
        self._coco = plan.source.annotations

    def files_of(self, job: int) -> list[str]:
        return [self.file(job), *[self._moved_file(job)] * self.plan.filler.may_move]

    def companions(self, job: int, size: Size, placement: Placement | None) -> dict[str, bytes]:
        """Moved objects wait in a file, since another process or an earlier run may have made the image."""
        row = int(self.plan.source_rows[job])
        self._coco.require_size(row, size)
        if not self.plan.filler.may_move:
            return {}
        records = self._as_stored(row)
        if placement is not None:
            records = moved_records(self._coco.records(row, size), placement, size, self._coco.mirrored)
        return {self._moved_file(job): msgspec.json.encode(records)}

    def replaced(self) -> list[Path]:
        index = self.plan.out / self.index
        try:
            return super().replaced() if index.exists() else []
        # The index is from another fill, if this one's moved objects are not there yet.
        except FileNotFoundError:
            return [index]

    def descriptions(self) -> dict[str, bytes]:
        images = self._images()
        text = bytearray(b"{")
        for key, part in self._coco.rest.items():
            text += b"%s:%s," % (msgspec.json.encode(key), part)
        text += b'"images":%s,"annotations":[' % msgspec.json.encode(images)
        for piece in self._annotations(images):
            text += piece + b","
        text[len(text) - text.endswith(b",") :] = b"]}\n"
        return {self.index: text}  # type: ignore[dict-item]

    def _moved_file(self, job: int) -> str:
        return f"{self.file(job)}.objects"

    def _images(self) -> list[dict[str, Any]]:
        plan, values = self.plan, self.values() | self.marks()
        values[FILL_COLUMNS[0]] = [mark == "true" for mark in values[FILL_COLUMNS[0]]]
        real = [self._coco.image(row) for row in self.rows.tolist()]
        fields = self._coco.fields(self.rows.tolist())
        domains = [values[name] for name in plan.filler.augmenter.learned]
        # A new domain outdates the fields that follow from it, as `camera_id` does from `camera`.
        stale = {name for name, cells in fields.items() if any(_follows(cells, it) for it in domains)}
        stale |= {"coco_url", "flickr_url"}
        new_ids = _ids_after([image["id"] for image in real])
        made = [self._coco.image(row) | {"id": next(new_ids)} for row in plan.source_rows.tolist()]
        for image in made:
            for name in stale - values.keys():
                holder, key = _place(image, name)
                holder.pop(key, None)
        values["file_name"] = self.real_files + list(map(self.file, range(len(made))))
        for name, column in values.items():
            for image, value in zip(real + made, column, strict=True):
                holder, key = _place(image, name)
                holder[key] = value
        return real + made

    def _annotations(self, images: list[dict[str, Any]]) -> Iterator[bytes]:
        decode, rows = msgspec.json.Decoder(_Identified).decode, self.rows.tolist()
        ids = [decode(piece).id for row in rows for piece in self._coco.pieces(row)]
        # pycocotools finds annotations by their id, and some tools give none or start again in each image.
        distinct = all(isinstance(it, int | str) for it in ids) and len(set(ids)) == len(ids)
        new_ids = _ids_after(ids if distinct else [])

        def renumbered(records: list[Record], image: dict[str, Any]) -> Iterator[bytes]:
            return (
                msgspec.json.encode(it | {"id": next(new_ids), "image_id": image["id"]}) for it in records
            )

        for row, image in zip(rows, images, strict=False):
            yield from self._coco.pieces(row) if distinct else renumbered(self._as_stored(row), image)
        for job, row in enumerate(self.plan.source_rows.tolist()):
            moved = self.plan.out / self._moved_file(job)
            records = (
                msgspec.json.decode(moved.read_bytes()) if self.plan.filler.may_move else self._as_stored(row)
            )
            yield from renumbered(records, images[len(rows) + job])

    def _as_stored(self, row: int) -> list[Record]:
        return msgspec.json.decode(b"[%s]" % self._coco.stored(row))


def _place(image: dict[str, Any], name: str) -> tuple[dict[str, Any], str]:
    """The dict and the key of one of `CocoFile.fields`."""
    outer, _, inner = name.partition(".")
    return (image[outer], inner) if inner and isinstance(image.get(outer), dict) else (image, name)


def _follows(cells: list[Any], domain: list[Any]) -> bool:
    pairs = {(value, repr(cell)) for value, cell in zip(domain, cells, strict=False) if cell is not None}
    values, texts = ({pair[side] for pair in pairs} for side in (0, 1))
    return len(texts) > 1 and len(pairs) == len(values)


def _ids_after(ids: list[Any]) -> Iterator[int | str]:
    """Ids that are not among `ids`, as text if those are."""
    numbers = count(max((int(it) for it in ids if not isinstance(it, str) or it.isdecimal()), default=0) + 1)
    return map(str, numbers) if ids and isinstance(ids[0], str) else numbers
