"""Keeping a step of a fit cheap when a factor has hundreds of values, of which a batch uses few."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import functional_call

from edt_augment.families.base import Act, Family

# Picks some values' parameters.
Rows = Tensor | slice
EVERY_VALUE = slice(None)
FEW_VALUES = 100


def for_values_in_use(build: Callable[[Rows], Act], values: int) -> Act:
    """The action that `build(rows)` gives from those values' parameters, which it numbers from 0."""
    if values <= FEW_VALUES:
        return build(EVERY_VALUE)

    def act(images: Tensor, source: Tensor, target: Tensor) -> Tensor:
        rows, renumbered = torch.cat([source, target]).unique(return_inverse=True)
        return build(rows)(images, *renumbered.chunk(2))

    return act


def acting_with(family: Family, state: Callable[[Rows], dict[str, Tensor]]) -> Act:
    """The family's actions with `state(rows)` for parameters, for fits that compute those from others."""

    def build(rows: Rows) -> Act:
        replaced = state(rows)
        return lambda *arguments: functional_call(family, replaced, arguments, tie_weights=False)

    return for_values_in_use(build, len(family.factor))
