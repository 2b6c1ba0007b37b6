"""Running the user's torchvision or albumentations pipeline on a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from edt_augment._support.errors import EdtError
from edt_augment.filled.targets import Target, for_detectors, with_objects

Pipeline = Callable[..., Any]


def transformed(pipeline: Pipeline, image: Any) -> Any:
    if _comes_from(pipeline, "albumentations"):
        return pipeline(image=_as_array(image))["image"]
    return pipeline(image)


def transformed_with(pipeline: Pipeline, image: Any, target: Target) -> tuple[Any, Any]:
    """The image and its target, in which every entry still describes the same objects."""
    if _comes_from(pipeline, "albumentations"):
        return _through_albumentations(pipeline, _as_array(image), target)
    if _comes_from(pipeline, "torchvision.transforms.transforms"):
        raise EdtError(
            "This transform takes only an image, so boxes and masks could not follow it. "
            "Import it from torchvision.transforms.v2."
        )
    if not isinstance(target, dict):
        return pipeline(image, target)
    has_labels = getattr(target.get("labels"), "ndim", 0) == 1
    image, result = pipeline(image, target | ({"labels": _Labels.of(target["labels"])} if has_labels else {}))
    if isinstance(labels := result.get("labels"), _Labels):
        result["labels"] = labels.as_subclass(Tensor)
        if len(labels) < (count := len(target["labels"])):
            result = with_objects(result, labels.places, count)
    return image, for_detectors(result)


class _Labels(Tensor):
    """Labels that remember their places. SanitizeBoundingBoxes drops labels, but not keypoints."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    places: Tensor

    @classmethod
    def of(cls, labels: Tensor, places: Tensor | None = None) -> "_Labels":
        result = torch.as_tensor(labels).as_subclass(cls)
        result.places = torch.arange(len(labels)) if places is None else places
        return result

    def __getitem__(self, index: Any) -> Tensor:
        chosen = super().__getitem__(index)
        return self.of(chosen, self.places[index]) if chosen.ndim == self.ndim == 1 else chosen


def _through_albumentations(pipeline: Any, image: np.ndarray, target: Target) -> tuple[Any, Any]:
    if not isinstance(target, dict):
        result = pipeline(image=image, mask=_as_array(target) if target.ndim == 3 else target.numpy())
        return result["image"], result["mask"]
    settings = getattr(getattr(pipeline, "processors", {}).get("bboxes"), "params", None)
    layout = getattr(settings, "format", getattr(settings, "coord_format", None))
    if "boxes" not in target or "keypoints" in target or settings is None or layout != "pascal_voc":
        raise EdtError(
            'An albumentations pipeline needs bbox_params=A.BboxParams("pascal_voc") to move boxes. '
            "For keypoints, or objects without boxes, use torchvision.transforms.v2."
        )
    boxes = F.convert_bounding_box_format(target["boxes"], new_format=tv_tensors.BoundingBoxFormat.XYXY)
    # Each box carries its place, which tells which objects the pipeline kept.
    places = np.arange(len(boxes))
    given = {"bboxes": np.column_stack([boxes.numpy(), places]).astype(np.float32)}
    given |= dict.fromkeys(settings.label_fields or (), places)
    if "masks" in target:
        # With an empty mask, an image with no object shows the masks' new size too.
        given["masks"] = np.concatenate([target["masks"].numpy(), np.zeros((1, *image.shape[:2]), np.uint8)])
    result = pipeline(image=image, **given)
    moved = torch.as_tensor(np.asarray(result["bboxes"], np.float32)).reshape(-1, 5)
    kept = moved[:, 4].long()
    target = with_objects(target, kept, len(boxes)) | {"boxes": moved[:, :4]}
    if "masks" in target:
        target["masks"] = torch.from_numpy(np.stack(list(result["masks"])))[kept]
    return result["image"], target


def _comes_from(pipeline: Pipeline, module: str) -> bool:
    return any(kind.__module__.startswith(module) for kind in type(pipeline).__mro__)


def _as_array(image: Any) -> np.ndarray:
    return image.movedim(0, -1).numpy() if isinstance(image, Tensor) else np.asarray(image)
