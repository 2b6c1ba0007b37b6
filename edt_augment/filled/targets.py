"""Boxes, masks and keypoints as torchvision's detectors and v2 transforms take them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from edt_augment._support.errors import EdtError
from edt_augment._support.keys import IMAGE_KEYS
from edt_augment.data.annotations.base import Annotations, Instances, Size
from edt_augment.data.annotations.masks import MaskFolder
from edt_augment.data.images import ImageSource, image_of
from edt_augment.data.roles import OBJECTS
from edt_augment.data.targets import target_of
from edt_augment.filled.drawing import box_of, masks_of
from edt_augment.filled.filler import Filler
from edt_augment.filled.moving import moved_records
from edt_augment.kernels.placement import Placement

# A mask of classes, or a dict with `boxes`, `labels` and so on.
Target: TypeAlias = tv_tensors.Mask | dict[str, Any]
_SPATIAL = (tv_tensors.BoundingBoxes, tv_tensors.Mask, tv_tensors.KeyPoints)
_PICTURES = (Tensor, np.ndarray, PIL.Image.Image)
_SPATIAL_KEYS = {"boxes", "masks", "mask", "keypoints"}


def find_targets(source: ImageSource, filler: Filler) -> tuple[Annotations | None, bool]:
    """The annotations that samples carry in place of a label, and whether a Dataset has such of its own."""
    table, annotations = filler.table, source.annotations
    # An object's class would not change with the label.
    if not set(table.labels).isdisjoint(filler.augmenter.learned):
        return None, False
    if annotations is not None:
        # A manifest for a classifier may name masks too.
        unwanted = isinstance(annotations, MaskFolder) and annotations.listed and OBJECTS not in table.labels
        return None if unwanted else annotations, False
    if source.dataset is not source.items or source.origin is not None:
        return None, False
    image = image_of(item := source.dataset[int(table.rows[0])])
    if hasattr(source.dataset, "coco") and isinstance(target_of(item), list) and filler.may_move:
        raise EdtError(
            "This augmenter moves things, and the Dataset's targets are COCO's own records, which would "
            'stay. Give what edt_augment.read_data("annotations.json") returns in its place.'
        )
    return None, isinstance(image, _PICTURES) and own_target(item, size_of(image)) is not None


def class_names(annotations: Annotations | None) -> dict[int, str]:
    offset = annotations.label_offset if isinstance(annotations, Instances) else 0
    return {number + offset: name for number, name in annotations.classes.items()} if annotations else {}


def size_of(image: Any) -> Size:
    if isinstance(image, PIL.Image.Image):
        return image.height, image.width
    return tuple(image.shape[-2:] if isinstance(image, Tensor) else image.shape[:2])  # type: ignore[return-value]


def read_target(annotations: Annotations, row: int, size: Size, placement: Placement | None) -> Target:
    """The target of an image in an annotated data set, once `placement` has moved it."""
    if isinstance(annotations, MaskFolder):
        mask = annotations.read(row, size)
        return _as_mask(mask if placement is None else placement.move_mask_array(mask))
    assert isinstance(annotations, Instances)
    records = annotations.records(row, size)
    if placement is not None:
        records = moved_records(records, placement, size, annotations.mirrored)
    boxes = np.array([box_of(record, size) for record in records], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    boxes = boxes.clip(0, np.array(size[::-1] * 2, np.float32))
    # torchvision's detectors refuse a box with no area.
    solid = (boxes[:, 2:] > boxes[:, :2]).all(1)
    records = [records[place] for place in np.flatnonzero(solid)]
    numbers = [(it["category_id"] + annotations.label_offset, bool(it.get("iscrowd"))) for it in records]
    labels, crowds = torch.from_numpy(np.array(numbers, np.int64).reshape(-1, 2).T.copy())
    target = {"boxes": _as_boxes(boxes[solid], size), "labels": labels, "iscrowd": crowds}
    if annotations.has_masks:
        target["masks"] = tv_tensors.Mask(masks_of(records, size))
    if annotations.keypoints:
        points = np.zeros((len(records), annotations.keypoints * 3), np.float32)
        for place, values in enumerate(record.get("keypoints") or () for record in records):
            points[place, : len(values)] = values
        target |= _as_keypoints(points.reshape(len(records), annotations.keypoints, 3), size)
    return target


def own_target(item: Any, size: Size) -> Target | None:
    """A Dataset's target, if it marks places in its image. Plain boxes are taken for corners."""
    target = target_of(item)
    if isinstance(item, Mapping) and _is_spatial(item):
        target = {key: value for key, value in item.items() if key not in IMAGE_KEYS}
    if not isinstance(target, Mapping):
        return _as_mask(target) if _is_mask(target, size) else None
    # So torchvision's wrapper for CocoDetection gives an image with no object.
    if target.keys() == {"image_id"}:
        target = {**target, "boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}
    if not _is_spatial(target):
        return None
    result = dict(target)
    for key in (key for key in _SPATIAL_KEYS & target.keys() if not isinstance(target[key], _SPATIAL)):
        if key == "boxes":
            result[key] = _as_boxes(target[key], size)
        elif key == "keypoints":
            result |= _as_keypoints(target[key], size)
        else:
            result[key] = _as_mask(target[key]) if key == "mask" else tv_tensors.Mask(target[key])
    return result


def moved_target(target: Target, placement: Placement, size: Size) -> Target:
    """`target` where a warp took it, without the objects that left the frame."""
    if not isinstance(target, dict):
        return _moved(target, placement, size)
    if "boxes" in target:
        placement = placement._replace(border="none")
    moved = {key: _moved(value, placement, size) for key, value in target.items()}
    if "visibility" in moved:
        moved["visibility"] = _still_visible(moved)
    if "boxes" not in moved:
        return moved
    solid = F.sanitize_bounding_boxes(moved["boxes"], min_size=1e-3, min_area=0)[1]
    return with_objects(moved, solid, len(solid))


def with_objects(target: dict[str, Any], keep: Tensor, count: int) -> dict[str, Any]:
    """Only the objects `keep`, in each entry that still has all `count` of them."""

    def kept(key: str, value: Any) -> Any:
        if key in ("image_id", "mask") or getattr(value, "shape", ())[:1] != (count,):
            return value
        if isinstance(value, tv_tensors.TVTensor):
            return tv_tensors.wrap(value[keep], like=value)
        return value[keep if isinstance(value, Tensor) else keep.numpy()]

    return {key: kept(key, value) for key, value in target.items()}


def for_detectors(target: dict[str, Any]) -> dict[str, Any]:
    """With keypoints as (N, K, 3), which Keypoint R-CNN takes and v2 transforms do not."""
    if "visibility" not in target or not isinstance(target.get("keypoints"), tv_tensors.KeyPoints):
        return target
    marks = _still_visible(target)[..., None]
    rest = {key: value for key, value in target.items() if key != "visibility"}
    return rest | {"keypoints": torch.cat([target["keypoints"] * (marks > 0), marks], -1)}


def _still_visible(target: dict[str, Any]) -> Tensor:
    points = target["keypoints"]
    inside = (points >= -1) & (points <= torch.tensor(points.canvas_size[::-1]))
    return target["visibility"] * inside.all(-1)


def _moved(value: Any, placement: Placement, size: Size) -> Any:
    if not isinstance(value, _SPATIAL) or not value.numel():
        return value
    if tuple(F.get_size(value)) != size:
        raise EdtError(
            f"Its size is {size} and its {type(value).__name__}'s is {F.get_size(value)}. Make them equal."
        )
    if isinstance(value, tv_tensors.Mask):
        return tv_tensors.Mask(placement.move_masks(value.reshape(1, -1, *size)).view(value.shape))
    if isinstance(value, tv_tensors.KeyPoints):
        matrix = torch.from_numpy(placement.first()).float()
        return tv_tensors.wrap(value.float() @ matrix[:2, :2].T + matrix[:2, 2], like=value)
    back = np.linalg.inv(placement.between_edges())
    return F.perspective(value, None, None, coefficients=back.flat[:8].tolist())


def _is_spatial(target: Mapping[str, Any]) -> bool:
    return any(
        isinstance(value, _SPATIAL) or (key in _SPATIAL_KEYS and isinstance(value, _PICTURES))
        for key, value in target.items()
    )


def _is_mask(target: Any, size: Size) -> bool:
    if isinstance(target, PIL.Image.Image):
        return len(target.getbands()) == 1 and target.size[::-1] == size
    is_plane = isinstance(target, Tensor | np.ndarray) and target.shape in (size, (1, *size))
    return is_plane or isinstance(target, tv_tensors.Mask)


def _as_mask(mask: Any) -> tv_tensors.Mask:
    """An array's colours come last, and a tensor's first."""
    if isinstance(mask, Tensor):
        return tv_tensors.Mask(mask)
    array = np.array(mask)
    array = np.moveaxis(array, -1, 0) if array.ndim == 3 and len(array) > 1 else array
    # torch can do little with 16 unsigned bits.
    return tv_tensors.Mask(np.ascontiguousarray(array, np.int32 if array.dtype.str[1:] == "u2" else None))


def _as_boxes(boxes: Any, size: Size) -> tv_tensors.BoundingBoxes:
    return tv_tensors.BoundingBoxes(torch.as_tensor(boxes).reshape(-1, 4), format="XYXY", canvas_size=size)


def _as_keypoints(points: Any, size: Size) -> dict[str, Tensor]:
    points = torch.as_tensor(points)
    places = {"keypoints": tv_tensors.KeyPoints(points[..., :2].contiguous(), canvas_size=size)}
    return places | {"visibility": points[..., 2].contiguous()} if points.shape[-1] == 3 else places
