"""Measuring how far a model is from invariant."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from edt_augment._support.errors import EdtError
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import as_orbit
from edt_augment.invariance.inputs import to_undo
from edt_augment.model.orbit import Orbit
from edt_augment.swapping import Normalisation, Statistic
from edt_augment.swapping.backbone import evaluating


def invariance_error(
    model: nn.Module,
    images: Tensor | Iterable[Any],
    group: Group | Orbit | str = "rot90+hflip",
    *,
    mean: Statistic = None,
    std: Statistic = None,
) -> float:
    """The largest change in any output under any element of `group`, over the largest output.

    It is 0 for an exactly invariant model, and about 1e-6 after float32 rounding. The model is run in eval
    mode and then left as it was.

    Args:
        images: a (B, C, H, W) batch ready for the model, or a loader of such batches, with or without labels.
        group, mean, std: as for `GInvariantHead.swap`.
    """
    device = next(model.parameters(), images if isinstance(images, Tensor) else torch.empty(0)).device
    orbit = as_orbit(group).to(device)
    statistics = Normalisation.of(model, mean, std)
    change = scale = torch.tensor(-1.0, device=device)
    with evaluating(model):
        for item in [images] if isinstance(images, Tensor) else images:
            batch = item[0] if isinstance(item, tuple | list) else item
            normalisation = to_undo(statistics, orbit, batch)
            batch = batch.to(device)
            if not len(batch):
                continue
            expected = model(batch)
            if not isinstance(expected, Tensor):
                raise TypeError(
                    f"The model must return one tensor, got a {type(expected).__name__}. "
                    "Wrap it in a module that returns the output to measure."
                )
            scale = scale.maximum(expected.abs().max())
            for view in orbit.views(normalisation.undo(batch)):
                change = change.maximum((model(normalisation.apply(view)) - expected).abs().max())
    if scale < 0:
        raise EdtError("There are no images to measure the invariance error on.")
    return 0.0 if change == 0 else float(change / scale)
