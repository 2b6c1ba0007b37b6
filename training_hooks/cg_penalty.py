"""The penalty that makes CG layers keep every invariance which the data does not contradict."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from edt_augment import EdtError
from edt_augment.invariance import CGLayer
from edt_augment.toolkit import unknown


class CGPenalty(nn.Module):
    """The regulariser of Mouli and Ribeiro (2021), summed over a model's CG layers.

    Use it as `loss = task_loss + penalty(model)`. For one layer it counts the blocks above the least
    invariant level in use, plus the blocks in use at that level. A fully invariant layer costs nothing.

    Args:
        strength: the factor on the sum.
        temperature: how sharply the smooth form tells a used block from an empty one.
        exact: count exactly. This has no gradient: it is for logging and for choosing among checkpoints.
        step: the smooth stand-in for "z > 0": τz / (1 + τz), or 2·sigmoid(τz) − 1.
    """

    def __init__(
        self,
        strength: float = 10.0,
        temperature: float = 1.0,
        exact: bool = False,
        step: Literal["ratio", "sigmoid"] = "ratio",
    ) -> None:
        super().__init__()
        if not (strength >= 0 and temperature > 0):
            raise EdtError(
                f"CGPenalty needs strength >= 0 and temperature > 0, got {strength} and {temperature}."
            )
        if step not in ("ratio", "sigmoid"):
            raise unknown("step", step, ("ratio", "sigmoid"))
        self.strength, self.temperature, self.exact, self.step = strength, temperature, exact, step

    def forward(self, model: nn.Module) -> Tensor:
        costs = [
            self.cost(layer.block_norms(), [block.level for block in layer.blocks])
            for layer in model.modules()
            if isinstance(layer, CGLayer)
        ]
        if not costs:
            raise EdtError(
                f"{type(model).__name__} has no CGLinear, CGConv2d or CGSequence layer to penalise. "
                "For an ordinary network, use edt_augment.select_invariance."
            )
        return self.strength * torch.stack(costs).sum()

    def cost(self, norms: Tensor, levels: Sequence[int]) -> Tensor:
        """One layer's penalty, before `strength`, from its blocks' norms and their falling levels."""
        top, *lower = norms.split(list(Counter(levels).values()))
        # A zero that has a gradient, so that backward() works for a layer with only one level.
        cost = 0 * self._used(top).sum()
        above = len(top)
        for level in lower:
            cost = torch.lerp(cost, above + self._used(level).sum(), self._used(level.sum()))
            above += len(level)
        return cost

    def _used(self, norms: Tensor) -> Tensor:
        if self.exact:
            return (norms > 0).to(norms.dtype)
        scaled = self.temperature * norms
        return scaled / (1 + scaled) if self.step == "ratio" else torch.tanh(scaled / 2)

    def extra_repr(self) -> str:
        return f"strength={self.strength}, temperature={self.temperature}, exact={self.exact}"
