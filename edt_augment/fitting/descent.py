"""Gradient descent for the small models."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from edt_augment._support.schedule import rate_share


def descend(parameters: Iterable[Tensor], loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    """Minimise `loss` with Adam. The rate falls to zero, which an absolute error needs in order to settle."""
    optimiser = torch.optim.Adam(parameters, betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * rate_share(step, steps, rising=10)
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    optimiser.zero_grad()
