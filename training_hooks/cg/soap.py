"""SOAP (Vyas et al., 2024): Adam, run along the principal axes of each parameter's gradients."""

from collections.abc import Iterable

import torch
from torch import Tensor

# An axis longer than this is not turned: its eigenvectors would cost more than they save.
LONGEST_AXIS = 256
STEPS_PER_REFRESH = 20
MOMENTUM, MEMORY, WEIGHT_DECAY = 0.9, 0.98, 0.05


class Soap:
    """An optimiser that is not slowed by correlated or uncentred features. torch has none like it."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._states = [_State(parameter) for parameter in parameters if parameter.requires_grad]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Move the parameters, and clear their gradients."""
        for state in self._states:
            parameter = state.parameter
            if parameter.grad is not None:
                if parameter.ndim > 1:
                    parameter.mul_(1 - lr * WEIGHT_DECAY)
                parameter.sub_(state.direction(parameter.grad.to_dense()), alpha=lr)
                parameter.grad = None


class _State:
    """One parameter's running averages. Adam's two are kept in the turned coordinates."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter, self.steps = parameter, 0
        self.mean = torch.zeros(parameter.squeeze().shape, device=parameter.device)
        self.square = torch.zeros_like(self.mean)
        self.covariances = {
            axis: self.mean.new_zeros(length, length)
            for axis, length in enumerate(self.mean.shape)
            if self.mean.ndim > 1 and length <= LONGEST_AXIS
        }
        self.axes: dict[int, Tensor] = {}

    def direction(self, gradient: Tensor) -> Tensor:
        gradient = gradient.squeeze().float()
        self.steps += 1
        for axis, covariance in self.covariances.items():
            rows = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=MEMORY, alpha=1 - MEMORY)
        if self.steps == 2 or self.steps % STEPS_PER_REFRESH == 0:
            mean = self._turned(self.mean, back=True)
            self.axes = {axis: _eigenvectors(matrix) for axis, matrix in self.covariances.items()}
            self.mean = self._turned(mean)
        turned = self._turned(gradient)
        self.mean.lerp_(turned, 1 - MOMENTUM)
        self.square.lerp_(turned.square(), 1 - MEMORY)
        spread = (self.square / (1 - MEMORY**self.steps)).sqrt_().add_(1e-12)
        step = (self.mean / spread).div_(1 - MOMENTUM**self.steps).clamp_(-1, 1)
        return self._turned(step, back=True).reshape(self.parameter.shape)

    def _turned(self, tensor: Tensor, back: bool = False) -> Tensor:
        if not self.axes:
            return tensor
        # Each pass moves the first axis to the end, so the last one restores their order.
        for axis in range(tensor.ndim):
            if (vectors := self.axes.get(axis)) is None:
                tensor = tensor.movedim(0, -1)
            else:
                tensor = (tensor.flatten(1).T @ (vectors.T if back else vectors)).view(*tensor.shape[1:], -1)
        return tensor


def _eigenvectors(covariance: Tensor) -> Tensor:
    # In float32, the solver can fail on a matrix of low rank.
    return torch.linalg.eigh(covariance.cpu().double()).eigenvectors.to(covariance)
