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
from edt_augment.applying.channel_order import ChannelOrder
from edt_augment.augmenter import Augmenter
from edt_augment.sampler import Factors, Sampler

_ANNOTATIONS = (tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)


@dataclass
class _Values:
    """A sample's `factors` as one leaf. torchvision would pass on their values without their names."""

    values: Mapping[str, Any]


@dataclass
class _Array:
    """A NumPy array that is evidently the image. torchvision passes over arrays."""

    array: np.ndarray


class RandomFactorAction(v2.Transform):
    """Give the image a new, uniformly drawn value of each domain factor.

    It takes PIL images, (..., C, H, W) tensors of uint8, uint16 or floats in [0, 1], and nested samples, and
    goes before `Normalize`. Each image of a batch gets its own draw, and the frames of a `Video` share one.
    A warp also moves masks, boxes and keypoints.

    Present values are read from the image, which is left alone if they cannot be. A dict may give them:
    `{"image": image, "factors": {"colour": "red"}}` comes back with the new values.

    Args:
        augmenter: an augmenter, or the path of its file.
        factors: the factors to change; by default, the domains. A label changes only when its value is given.
            A dict gives each factor its target: a list to draw from, None for any, or one value, which gives
            the same image as `Augmenter.apply`.
        p: the chance that an image is changed.
        channel_order: "bgr" for images as `cv2.imread` gives them.
    """

    _transformed_types = (Tensor, PIL.Image.Image, _Array, _Values)

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: Factors = None,
        p: float = 1.0,
        channel_order: ChannelOrder = "rgb",
    ) -> None:
        super().__init__()
        self._sampler = Sampler(augmenter, factors, p, channel_order)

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
        self._sampler = Sampler(self.augmenter, self._sampler.factors, p, self._sampler.channel_order)

    def extra_repr(self) -> str:
        order = ", channel_order='bgr'" * (self._sampler.channel_order == "bgr")
        return f"factors={self._sampler.factors}, p={self.p}{order}"

    def forward(self, *inputs: Any) -> Any:
        if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
            raise EdtError("TorchScript's exporter lacks operators for this. Export with dynamo=True.")
        if torch.compiler.is_exporting() and len(inputs) == 1 and _is_open_batch_of_one(image := inputs[0]):
            # Many operators treat a batch of one apart, which would fix the graph at that size unannounced.
            return super().forward(torch.cat([image, image.new_zeros(1, *image.shape[1:])]))[:-1]
        return super().forward(*_mark_leaves(inputs))

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if _is_lone_image(flat_inputs):
            return
        images = filter(_is_image, flat_inputs)
        if all(isinstance(image, Tensor) and _plain(image).ndim < 3 for image in images):
            raise TypeError(
                "The sample holds no PIL image and no (..., C, H, W) tensor. "
                "Put v2.ToImage() first to convert NumPy arrays."
            )

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        images, given = flat_inputs, []
        if not _is_lone_image(flat_inputs):
            images = [leaf for leaf in flat_inputs if _is_image(leaf)]
            given = [leaf.values for leaf in flat_inputs if type(leaf) is _Values]
        if len(given) > 1:
            raise EdtError("The sample holds 'factors' more than once. Transform each sample by itself.")
        image, values = _plain(images[0]), given[0] if given else None
        annotated = len(images) + len(given) < len(flat_inputs)
        if isinstance(image, Tensor) and image.ndim < 3:
            raise EdtError(
                f"The sample's first plain tensor is taken for its image, but has shape "
                f"{tuple(image.shape)}. Put the image first, or wrap it in tv_tensors.Image."
            )
        if isinstance(image, Tensor) and (image.ndim > 3 or not suits_arrays(image)):
            return self._params_for_batch(images[0], values or {}, annotated)
        return self._params_for_one(image, values, annotated, shared=annotated or len(images) > 1)

    def _params_for_one(self, image: Any, values: Any, annotated: bool, shared: bool) -> dict[str, Any]:
        """A draw that is not `shared` leaves the reading to `transform`, which saves a conversion."""
        sampler = self._sampler
        uniforms = torch.rand(1 + 2 * len(sampler.axes), dtype=torch.float64, device="cpu").tolist()
        changes = uniforms.pop() < sampler.p
        # Drawn either way, so that a bad value or a bad stream is refused whatever the coin shows.
        draw = sampler.draw(image, values, uniforms.pop)
        if not changes:
            return {"draw": None, "values": values, "placement": None}
        if shared:
            sampler.read_sources(image, draw)
        return {
            "draw": draw,
            "values": values and sampler.updated(values, draw.target),
            "placement": sampler.placement(image, draw) if annotated else None,
            "image": image,
        }

    def _params_for_batch(self, image: Tensor, values: Mapping[str, Any], annotated: bool) -> dict[str, Any]:
        """Only these have a "shape", that of the dimensions whose items each get a draw."""
        sampler, shape, images = self._sampler, _batch_shape(image), flat_batch(_plain(image))
        frames = max(image.shape[-4], 1) if isinstance(image, tv_tensors.Video) else 1
        known = sampler.code_columns(values, images, frames)
        draw, active = sampler.draw_batch(images, known, frames)
        placed = annotated and len(images)
        return {
            "draw": (draw, active),
            "values": sampler.updated_columns(values, draw.target, shape),
            "placement": sampler.place_batch(images, *_per_frame(draw, active, image)) if placed else None,
            "image": _plain(image),
            "shape": shape,
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if type(inpt) is _Values:
            return params["values"]
        if isinstance(inpt, _ANNOTATIONS):
            return inpt if params["placement"] is None else _follow(inpt, params)
        if params["draw"] is None:
            return inpt.array if type(inpt) is _Array else inpt
        image = _plain(inpt)
        if "shape" not in params:
            return _in_type_of(self._sampler.apply(image, params["draw"]), inpt)
        if not isinstance(inpt, Tensor) or _batch_shape(inpt) != params["shape"]:
            raise EdtError("The sample's images share their draws, so they must be batches of one size.")
        draw, active = params["draw"]
        result = self._sampler.apply_batch(flat_batch(image), *_per_frame(draw, active, inpt))
        return _in_type_of(result.reshape(image.shape), inpt)


def _mark_leaves(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Wrap the parts of a sample that torchvision's walk over it would lose. `transform` unwraps them."""
    if _is_lone_image(inputs):
        return inputs
    if len(inputs) == 1 and isinstance(inputs[0], np.ndarray):
        return (_Array(inputs[0]),)
    return tree_map(_marked, inputs, is_leaf=_has_values)


def _has_values(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("factors"), Mapping)


def _marked(node: Any) -> Any:
    if not _has_values(node):
        return node
    marked = node.copy()
    marked["factors"] = _Values(node["factors"])
    if len(node) == 2 and isinstance(node.get("image"), np.ndarray):
        marked["image"] = _Array(node["image"])
    return marked


def _is_lone_image(leaves: Sequence[Any]) -> bool:
    """The usual sample, which needs no search."""
    return len(leaves) == 1 and (type(leaves[0]) is Tensor or isinstance(leaves[0], PIL.Image.Image))


def _is_open_batch_of_one(image: Any) -> bool:
    """Whether it is torch.export's example of one image, which stands for a batch of any size."""
    size = image.shape[0] if isinstance(image, Tensor) and image.ndim == 4 else None
    return isinstance(size, torch.SymInt) and size.node.hint == 1


def _is_image(leaf: Any) -> bool:
    return isinstance(leaf, (Tensor, PIL.Image.Image, _Array)) and not isinstance(leaf, _ANNOTATIONS)


def _plain(image: Any) -> Any:
    if type(image) is _Array:
        return image.array
    return image.as_subclass(Tensor) if _is_subclass(image) else image


def _is_subclass(image: Any) -> bool:
    """Whether it is a tensor of a user's own type. What torch.export passes stands for a plain one."""
    if type(image) is Tensor or not isinstance(image, Tensor):
        return False
    return isinstance(image, tv_tensors.TVTensor) or not torch.compiler.is_exporting()


def _in_type_of(result: Any, given: Any) -> Any:
    if not _is_subclass(given):
        return result
    if isinstance(given, tv_tensors.TVTensor):
        return tv_tensors.wrap(result, like=given)
    # Through the subclass's own methods, so that it keeps whatever it carries.
    return given.clone().copy_(result)


def _batch_shape(image: Tensor) -> tuple[int, ...]:
    return tuple(image.shape[: -4 if isinstance(image, tv_tensors.Video) else -3])


def _per_frame(draw: Draw, active: Tensor | None, image: Tensor) -> tuple[Draw, Tensor | None]:
    if not isinstance(image, tv_tensors.Video):
        return draw, active
    frames = image.shape[-4]
    repeated = ({axis: column.repeat_interleave(frames) for axis, column in part.items()} for part in draw)
    return Draw(*repeated), None if active is None else active.repeat_interleave(frames)


def _follow(annotation: Any, params: dict[str, Any]) -> Any:
    """Move a mask, boxes or keypoints as their image moved."""
    placement, kind = params["placement"], type(annotation).__name__
    image, size = params["image"], v2.functional.get_size(annotation)
    expected = list(image.shape[:2]) if isinstance(image, np.ndarray) else v2.functional.get_size(image)
    if size != expected:
        raise EdtError(f"The image's size is {expected} and its {kind}'s is {size}. Make them equal.")
    plain = annotation.as_subclass(Tensor)
    is_mask = isinstance(annotation, tv_tensors.Mask)
    # Boxes and keypoints have no dimension that says which image or frame is theirs.
    batched = plain.shape[:-2] if is_mask else ()
    leading, shape = (image.shape[:-3], params["shape"]) if "shape" in params else ((), ())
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
    is_boxes = isinstance(annotation, tv_tensors.BoundingBoxes)
    backwards = np.linalg.inv(placement.between_edges() if is_boxes else placement.first())
    return v2.functional.perspective(annotation, None, None, coefficients=backwards.flat[:8].tolist())
