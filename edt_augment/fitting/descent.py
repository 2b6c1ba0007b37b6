"""Gradient descent for the small models, whose steps are so short that an optimiser's upkeep counts."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.optim.adam import adam

from edt_augment._support.schedule import rate_share


def descend(
    parameters: list[Tensor], gradients: Callable[[], Sequence[Tensor]], steps: int, rate: float
) -> None:
    """Follow `gradients` with Adam. The rate falls to zero, which an absolute error needs in order to settle.

    This uses Adam's function, since its class takes seconds to import torch's compiler.
    """
    means, squares = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    counts = [torch.zeros(()) for _ in parameters]
    update = partial(adam, beta1=0.9, beta2=0.99, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False)
    for step in range(steps):
        slopes, now = list(gradients()), rate * rate_share(step, steps, rising=10)
        with torch.no_grad():
            update(parameters, slopes, means, squares, [], counts, lr=now, fused=True)
