"""The augmenter as a transform for albumentations and for AlbumentationsX."""

import os
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from edt_augment._support.errors import EdtError
from edt_augment.applying import Draw
from edt_augment.augmenter import Augmenter
from edt_augment.kernels.placement import Placement
from edt_augment.references import embed, resolve
from edt_augment.sampler import Sampler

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


class RandomFactorAction(albumentations.DualTransform):
    """Give the image a new, uniformly drawn value of each domain factor.

    It takes HW or HWC arrays of uint8, uint16 or floats in [0, 1], and goes before `Normalize`. The images of
    one call share a draw. A warp also moves masks, boxes and keypoints.

    Present values are read from the image, unless the call gives them:
    `pipeline(image=image, factors={"colour": "red"})["factors"]` holds the new values.

    Args:
        augmenter: an augmenter, or the path of its file. `A.save` records a path as it is, and otherwise
            embeds the augmenter.
        factors: the factors to change; by default, the domains. A label changes only when its value is given.
        p: the chance that the image is changed.
    """

    _targets = tuple(target for target in Targets if target.value.lower() in {*_LEADING, *_ANNOTATIONS})
    _supported_bbox_types = frozenset({"hbb", "obb"})

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: str | Sequence[str] | None = None,
        p: float = 1.0,
    ) -> None:
        self._reference = os.fspath(augmenter) if isinstance(augmenter, str | os.PathLike) else None
        self._sampler = Sampler(
            augmenter if self._reference is None else resolve(self._reference), factors, p
        )
        self._embedded: tuple[object, str] = (None, "")
        self._stream: tuple[random.Random | None, int | None] = (None, None)
        self.factors = list(self._sampler.names)
        super().__init__(p=p)

    @property
    def augmenter(self) -> Augmenter:
        return self._sampler.augmenter

    def __repr__(self) -> str:
        return f"{type(self).__name__}(factors={self.factors}, p={self.p})"

    def get_transform_init_args(self) -> dict[str, Any]:
        # New weights come with a new applier.
        if self._reference is None and self._embedded[0] is not self.augmenter.applier:
            self._embedded = (self.augmenter.applier, embed(self.augmenter))
        return {"augmenter": self._reference or self._embedded[1], "factors": self.factors}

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

        def __call__(self, *args: Any, force_apply: bool = False, **data: Any) -> Any:
            image, values = data.get("image"), data.get("factors")
            alone = not args and len(data) == 1 + (values is not None)
            if image is None or not alone or self.replay_mode or self.deterministic:
                return super().__call__(*args, force_apply=force_apply, **data)
            # The usual call skips the dispatch over targets, which costs as much as a small image's action.
            self.params: dict[str, Any] = {}
            if self.should_apply(force_apply):
                draw = self._draw(image, values, self.py_random)
                self.params = _recorded(draw, None)
                data["image"] = self._sampler.augmenter.applier.apply(image, *draw)
                if values is not None:
                    data["factors"] = self._sampler.updated(values, draw.target)
            return data

        def should_apply(self, force_apply: bool = False) -> bool:
            # Compose gives all its children one seed, and every worker starts each epoch from the same state.
            worker = get_worker_info()
            seed = None if worker is None else worker.seed
            if self._stream != (self.py_random, seed):
                stream = random.Random(f"{self.py_random.getrandbits(64)} {seed} {self.factors}")
                self.set_random_state(self.random_generator, stream)
                self._stream = (stream, seed)
            return super().should_apply(force_apply)

    def _draw(self, image: np.ndarray, values: Mapping[str, Any] | None, stream: random.Random) -> Draw:
        sampler = self._sampler
        known = {} if values is None else sampler.codes(values)
        draw = sampler.draw([stream.random() for _ in range(sampler.uniforms)], known)
        if len(known) < len(draw.target):
            draw.source.update(sampler.augmenter.applier.read(image, draw.target.keys() - known.keys()))
        return draw

    def _params(self, data: Mapping[str, Any], stream: random.Random) -> dict[str, Any]:
        image = self._first_image(data)
        draw = self._draw(image, data.get("factors"), stream)
        kinds = {self._additional_targets.get(key, key) for key in data}
        # A replay may bring annotations that its recording lacked.
        annotated = self.deterministic or kinds & _ANNOTATIONS
        return _recorded(draw, self.augmenter.applier.placement(image, *draw) if annotated else None)

    def _first_image(self, data: Mapping[str, Any]) -> np.ndarray:
        for key in (*_LEADING, *data):
            kind = self._additional_targets.get(key, key)
            if kind in _LEADING and data.get(key) is not None:
                return data[key][(0,) * _LEADING[kind]] if _LEADING[kind] else data[key]
        raise EdtError("There is no image to change. Pass image=, images= or volume=.")

    def apply(self, img: np.ndarray, actions: list[list[Any]], **params: Any) -> np.ndarray:
        target, source, noise = {}, {}, {}
        for axis, *action in actions:
            source[axis], target[axis], noise[axis] = action
        return self.augmenter.applier.apply(img, target, source, noise)

    def apply_to_factors(self, values: Mapping[str, Any], actions: list[list[Any]], **params: Any) -> dict:
        return self._sampler.updated(values, {axis: target for axis, _, target, _ in actions})

    def apply_to_mask(self, mask: np.ndarray, warp: list[Any] | None, **params: Any) -> np.ndarray:
        return mask if warp is None else _placement(warp).move_mask_array(mask)

    def apply_to_mask3d(self, mask3d: np.ndarray, warp: list[Any] | None, **params: Any) -> np.ndarray:
        return mask3d if warp is None else np.stack([self.apply_to_mask(mask, warp) for mask in mask3d])

    def apply_to_masks3d(self, masks3d: np.ndarray, warp: list[Any] | None, **params: Any) -> np.ndarray:
        return masks3d if warp is None else np.stack([self.apply_to_mask3d(mask, warp) for mask in masks3d])

    def apply_to_bboxes(self, bboxes: np.ndarray, warp: list[Any] | None, **params: Any) -> np.ndarray:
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

    def apply_to_keypoints(self, keypoints: np.ndarray, warp: list[Any] | None, **params: Any) -> np.ndarray:
        if warp is None or not len(keypoints):
            return keypoints
        matrix, moved = np.array(warp[0]), keypoints.copy()
        moved[:, :2] = _mapped(keypoints[:, :2], matrix)
        across, down = matrix[:2, :2] @ [np.cos(keypoints[:, 3]), np.sin(keypoints[:, 3])]
        moved[:, 3] = np.arctan2(down, across) % (2 * np.pi)
        moved[:, 4] *= np.sqrt(abs(np.linalg.det(matrix)))
        return moved


def _recorded(draw: Draw, placement: Placement | None) -> dict[str, Any]:
    """A draw as plain data, so that a replay can be stored as JSON."""
    target, source, noise = draw
    return {
        "actions": [[axis, source[axis], target[axis], noise[axis]] for axis in target],
        "warp": None if placement is None else [placement.first().tolist(), placement.border],
    }


def _placement(warp: list[Any]) -> Placement:
    return Placement(torch.tensor([warp[0]], dtype=torch.float64), warp[1])


def _mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (points @ matrix[:2, :2].T + matrix[:2, 2]).astype(points.dtype)
