"""Polygons, as (P, 2) arrays of x and y."""

import numpy as np

from edt_augment.data.annotations.base import Record, Size


def has_polygons(record: Record) -> bool:
    return any(len(points) > 4 for points in record.get("segmentation") or ())


def outlines_of(record: Record) -> list[np.ndarray]:
    """An object's polygons, or else its box."""
    if has_polygons(record):
        return [
            np.array(points, float).reshape(-1, 2) for points in record["segmentation"] if len(points) > 4
        ]
    if not record.get("bbox"):
        return []
    x, y, width, height = record["bbox"]
    return [np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], float)]


def clipped(outline: np.ndarray, size: Size) -> np.ndarray:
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


def area(outline: np.ndarray) -> float:
    x, y = outline.T
    return float(abs(x[:-1] @ y[1:] - y[:-1] @ x[1:] + x[-1] * y[0] - y[-1] * x[0]) / 2)
