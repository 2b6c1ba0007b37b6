"""The augmenter as a transform for albumentations and for AlbumentationsX."""

import os
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from edt_augment._support.errors import EdtError
from edt_augment.albumentations.references import embed, resolve
from edt_augment.applying import Draw
from edt_augment.applying.channel_order import ChannelOrder
from edt_augment.augmenter import Augmenter
from edt_augment.kernels.placement import Placement
from edt_augment.model.reader import UNKNOWN
from edt_augment.sampler import Factors, Sampler

try:
    import albumentations
except ModuleNotFoundError as error:
    error.add_note("This transform needs `pip install albumentations`, or albumentationsx.")
    raise

from albumentations.core.type_definitions import Targets

_IS_X = hasattr(albumentations, "SampledParams")
# The dimensions before (H, W) in each target that holds images.
_LEADING = {"image": 0, "images": 1, "volume": 1, "volumes": 2}
_ANNOTATIONS = frozenset({"mask", "masks", "mask3d", "masks3d", "bboxes", "keypoints"})
# A draw, or an [axis, source, target, noise] for each of its factors.
Actions = Draw | list[list[Any]]
# A [matrix, border]; None if nothing moves; or the reason why annotations cannot follow.
Warp = list[Any] | str | None


class RandomFactorAction(albumentations.DualTransform):
    """Give the image a new, uniformly drawn value of each domain factor.

    It takes HW or HWC arrays of uint8, uint16 or floats in [0, 1], and goes before `Normalize`. The images of
    one call share a draw. A warp also moves masks, boxes and keypoints.

    Present values are read from the image, which is left alone if they cannot be. A call may give them:
    `pipeline(image=image, factors={"colour": "red"})["factors"]` holds the new values.

    Args:
        augmenter: an augmenter, or the path of its file. `A.save` records an absolute path, and otherwise
            embeds the augmenter.
        factors: the factors to change; by default, the domains. A label changes only when its value is given.
            A dict gives each factor its target: a list to draw from, None for any, or one value, which gives
            the same image as `Augmenter.apply`.
        p: the chance that the image is changed.
        channel_order: "bgr" for images as `cv2.imread` gives them.
    """

    _targets = tuple(target for target in Targets if target.value.lower() in {*_LEADING, *_ANNOTATIONS})
    _supported_bbox_types = frozenset({"hbb", "obb"})

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: Factors = None,
        p: float = 1.0,
        channel_order: ChannelOrder = "rgb",
    ) -> None:
        self._path = None
        if isinstance(augmenter, str | os.PathLike):
            reference = os.fspath(augmenter)
            augmenter = resolve(reference)
            # A relative path means nothing once the pipeline is loaded from another folder.
            self._path = reference if Path(reference).is_absolute() else None
        self._sampler = Sampler(augmenter, factors, p, channel_order)
        self._stream: tuple[random.Random | None, int | None] = (None, None)
        self.factors, self.channel_order = self._sampler.factors, channel_order
        super().__init__(p=p)

    @property
    def augmenter(self) -> Augmenter:
        return self._sampler.augmenter

    def __repr__(self) -> str:
        order = ", channel_order='bgr'" * (self.channel_order == "bgr")
        return f"{type(self).__name__}(factors={self.factors}, p={self.p}{order})"

    def get_transform_init_args(self) -> dict[str, Any]:
        reference = self._path or embed(self.augmenter)
        return {"augmenter": reference, "factors": self.factors, "channel_order": self.channel_order}

    @property
    def targets(self) -> dict[str, Callable[..., Any]]:
        return {**super().targets, "factors": self.apply_to_factors}

    if _IS_X:

        def sample_parameters(self, params: Any, data: dict[str, Any], targets: Any, sampling: Any) -> Any:
            return albumentations.SampledParams(params=self._params(data, sampling.py_random))

    else:

        def get_params_dependent_on_data(
            self, params: dict[str, Any], data: dict[str, Any]
        ) -> dict[str, Any]:
            return self._params(data, self.py_random)

        def should_apply(self, force_apply: bool = False) -> bool:
            # Compose gives all its children one seed, and every worker starts each epoch from the same state.
            worker = get_worker_info()
            seed = None if worker is None else worker.seed
            if self._stream != (self.py_random, seed):
                stream = random.Random(f"{self.py_random.getrandbits(64)} {seed} {self.factors}")
                self.set_random_state(self.random_generator, stream)
                self._stream = (stream, seed)
            return super().should_apply(force_apply)

    def _params(self, data: Mapping[str, Any], stream: random.Random) -> dict[str, Any]:
        sampler, image, values = self._sampler, data.get("image"), data.get("factors")
        if image is not None and len(data) == (1 if values is None else 2):
            # Nothing shares this draw, so the image is read and changed in one pass.
            return {"actions": sampler.draw(image, values, stream.random), "warp": None}
        image = self._first_image(data)
        draw = sampler.draw(image, values, stream.random)
        sampler.read_sources(image, draw)
        annotated = any(
            self._additional_targets.get(key, key) in _ANNOTATIONS and value is not None and len(value)
            for key, value in data.items()
        )
        # Plain data, so that a replay can be stored as JSON.
        actions = [
            [axis, draw.source[axis], code, draw.noise.get(axis)] for axis, code in draw.target.items()
        ]
        try:
            # A replay may bring annotations that its recording lacked.
            placement = sampler.placement(image, draw) if annotated or self.deterministic else None
        except EdtError as refusal:
            if annotated:
                raise
            return {"actions": actions, "warp": str(refusal)}
        return {"actions": actions, "warp": placement and [placement.first().tolist(), placement.border]}

    def _first_image(self, data: Mapping[str, Any]) -> np.ndarray:
        for key in (*_LEADING, *data):
            kind = self._additional_targets.get(key, key)
            if kind in _LEADING and data.get(key) is not None:
                return data[key][(0,) * _LEADING[kind]] if _LEADING[kind] else data[key]
        raise EdtError("There is no image to change. Pass image=, images= or volume=.")

    def apply(self, img: np.ndarray, actions: Actions, **params: Any) -> np.ndarray:
        return self._sampler.apply(img, actions if type(actions) is Draw else _replayed(actions))

    def apply_to_factors(self, values: Mapping[str, Any], actions: Actions, **params: Any) -> dict:
        target, source, _ = actions if type(actions) is Draw else _replayed(actions)
        changed = {axis: code for axis, code in target.items() if source.get(axis) != UNKNOWN}
        return self._sampler.updated(values, changed)

    def apply_to_mask(self, mask: np.ndarray, warp: Warp, **params: Any) -> np.ndarray:
        return mask if warp is None or not len(mask) else _placement(warp).move_mask_array(mask)

    def apply_to_mask3d(self, mask3d: np.ndarray, warp: Warp, **params: Any) -> np.ndarray:
        return mask3d if warp is None else np.stack([self.apply_to_mask(mask, warp) for mask in mask3d])

    def apply_to_masks3d(self, masks3d: np.ndarray, warp: Warp, **params: Any) -> np.ndarray:
        return masks3d if warp is None else np.stack([self.apply_to_mask3d(mask, warp) for mask in masks3d])

    def apply_to_bboxes(self, bboxes: np.ndarray, warp: Warp, **params: Any) -> np.ndarray:
        if warp is None or not len(bboxes):
            return bboxes
        matrix, size = _placement(warp).between_edges(), np.tile(params["shape"][1::-1], 2)
        moved = bboxes.copy()
        moved[:, :4] *= size
        if params.get("bbox_type") == "obb":
            utilities = albumentations.core.bbox_utils
            moved[:, :5] = utilities.polygons_to_obb(_mapped(utilities.obb_to_polygons(moved), matrix))
        else:
            corners = _mapped(moved[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], matrix)
            moved[:, :4] = np.hstack([corners.min(1), corners.max(1)])
        moved[:, :4] /= size
        return moved

    def apply_to_keypoints(self, keypoints: np.ndarray, warp: Warp, **params: Any) -> np.ndarray:
        if warp is None or not len(keypoints):
            return keypoints
        matrix, moved = _placement(warp).first(), keypoints.copy()
        moved[:, :2] = _mapped(keypoints[:, :2], matrix)
        # A keypoint's angle runs anticlockwise, and y runs downwards.
        across, down = matrix[:2, :2] @ [np.cos(keypoints[:, 3]), -np.sin(keypoints[:, 3])]
        moved[:, 3] = np.arctan2(-down, across) % (2 * np.pi)
        moved[:, 4] *= np.sqrt(abs(np.linalg.det(matrix)))
        return moved


def _replayed(actions: Sequence[Any]) -> Draw:
    draw = Draw({}, {}, {})
    for axis, source, target, noise in actions:
        draw.source[axis], draw.target[axis] = source, target
        if noise is not None:
            draw.noise[axis] = noise
    return draw


def _placement(warp: list[Any] | str) -> Placement:
    if isinstance(warp, str):
        raise EdtError(warp)
    return Placement(torch.tensor([warp[0]], dtype=torch.float64), warp[1])


def _mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (points @ matrix[:2, :2].T + matrix[:2, 2]).astype(points.dtype)
