"""Moving COCO's objects as a warp moved their image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edt_augment.data.annotations.base import Record, Size
from edt_augment.filled.drawing import encoded_mask, masks_of
from edt_augment.filled.outlines import area, clipped, has_polygons, outlines_of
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


def _moved_shape(record: Record, placement: Placement, matrix: np.ndarray, size: Size) -> Record | None:
    """The new box, area and segmentation; None if nothing of the object is left."""
    if isinstance(record.get("segmentation"), dict):
        # What a mirrored border shows of an object again is no part of that object.
        shape = encoded_mask(placement._replace(border="none").move_mask_array(masks_of([record], size)[0]))
        return shape if shape["area"] else None
    if not (before := outlines_of(record)):
        return {}
    cut = (clipped(_mapped(outline, matrix), size).round(_DECIMALS) for outline in before)
    if not (outlines := [outline for outline in cut if len(outline) > 2]):
        return None
    points = np.concatenate(outlines)
    corner = points.min(0)
    width, height = (points.max(0) - corner).round(_DECIMALS).tolist()
    # A sliver is dropped, but not an object that was one to start with.
    if min(width, height) < 1 and min(width, height) < np.ptp(np.concatenate(before), axis=0).min() / 2:
        return None
    shape = {"bbox": [*corner.tolist(), width, height], "area": round(width * height, _DECIMALS)}
    if has_polygons(record):
        shape["segmentation"] = [outline.ravel().tolist() for outline in outlines]
        shape["area"] = round(sum(map(area, outlines)), _DECIMALS)
    return shape


def _moved_keypoints(points: np.ndarray, matrix: np.ndarray, size: Size) -> Record:
    """As in COCO, a point that is not in the image is three zeros."""
    places = _mapped(points[:, :2], matrix).round(_DECIMALS)
    shown = (points[:, 2] > 0) & ((places >= -0.5) & (places <= size[::-1])).all(1)
    values: list[Any] = (np.column_stack([places.clip(0), points[:, 2]]) * shown[:, None]).ravel().tolist()
    values[2::3] = [int(mark) if mark.is_integer() else mark for mark in values[2::3]]
    return {"keypoints": values, "num_keypoints": int(shown.sum())}


def _mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]
