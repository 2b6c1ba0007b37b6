"""Moving COCO's objects as a warp moved their image, and drawing their masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from edt_augment._support.errors import EdtError
from edt_augment.data.annotations.base import Record, Size
from edt_augment.kernels.placement import Placement

_DECIMALS = 3


def moved_records(
    records: list[Record], placement: Placement, size: Size, mirrored: Mapping[int, Sequence[int]]
) -> list[Record]:
    """The objects that are still in the frame, cut to it. A box is drawn anew round an outline or mask.

    Args:
        mirrored: as in `Instances`.
    """
    matrix, centres = placement.between_edges(), placement.first()
    orders = mirrored if np.linalg.det(matrix) < 0 else {}
    result = []
    for record in records:
        shape = _moved_shape(record, placement, matrix, size)
        if shape is not None and record.get("keypoints"):
            points = np.reshape(record["keypoints"], (-1, 3)).astype(float)
            order = orders.get(record["category_id"], ())
            shape |= _moved_keypoints(
                points[list(order)] if len(order) == len(points) else points, centres, size
            )
        if shape is not None:
            result.append(record | shape)
    return result


def mask_of(record: Record, size: Size) -> np.ndarray:
    """An object's (H, W) mask of 0 and 1. One that has only a box fills it."""
    shape = record.get("segmentation")
    if not isinstance(shape, dict):
        # Points far outside would take memory in proportion to their distance.
        cut = (it if abs(it).max() <= 2 * max(size) else _clipped(it, size) for it in _outlines(record))
        polygons = [outline.ravel().tolist() for outline in cut if len(outline) > 2]
        if not polygons:
            return np.zeros(size, np.uint8)
        return run_lengths.decode(run_lengths.merge(run_lengths.frPyObjects(polygons, *size)))
    counts = shape["counts"]
    try:
        if tuple(shape["size"]) != size:
            raise ValueError(f"its height and width are {list(shape['size'])}, not {list(size)}")
        if isinstance(counts, list) and (min(counts, default=0) < 0 or sum(counts) != size[0] * size[1]):
            raise ValueError("its runs do not add up to the image")
        return run_lengths.decode(
            run_lengths.frPyObjects(shape, *size) if isinstance(counts, list) else shape
        )
    except ValueError as error:
        raise EdtError(
            f"The mask of the annotation with id {record.get('id')!r} is damaged: {error}. Export it again."
        ) from None


def box_of(record: Record, size: Size) -> Sequence[float]:
    """x, y, width and height: the object's own, or else those of its mask."""
    return record.get("bbox") or run_lengths.toBbox(
        run_lengths.encode(np.asfortranarray(mask_of(record, size)))
    )


def _moved_shape(record: Record, placement: Placement, matrix: np.ndarray, size: Size) -> Record | None:
    """The new box, area and segmentation; None if nothing of the object is left."""
    if isinstance(record.get("segmentation"), dict):
        # What a mirrored border shows of an object again is no part of that object.
        mask = placement._replace(border="none").move_mask_array(np.ascontiguousarray(mask_of(record, size)))
        runs = run_lengths.encode(np.asfortranarray(mask))
        encoded = {"size": list(size), "counts": runs["counts"].decode()}
        area, box = int(run_lengths.area(runs)), run_lengths.toBbox(runs).tolist()
        return {"segmentation": encoded, "bbox": box, "area": area} if area else None
    if not (before := _outlines(record)):
        return {}
    cut = (_clipped(_mapped(outline, matrix), size).round(_DECIMALS) for outline in before)
    if not (outlines := [outline for outline in cut if len(outline) > 2]):
        return None
    points = np.concatenate(outlines)
    corner, sides = points.min(0), np.ptp(points, axis=0).round(_DECIMALS)
    if sides.min() < min(1, np.ptp(np.concatenate(before), axis=0).min() / 2):
        return None
    shape: Record = {"bbox": [*corner.tolist(), *sides.tolist()]}
    if _polygons(record):
        area = round(sum(map(_area, outlines)), _DECIMALS)
        return shape | {"segmentation": [outline.ravel().tolist() for outline in outlines], "area": area}
    shape["area"] = round(float(sides.prod()), _DECIMALS)
    return shape | {"segmentation": []} if "segmentation" in record else shape


def _moved_keypoints(points: np.ndarray, matrix: np.ndarray, size: Size) -> Record:
    """As in COCO, a point that is not in the image is three zeros."""
    places = _mapped(points[:, :2], matrix).round(_DECIMALS)
    shown = (points[:, 2] > 0) & ((places >= -0.5) & (places <= size[::-1])).all(1)
    values: list[Any] = (np.column_stack([places.clip(0), points[:, 2]]) * shown[:, None]).ravel().tolist()
    values[2::3] = [int(mark) if mark.is_integer() else mark for mark in values[2::3]]
    return {"keypoints": values, "num_keypoints": int(shown.sum())}


def _polygons(record: Record) -> list[np.ndarray]:
    return [np.reshape(it, (-1, 2)).astype(float) for it in record.get("segmentation") or () if len(it) > 4]


def _outlines(record: Record) -> list[np.ndarray]:
    """The (P, 2) corners of each of an object's polygons, or else of its box."""
    if (polygons := _polygons(record)) or not record.get("bbox"):
        return polygons
    corner, sides = np.reshape(record["bbox"], (2, 2)).astype(float)
    return [corner + sides * [[0, 0], [1, 0], [1, 1], [0, 1]]]


def _mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def _clipped(outline: np.ndarray, size: Size) -> np.ndarray:
    """The part of a polygon that lies in the frame, cut off at one edge after another."""
    if outline.min() >= 0 and (outline <= size[::-1]).all():
        return outline
    for axis, edge, inward in ((0, 0, 1), (1, 0, 1), (0, size[1], -1), (1, size[0], -1)):
        depth = (outline[:, axis] - edge) * inward
        if (depth < 0).any():
            following, next_depth = np.roll(outline, -1, 0), np.roll(depth, -1)
            crosses = depth * next_depth < 0
            share = depth / np.where(crosses, depth - next_depth, 1)
            crossings = outline + share[:, None] * (following - outline)
            outline = np.stack([outline, crossings], 1)[np.column_stack([depth >= 0, crosses])]
    return outline.clip(0, size[::-1])


def _area(outline: np.ndarray) -> float:
    x, y = outline.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)
