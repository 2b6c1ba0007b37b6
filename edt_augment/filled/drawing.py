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


def _runs(record: Record, size: Size) -> np.ndarray:
    shape = record.get("segmentation")
    if not isinstance(shape, dict):
        # Points far outside would take memory in proportion to their distance.
        cut = (it if abs(it).max() <= 2 * max(size) else clipped(it, size) for it in outlines_of(record))
        if not (polygons := [outline.ravel().tolist() for outline in cut if len(outline) > 2]):
            return np.array([size[0] * size[1]])
        return _unpacked(run_lengths.merge(run_lengths.frPyObjects(polygons, *size))["counts"])
    counts = shape["counts"]
    runs = _unpacked(counts.encode()) if counts and isinstance(counts, str) else np.array(counts or [0])
    if tuple(shape["size"]) != size or runs.min() < 0 or runs.sum() != size[0] * size[1]:
        raise EdtError(
            f"The mask of the annotation with id {record.get('id')!r} is damaged: it does not cover "
            f"{size[1]} x {size[0]} pixels. Export it again."
        )
    return runs


def _unpacked(text: bytes) -> np.ndarray:
    """Compressed run lengths. pycocotools unpacks them only into whole images.

    A character holds 5 bits of a signed number, the lowest first, and a 6th that says whether more follow.
    From the fourth on, a number is the difference from the run before the last.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    starts = np.append(0, np.flatnonzero(codes[:-1] < 32) + 1)
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(np.append(starts[1:], len(codes)) - starts))
    runs = np.add.reduceat(((codes & 31) - 32 * (codes >> 4 == 1)) << shifts, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
