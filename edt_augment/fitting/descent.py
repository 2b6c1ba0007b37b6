"""Gradient descent for the small models."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def descend(parameters: Iterable[Tensor], loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    """Minimise `loss` with Adam. The rate falls to zero, which an absolute error needs in order to settle."""
    optimiser = torch.optim.Adam(parameters, betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        warm_up = min(1.0, (step + 1) / 10)
        optimiser.param_groups[0]["lr"] = rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    optimiser.zero_grad()
