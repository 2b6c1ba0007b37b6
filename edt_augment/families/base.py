"""What every family of actions offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from edt_augment.algebra import Factor
from edt_augment.kernels.base import Kernel, run
from edt_augment.kernels.compiled.base import Steps

# Moves (B, C, H, W) images from (B,) source codes to (B,) target codes, as a family does.
Act = Callable[[Tensor, Tensor, Tensor], Tensor]


class Stage(IntEnum):
    """The steps by which a photograph comes about. Actions apply in this order."""

    CONTENT = 1
    POSE = 2
    LIGHT = 3
    CAMERA = 4
    DETAIL = 5


class Cue(IntEnum):
    """What a reader must look at to tell a factor's value, the easiest first."""

    COLOURS = 1
    LAYOUT = 2
    OBJECT = 3


class Family(nn.Module, ABC):
    """A model of one factor's actions.

    `type(family)(factor, channels, **family.settings)` followed by `load_state_dict` rebuilds it, so the
    settings are JSON data and everything learned is a parameter or a buffer.

    Attributes:
        name: in files and options. Its fitter is in the module of that name in `fitting/`.
        cost: roughly the seconds that a fit takes. Cheaper families are tried first.
        stage: where it runs among other families.
        cue: which reader it needs.
        pointwise: whether a pixel's new value is independent of its neighbours.
        blends: whether `blended` makes sense for it, so that it can serve a continuous factor.
        most_steps: into how many steps each bin of such a factor is cut at most. A power of two.
        redraws: whether its weights can redraw the training images, which the user must be told.
    """

    name: ClassVar[str]
    cost: ClassVar[float]
    stage: Stage
    cue: Cue = Cue.LAYOUT
    pointwise: bool = False
    blends: ClassVar[bool] = True
    most_steps: ClassVar[int] = 256
    redraws: ClassVar[bool] = False

    def __init__(self, factor: Factor, channels: int, **settings: Any) -> None:
        super().__init__()
        self.factor = factor
        self.channels = channels
        self.settings = settings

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
            noise: (B,) uniform in [0, 1), the seed of each random action: a family may use it as it is, or
                seed a generator with it. A family that leaves traces, such as blur, then also leaves them on
                an image that keeps its value. None gives the one typical outcome.
        """

    def compiled(self) -> Steps | None:
        """`kernels` for a CPU, on a copy of the present parameters. Without it, torch does the work."""
        return None

    def blended(self, factor: Factor, weights: Tensor) -> Self:
        """A family of this form for `factor`, each of whose values is a mix of this one's values.

        Every stored tensor that has a row for each value is mixed; integers come from the heaviest value.
        A family whose parameters have bounds, or depend on each other, puts that right afterwards.

        Args:
            weights: (len(factor), len(self.factor)). Each row sums to 1, and may hold negative shares.
        """
        family, state = type(self)(factor, self.channels, **self.settings), self.state_dict()
        for name, blank in family.state_dict().items():
            own = state[name]
            if blank.shape != own.shape and own.is_floating_point():
                state[name] = torch.tensordot(weights.to(own), own, 1)
            elif blank.shape != own.shape:
                state[name] = own[weights.argmax(1)]
        family.load_state_dict(state)
        return family.to(next(iter(state.values()), weights).device).requires_grad_(False)

    def forward(self, images: Tensor, source: Tensor, target: Tensor, noise: Tensor | None = None) -> Tensor:
        """Act on (B, C, H, W) floats in [0, 1]."""
        return run(self.kernels(source, target, noise), images)
