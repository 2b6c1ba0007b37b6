"""The augmenter as a torchvision transform."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from torchvision import tv_tensors
from torchvision.transforms import v2

from edt_augment._support.errors import EdtError
from edt_augment.applying import Draw, flat_batch, suits_arrays
from edt_augment.augmenter import Augmenter
from edt_augment.sampler import Sampler

_IMAGES = (Tensor, PIL.Image.Image, np.ndarray)
_ANNOTATIONS = (tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)


@dataclass
class _Values:
    """A sample's `factors`, hidden from the search for images."""

    values: Mapping[str, Any]


class RandomFactorAction(v2.Transform):
    """Give the image a new, uniformly drawn value of each domain factor.

    It takes PIL images, (..., C, H, W) tensors of uint8, uint16 or floats in [0, 1], and nested samples, and
    goes before `Normalize`. Each image of a batch gets its own draw, and the frames of a `Video` share one.
    A warp also moves masks, boxes and keypoints.

    Present values are read from the image, unless the sample is a dict that gives them:
    `{"image": image, "factors": {"colour": "red"}}` comes back with the new values.

    Args:
        augmenter: an augmenter, or the path of its file.
        factors: the factors to change; by default, the domains. A label changes only when its value is given.
        p: the chance that an image is changed.
    """

    _transformed_types = (Tensor, PIL.Image.Image, _Values)

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: str | Sequence[str] | None = None,
        p: float = 1.0,
    ) -> None:
        super().__init__()
        self._sampler = Sampler(augmenter, factors, p)

    @property
    def augmenter(self) -> Augmenter:
        return self._sampler.augmenter

    @property
    def factors(self) -> tuple[str, ...]:
        return self._sampler.names

    @property
    def p(self) -> float:
        return self._sampler.p

    @p.setter
    def p(self, p: float) -> None:
        self._sampler = Sampler(self.augmenter, self.factors, p)

    def extra_repr(self) -> str:
        return f"factors={list(self.factors)}, p={self.p}"

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        # The two usual samples skip the walk through a tree, which costs more than the action.
        if isinstance(sample, _IMAGES) and not isinstance(sample, _ANNOTATIONS):
            return self._act(sample, {})[0]
        if type(sample) is dict and len(sample) == 2 and _has_values(sample):
            image = sample.get("image")
            if isinstance(image, _IMAGES) and not isinstance(image, _ANNOTATIONS):
                image, values = self._act(image, sample["factors"])
                return sample | {"image": image, "factors": values}
        return super().forward(tree_map(_hide_values, sample, is_leaf=_has_values))

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        images = [leaf for leaf in flat_inputs if _is_image(leaf)]
        if not any(isinstance(image, PIL.Image.Image) or image.ndim >= 3 for image in images):
            raise TypeError(
                "The sample holds no PIL image and no (..., C, H, W) tensor. "
                "Put v2.ToImage() first to convert NumPy arrays."
            )
        if sum(isinstance(leaf, _Values) for leaf in flat_inputs) > 1:
            raise EdtError("The sample holds 'factors' more than once. Transform each sample by itself.")

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        image = next(leaf for leaf in flat_inputs if _is_image(leaf))
        values = next((leaf.values for leaf in flat_inputs if isinstance(leaf, _Values)), {})
        annotated = any(isinstance(leaf, _ANNOTATIONS) for leaf in flat_inputs)
        if isinstance(image, Tensor) and image.ndim < 3:
            raise EdtError(
                f"The sample's first plain tensor is taken for its image, but has shape "
                f"{tuple(image.shape)}. Put the image first, or wrap it in tv_tensors.Image."
            )
        if _is_one_image(image):
            return self._params_for_one(image, values, annotated)
        return self._params_for_batch(image, values, annotated)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, _Values):
            return params["values"]
        if isinstance(inpt, _ANNOTATIONS):
            return inpt if params["placement"] is None else _follow(inpt, params)
        draw, applier = params["draw"], self.augmenter.applier
        if draw is None:
            return inpt
        if "shape" not in params:
            return applier.apply(inpt, *draw)
        if not isinstance(inpt, Tensor) or _batch_shape(inpt) != params["shape"]:
            raise EdtError("The sample's images share their draws, so they must be batches of one size.")
        images = flat_batch(inpt.as_subclass(Tensor) if type(inpt) is not Tensor else inpt)
        result = applier.apply_batch(images, *_per_frame(draw, params["active"], _frames(inpt)))
        result = result.reshape(inpt.shape)
        return tv_tensors.wrap(result, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else result

    def _act(self, image: Any, values: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        if not _is_one_image(image):
            params = self._params_for_batch(image, values, annotated=False)
            return self.transform(image, params), params["values"]
        draw = self._draw_one(self._sampler.codes(values))
        if draw is None:
            return image, values
        return self.augmenter.applier.apply(image, *draw), self._sampler.updated(values, draw.target)

    def _draw_one(self, known: dict[int, int]) -> Draw | None:
        sampler = self._sampler
        coin, *uniforms = torch.rand(1 + sampler.uniforms).tolist()
        if coin >= sampler.p:
            return None
        return sampler.draw(uniforms, known)

    def _params_for_one(self, image: Any, values: Mapping[str, Any], annotated: bool) -> dict[str, Any]:
        draw, applier = self._draw_one(self._sampler.codes(values)), self.augmenter.applier
        if draw is None:
            return {"draw": None, "values": values, "placement": None}
        draw.source.update(applier.read(image, draw.target.keys() - draw.source.keys()))
        return {
            "draw": draw,
            "values": self._sampler.updated(values, draw.target),
            "placement": applier.placement(image, *draw) if annotated else None,
            "size": v2.functional.get_size(image),
        }

    def _params_for_batch(self, image: Tensor, values: Mapping[str, Any], annotated: bool) -> dict[str, Any]:
        shape, frames = _batch_shape(image), _frames(image)
        images = flat_batch(image.as_subclass(Tensor) if type(image) is not Tensor else image)
        known = self._sampler.code_columns(values, math.prod(shape), images.device)
        draw, active = self._sampler.draw_batch(images, known, frames)
        placement = None
        if annotated and len(images):
            *each_frame, moved = _per_frame(draw, active, frames)
            placement = self.augmenter.applier.place_batch(images, *each_frame)
            if placement is not None and moved is not None:
                maps = torch.where(moved[:, None, None], placement.maps, torch.eye(3, device=images.device))
                placement = placement._replace(maps=maps)
        return {
            "draw": draw,
            "active": active,
            "shape": shape,
            "values": self._sampler.updated_columns(values, draw.target, shape),
            "placement": placement,
            "size": list(images.shape[-2:]),
            "leading": tuple(image.shape[:-3]),
        }


def _is_image(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | PIL.Image.Image) and not isinstance(leaf, _ANNOTATIONS)


def _is_one_image(leaf: Any) -> bool:
    if type(leaf) is tv_tensors.Image:
        leaf = leaf.as_subclass(Tensor)
    if type(leaf) is Tensor:
        return leaf.ndim == 3 and suits_arrays(leaf)
    return isinstance(leaf, PIL.Image.Image | np.ndarray)


def _has_values(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("factors"), Mapping)


def _hide_values(node: Any) -> Any:
    if not _has_values(node):
        return node
    hidden = node.copy()
    hidden["factors"] = _Values(node["factors"])
    return hidden


def _frames(image: Tensor) -> int:
    return max(image.shape[-4], 1) if isinstance(image, tv_tensors.Video) else 1


def _batch_shape(image: Tensor) -> tuple[int, ...]:
    return tuple(image.shape[: -4 if isinstance(image, tv_tensors.Video) else -3])


def _per_frame(draw: Draw, active: Tensor | None, frames: int) -> tuple:
    if frames == 1:
        return *draw, active
    repeated = ({axis: column.repeat_interleave(frames) for axis, column in part.items()} for part in draw)
    return *repeated, None if active is None else active.repeat_interleave(frames)


def _follow(annotation: Any, params: dict[str, Any]) -> Any:
    """Move a mask, boxes or keypoints as their image moved."""
    placement, kind = params["placement"], type(annotation).__name__
    size = v2.functional.get_size(annotation)
    if size != params["size"]:
        raise EdtError(f"The image's size is {params['size']} and its {kind}'s is {size}. Make them equal.")
    plain = annotation.as_subclass(Tensor)
    is_mask = isinstance(annotation, tv_tensors.Mask)
    batched = plain.shape[:-2] if is_mask else ()
    leading, shape = params.get("leading", ()), params.get("shape", ())
    if batched[: len(leading)] != leading:
        if math.prod(shape) > 1 and batched[: len(shape)] != shape:
            raise EdtError(
                f"Each image of a batch is warped in its own way, and this {kind} does not say which it "
                "belongs to. Transform the samples before they are collated."
            )
        # What is given once for a whole clip follows its first frame.
        placement = placement._replace(maps=placement.maps[:: len(placement.maps) // math.prod(shape)])
    if not plain.numel():
        return annotation
    if is_mask:
        moved = placement.move_masks(plain.reshape(len(placement.maps), -1, *size))
        return tv_tensors.wrap(moved.view(plain.shape), like=annotation)
    forward = (
        placement.between_edges() if isinstance(annotation, tv_tensors.BoundingBoxes) else placement.first()
    )
    return v2.functional.perspective(
        annotation, None, None, coefficients=np.linalg.inv(forward).flat[:8].tolist()
    )
