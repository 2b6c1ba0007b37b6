"""What every family of actions offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from edt_augment.algebra import Factor
from edt_augment.kernels.base import Kernel, run

if TYPE_CHECKING:
    from edt_augment.fitting.context import FitContext
    from edt_augment.fitting.evidence import Evidence

# Moves (B, C, H, W) images from (B,) source codes to (B,) target codes, as a family does.
Act = Callable[[Tensor, Tensor, Tensor], Tensor]
# Picks some values' parameters.
Rows = Tensor | slice
EVERY_VALUE = slice(None)
FEW_VALUES = 100


def unchanged(images: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The action that does nothing."""
    return images


def for_values_in_use(build: Callable[[Rows], Act], values: int) -> Act:
    """The action that `build(rows)` gives from those values' parameters, which it numbers from 0.

    Of many values, a batch uses few, and a step of a fit should not pay for the others.
    """
    if values <= FEW_VALUES:
        return build(EVERY_VALUE)

    def act(images: Tensor, source: Tensor, target: Tensor) -> Tensor:
        rows, renumbered = torch.cat([source, target]).unique(return_inverse=True)
        return build(rows)(images, *renumbered.chunk(2))

    return act


class Family(nn.Module, ABC):
    """A model of one factor's actions.

    `type(family)(factor, channels, **family.settings)` followed by `load_state_dict` rebuilds it, so the
    settings are JSON data and everything learned is a parameter or a buffer.
    """

    name: ClassVar[str]
    # True if a pixel's new value does not depend on its neighbours.
    pointwise: bool = False
    # False if every noise gives the same kernels.
    varies: bool = True

    def __init__(self, factor: Factor, channels: int, **settings: Any) -> None:
        super().__init__()
        self.factor = factor
        self.channels = channels
        self.settings = settings

    @classmethod
    @abstractmethod
    def candidates(cls, evidence: "Evidence", context: "FitContext") -> Iterator["Family"]:
        """Fit the family's forms one by one, the cheapest to apply first. The caller may stop early."""

    def refit(self, evidence: "Evidence", context: "FitContext") -> "Family":
        """This form again on other evidence: all of it once the form is chosen, or a chain's remainder."""
        return self

    @property
    def parts(self) -> tuple["Family", ...]:
        """The single families that this one consists of."""
        return (self,)

    @property
    def form(self) -> str:
        """A few words for the summary, such as "curves and matrix"."""
        return self.name

    @abstractmethod
    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        """The actions from (B,) source codes to (B,) target codes.

        Args:
            noise: (B,) uniform in [0, 1) for a random action. It picks among the outcomes that the data
                shows for the target, and a family that leaves traces then leaves them on an image that
                keeps its value, too. None gives the one typical outcome.
        """

    def acting_with(self, state: Callable[[Rows], dict[str, Tensor]]) -> Act:
        """The actions with `state(rows)` for parameters, for fits that compute those from others."""

        def build(rows: Rows) -> Act:
            replaced = state(rows)
            return lambda *arguments: functional_call(self, replaced, arguments, tie_weights=False)

        return for_values_in_use(build, len(self.factor))

    def forward(self, images: Tensor, source: Tensor, target: Tensor, noise: Tensor | None = None) -> Tensor:
        """Act on (B, C, H, W) floats in [0, 1]."""
        return run(self.kernels(source, target, noise), images)
