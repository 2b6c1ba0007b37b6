"""The masks of COCO's objects, from their polygons or run lengths."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as run_lengths

from edt_augment._support.errors import EdtError
from edt_augment.data.annotations.base import Record, Size
from edt_augment.filled.outlines import clipped, outlines_of


def masks_of(records: Sequence[Record], size: Size) -> np.ndarray:
    """(N, H, W) of 0 and 1, as pycocotools draws them. An object that has only a box fills it.

    Only the columns that an object covers are written, which on a large image is several times as fast.
    """
    masks, height = np.zeros((len(records), *size), np.uint8), size[0]
    for mask, record in zip(masks, records, strict=True):
        runs = _runs(record, size)
        # Runs go down the columns, and start with one of background.
        left, right = runs[0] // height, size[1] - len(runs) % 2 * (runs[-1] // height)
        if len(runs) > 1:
            runs[0] -= left * height
            runs[-1] -= (size[1] - right) * height
            mask[:, left:right] = (
                (np.arange(len(runs), dtype=np.uint8) & 1).repeat(runs).reshape(-1, height).T
            )
    return masks


def encoded_mask(mask: np.ndarray) -> Record:
    """A mask as an object's `segmentation`, `bbox` and `area`."""
    runs = run_lengths.encode(np.asfortranarray(mask))
    shape = {"size": list(mask.shape), "counts": runs["counts"].decode()}
    return {
        "segmentation": shape,
        "bbox": run_lengths.toBbox(runs).tolist(),
        "area": int(run_lengths.area(runs)),
    }


def box_of(record: Record, size: Size) -> Sequence[float]:
    """x, y, width and height: the object's own, or else those of its mask."""
    return record.get("bbox") or encoded_mask(masks_of([record], size)[0])["bbox"]


def _runs(record: Record, size: Size) -> list[int]:
    shape = record.get("segmentation")
    if not isinstance(shape, dict):
        polygons = [points for points in shape or () if len(points) > 4]
        # Points far outside would take memory in proportion to their distance.
        if not polygons or max(max(map(abs, points)) for points in polygons) > 2 * max(size):
            cut = (clipped(outline, size) for outline in outlines_of(record))
            polygons = [outline.ravel().tolist() for outline in cut if len(outline) > 2]
        if not polygons:
            return [size[0] * size[1]]
        parts = run_lengths.frPyObjects(polygons, *size)
        return _unpacked((parts[0] if len(parts) == 1 else run_lengths.merge(parts))["counts"])
    counts = shape["counts"]
    runs = _unpacked(counts.encode()) if isinstance(counts, str) else list(counts)
    if tuple(shape["size"]) != size or sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise EdtError(
            f"The mask of the annotation with id {record.get('id')!r} is damaged: it does not cover "
            f"{size[1]} x {size[0]} pixels. Export it again."
        )
    return runs


def _unpacked(text: bytes) -> list[int]:
    """Compressed run lengths. pycocotools unpacks them only into whole images.

    Counted from "0", a character holds 5 bits of a signed number, the lowest first, and a 6th that says
    whether more follow. From the fourth on, a number is the difference from the run before the last.
    """
    runs: list[int] = []
    number = shift = 0
    for character in text:
        code = character - 48
        if code >= 32:
            number, shift = number + (code - 32 << shift), shift + 5
            continue
        number += (code if code < 16 else code - 32) << shift
        runs.append(number + runs[-2] if len(runs) > 2 else number)
        number = shift = 0
    return runs
