"""Giving an image the domains and the look of one other image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import (
    FLOAT32,
    blank_like,
    from_array,
    from_unit,
    to_array,
    to_unit,
    to_unit_tensor,
)
from edt_augment._support.precision import full_precision
from edt_augment.applying.applier import Applier, Codes
from edt_augment.applying.arrays import suits_loops
from edt_augment.applying.batches import flat_batch, suits_arrays
from edt_augment.families.base import Stage
from edt_augment.families.look import LookFamily
from edt_augment.kernels.compiled.base import copied
from edt_augment.kernels.compiled.look import Relooking, measured
from edt_augment.kernels.look import Relook, looks_of

_SOURCE, _TARGET, _NOISE = np.ones(1, np.int64), np.zeros(1, np.int64), np.zeros(1, FLOAT32)


def made_like(
    applier: Applier, image: Any, other: Any, domains: Sequence[int], target: Codes, source: Codes
) -> Any:
    """`image` with the values that `other` has on the axes `domains`, and with its look."""
    if getattr(other, "ndim", 3) > 3:
        raise EdtError(f"like= takes one image, not a batch of shape {tuple(other.shape)}.")
    donor = to_array(other.detach().cpu().as_subclass(Tensor) if isinstance(other, Tensor) else other)
    read = applier.read(donor, domains)
    image = applier.apply(
        image, {axis: code for axis, code in read.items() if code >= 0} | {**target}, source
    )
    parts = [part for axis in domains for part in applier.actions.family(axis).parts]
    if parts and all(part.stage is Stage.POSE for part in parts):
        return image
    channels = applier.channels
    if donor.shape[2] == channels and suits_loops(*donor.shape):
        look = measured(donor[None])
    else:
        look = looks_of(to_unit_tensor(donor[None, ..., :channels])).numpy()
    keeps = (copied(part.keep) for part in parts if isinstance(part, LookFamily))
    keep = next(keeps, np.zeros((look.size, look.size), FLOAT32))
    return _relooked(image, look - look @ keep, keep, channels)


def _relooked(image: Any, donor: np.ndarray, keep: np.ndarray, channels: int) -> Any:
    if isinstance(image, np.ndarray) and image.ndim > 3:
        return np.array([_relooked(each, donor, keep, channels) for each in image]).reshape(image.shape)
    if isinstance(image, Tensor) and not (type(image) is Tensor and image.ndim == 3 and suits_arrays(image)):
        images = flat_batch(image.as_subclass(Tensor))
        changed = from_unit(_in_torch(to_unit(images), donor, keep, channels), image.dtype)
        return changed.reshape(image.shape).as_subclass(type(image))
    array = to_array(image)
    if array.shape[2] == channels and suits_loops(*array.shape):
        out = blank_like(array[None], array.dtype)
        Relooking(donor[None], keep, _SOURCE, _TARGET, _NOISE)(array[None], out)
        return from_array(out[0], image)
    planes = torch.from_numpy(array.transpose(2, 0, 1).copy())
    return from_array(_relooked(planes[None], donor, keep, channels)[0].movedim(0, 2).numpy(), image)


def _in_torch(unit: Tensor, donor: np.ndarray, keep: np.ndarray, channels: int) -> Tensor:
    kernel = Relook(unit.new_tensor(donor), unit.new_tensor(keep), unit.new_ones(1, dtype=torch.bool))
    with full_precision(unit.device):
        return torch.cat([kernel(unit[:, :channels]), unit[:, channels:]], 1)
