"""Smooth, rising tone curves with exact inverses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.kernels.colour import BLACK, LEVELS

WAVES = 10


class RisingCurves(nn.Module):
    """A curve per value and channel, given by the logarithm of its slope: a gain, a gamma and some waves.

    The channels share a curve and each adds its own part, so little data still gives a plausible camera.
    """

    basis: Tensor

    def __init__(self, values: int, channels: int) -> None:
        super().__init__()
        levels = (torch.arange(LEVELS - 1) + 0.5) / (LEVELS - 1)
        orders = torch.arange(1, WAVES + 1)[:, None]
        waves = torch.cos(torch.pi * orders * levels**0.7) / orders
        self.register_buffer(
            "basis", torch.cat([torch.ones(1, LEVELS - 1), 0.7 * (levels[None] + BLACK).log() + 0.7, waves])
        )
        # The last entry is the black level.
        self.shared = nn.Parameter(torch.zeros(values, 1, WAVES + 3))
        self.own = nn.Parameter(torch.zeros(values, channels, WAVES + 3))

    def penalty(self) -> Tensor:
        """How far the curves are from a gain and a gamma."""
        return self.shared[..., 2:].square().sum() + self.own[..., 1:].square().sum()

    def forward(self) -> tuple[Tensor, Tensor]:
        """(V, C, LEVELS) tables into a frame that all together span, and their inverses."""
        weights = self.shared + 0.5 * self.own
        slopes = (weights[..., :-1] @ self.basis).clamp(-20, 20).exp() / (LEVELS - 1)
        curves = F.pad(slopes.cumsum(-1), (1, 0)) + 0.1 * weights[..., -1:]
        low, high = curves[..., 0].min(), curves[..., -1].max()
        curves = (curves - low) / (high - low)
        return curves, inverted(curves)


def inverted(curves: Tensor) -> Tensor:
    levels = torch.linspace(0, 1, LEVELS).expand_as(curves).contiguous()
    above = torch.searchsorted(curves.detach(), levels).clamp(1, LEVELS - 1)
    low, high = curves.gather(-1, above - 1), curves.gather(-1, above)
    return ((above - 1 + (levels - low) / (high - low).clamp_min(1e-7)) / (LEVELS - 1)).clamp(0, 1)
