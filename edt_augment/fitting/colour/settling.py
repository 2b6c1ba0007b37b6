"""Minimising a loss that is the same at every call."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

# A fit has settled once this many steps gain less than this share of the loss, or this much in all.
PATIENCE, LEAST_SHARE, LEAST_GAIN = 8, 0.005, 0.001 / 255


def settle(parameters: Sequence[Tensor], loss: Callable[[], Tensor], steps: int) -> None:
    """At most `steps` of L-BFGS. SciPy's costs less per step than torch's, and can stop when it stalls."""
    history: list[float] = []

    def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        vector_to_parameters(torch.from_numpy(point).float(), parameters)
        value = loss()
        gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
        return value.item(), torch.cat([each.flatten() for each in gradients]).double().numpy()

    def stop_if_settled(intermediate_result: OptimizeResult) -> None:
        history.append(now := intermediate_result.fun)
        if len(history) > PATIENCE and history[-1 - PATIENCE] - now < LEAST_SHARE * now + LEAST_GAIN:
            raise StopIteration

    start = parameters_to_vector(parameters).detach().double().numpy()
    options = {"maxiter": steps, "maxfun": 2 * steps, "maxcor": 40, "gtol": 0, "ftol": 0}
    result = minimize(
        value_and_gradient, start, method="L-BFGS-B", jac=True, callback=stop_if_settled, options=options
    )
    vector_to_parameters(torch.from_numpy(result.x).float(), parameters)
