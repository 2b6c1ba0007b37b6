"""Any family on a continuous factor: its parameters at the bins' centres, joined by a spline."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from edt_augment.algebra import Factor, Scale
from edt_augment.algebra.scale import TICK_BITS
from edt_augment.families.base import Family
from edt_augment.families.chain import Chain
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.compiled.base import Steps, nearest_rows

# Each bin is tabulated in as many steps as fit in about this much memory, but in no fewer than these.
TABLE_BYTES, FEWEST_STEPS = 6 << 20, 8


def smoothed(family: Family) -> Family:
    """A family or chain that takes all of its factor's codes, which on a scale are more than its values."""
    if family.factor.scale is None or isinstance(family.parts[0], Smooth):
        return family
    return Chain.of(map(Smooth, family.parts))


class Smooth(Family):
    """Only `knots`, the family that was fitted on the bins, is stored. It is tabulated at many numbers as a
    family of the same kind, whose kernels then run as they do for any factor.
    """

    table: Family

    def __init__(self, knots: Family) -> None:
        super().__init__(knots.factor, knots.channels, **knots.settings)
        self.knots = knots
        self.name = knots.name  # type: ignore[misc]
        self.stage, self.cue, self.pointwise = knots.stage, knots.cue, knots.pointwise
        self._bins = len(knots.factor)
        size = sum(tensor.nbytes for tensor in knots.state_dict().values())
        self._bits = min(max(TABLE_BYTES // max(size, 1), FEWEST_STEPS), knots.most_steps).bit_length() - 1
        self.register_load_state_dict_post_hook(_tabulate)
        _tabulate(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.table._apply(fn)
        return super()._apply(fn, recurse)

    @property
    def form(self) -> str:
        return self.knots.form

    def rows(self, codes: Tensor) -> Tensor:
        """The table's codes: those of the bins, then the nearest of its steps."""
        step, ticks = 1 << (TICK_BITS - self._bits), codes - self._bins
        return torch.where(ticks < 0, codes, self._bins + (ticks + step // 2) // step)

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        return self.table.kernels(self.rows(source), self.rows(target), noise)

    def compiled(self) -> Steps | None:
        steps, bins, shift = self.table.compiled(), self._bins, TICK_BITS - self._bits

        def on_codes(source: np.ndarray, target: np.ndarray, noise: np.ndarray | None) -> Any:
            old, new = np.empty(len(source), np.int64), np.empty(len(source), np.int64)
            nearest_rows(old, new, source, target, bins, shift)
            return steps(old, new, noise)  # type: ignore[misc]

        return steps and on_codes


@torch.no_grad()
def _tabulate(smooth: Smooth, *_: Any) -> None:
    factor, steps = smooth.factor, 1 << smooth._bits
    scale = factor.scale
    assert scale is not None
    parts = np.arange(len(scale.posts))
    numbers = np.interp(np.arange(parts[-1] * steps + 1) / steps, parts, scale.posts)
    weights = torch.from_numpy(spline_weights(scale, np.append(scale.centres, numbers))).float()
    table = smooth.knots.blended(Factor(factor.name, tuple(range(len(weights))), "ordered"), weights)
    # Not as a submodule, which would be stored.
    vars(smooth)["table"] = table.requires_grad_(False).eval()


def spline_weights(scale: Scale, numbers: np.ndarray) -> np.ndarray:
    """(N, bins) each centre's share in each number, by a Catmull-Rom spline.

    A circle closes. A line goes straight on past its end centres, as far as to one more centre.
    """
    knots, shares = np.array(scale.centres), np.eye(len(scale))
    if scale.period is None:
        gaps = np.diff(knots)[:, None]
        secants = np.diff(shares, axis=0) / gaps
        inner = (shares[2:] - shares[:-2]) / (gaps[1:] + gaps[:-1])
        # The slopes at the ends are those of parabolas, if there are three centres.
        first, last = 2 * secants[[0, -1]] - (inner if len(inner) else secants)[[0, -1]]
        slopes = np.stack([first, first, *inner, last, last])
        knots = np.r_[2 * knots[0] - knots[1], knots, 2 * knots[-1] - knots[-2]]
        shares = np.stack([shares[0] - first * gaps[0], *shares, shares[-1] + last * gaps[-1]])
    else:
        numbers = knots[0] + (numbers - knots[0]) % scale.period
        knots = np.r_[knots[-1] - scale.period, knots, knots[:2] + scale.period]
        shares = np.stack([shares[-1], *shares, *shares[:2]])
        slopes = (shares[2:] - shares[:-2]) / (knots[2:] - knots[:-2])[:, None]
        knots, shares = knots[1:-1], shares[1:-1]
    left = np.clip(knots.searchsorted(numbers) - 1, 0, len(knots) - 2)
    gap = np.diff(knots)[left, None]
    t = np.clip((numbers - knots[left])[:, None] / gap, 0, 1)
    rise = shares[left + 1] - shares[left]
    bend = (1 - t) * (slopes[left] * gap - rise) + t * (rise - slopes[left + 1] * gap)
    return shares[left] + t * rise + t * (1 - t) * bend
