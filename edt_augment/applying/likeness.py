"""Giving an image the domains and the look of one other image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import FLOAT32, from_unit, to_array, to_unit, to_unit_tensor
from edt_augment._support.precision import full_precision
from edt_augment.applying.applier import Applier, Codes
from edt_augment.applying.batches import flat_batch
from edt_augment.families.base import Stage
from edt_augment.families.look import LookFamily
from edt_augment.kernels.compiled.base import Step, copied
from edt_augment.kernels.compiled.look import Relooking, measured
from edt_augment.kernels.look import Relook, looks_of

# A change of value, to one whose only donor is the other image.
_SOURCE, _TARGET, _NOISE = np.ones(1, np.int64), np.zeros(1, np.int64), np.zeros(1, FLOAT32)


def made_like(
    applier: Applier, image: Any, other: Any, domains: Sequence[int], target: Codes, source: Codes
) -> Any:
    """`image` with the values that `other` has on the axes `domains`, and with its look."""
    if getattr(other, "ndim", 3) > 3:
        raise EdtError(f"like= takes one image, not a batch of shape {tuple(other.shape)}.")
    if isinstance(other, Tensor):
        other = flat_batch(other.detach().cpu().as_subclass(Tensor))[0]
    donor = to_array(other)
    read = applier.read(donor, [axis for axis in domains if axis not in target])
    known = {axis: code for axis, code in read.items() if code >= 0}
    image = applier.apply(image, {**target, **known}, source)
    parts = [part for axis in domains for part in applier.actions.family(axis).parts]
    if parts and all(part.stage is Stage.POSE for part in parts):
        return image
    channels = applier.channels
    if applier.is_plain(donor):
        look = measured(donor[None])
    else:
        look = looks_of(to_unit_tensor(donor[None, ..., :channels])).numpy()
    keeps = (copied(part.keep) for part in parts if isinstance(part, LookFamily))
    keep = next(keeps, np.zeros((look.size, look.size), FLOAT32))
    aim = look - look @ keep

    def steps(array: np.ndarray) -> list[Step]:
        return [Relooking(aim[None], keep, _SOURCE, _TARGET, _NOISE)]

    def in_torch(images: Tensor) -> Tensor:
        unit = to_unit(images)
        kernel = Relook(unit.new_tensor(aim), unit.new_tensor(keep), unit.new_ones(1, dtype=torch.bool))
        with full_precision(unit.device):
            return from_unit(torch.cat([kernel(unit[:, :channels]), unit[:, channels:]], 1), images.dtype)

    return applier.edited(image, steps, in_torch)
