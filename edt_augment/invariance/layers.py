"""Layers whose weights are held as coefficients in a basis that a group fixes."""

import math
from numbers import Integral

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment._support.errors import EdtError
from edt_augment._support.recording import is_recording
from edt_augment.invariance.basis import Basis, equivariant_basis, invariant_basis
from edt_augment.invariance.group import Group


class BasisLayer(nn.Module):
    """Coefficients of shape (*leading, basis.dim), and a bias that starts at zero."""

    def __init__(self, basis: Basis, leading: tuple[int, ...], fan_in: int, biases: int) -> None:
        super().__init__()
        self.basis = basis
        bound = 1 / math.sqrt(fan_in)
        self.coefficients = nn.Parameter(torch.empty(*leading, basis.dim).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(biases)) if biases else None

    @property
    def weight(self) -> Tensor:
        return self.basis(self.coefficients)


class BasisLinear(BasisLayer):
    """A dense layer with each output's weights in `basis`."""

    def __init__(self, basis: Basis, out_features: int, bias: bool) -> None:
        super().__init__(basis, (out_features,), basis.size, out_features * bias)

    def forward(self, inputs: Tensor) -> Tensor:
        _check_width(inputs, self.basis.size)
        # Projecting a few inputs is cheaper than building many rows of weights.
        if not is_recording() and inputs.shape[:-1].numel() < len(self.coefficients):
            return F.linear(self.basis.project(inputs), self.coefficients, self.bias)
        return F.linear(inputs, self.weight, self.bias)


class BasisConv2d(BasisLayer):
    """A convolution whose `basis` spans one channel's (k, k) kernel, or a whole (C, k, k) one."""

    def __init__(
        self,
        basis: Basis,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        padding: int,
        bias: bool,
    ) -> None:
        _require_whole(kernel_size=kernel_size, stride=stride, padding=padding)
        fan_in = in_channels * kernel_size**2
        if basis.size not in (kernel_size**2, fan_in):
            raise EdtError(
                f"The group acts on {basis.size} coordinates, but a kernel has {kernel_size**2} per "
                f"channel and {fan_in} in all. Build it on the kernel's shape, or pass its name."
            )
        super().__init__(basis, (out_channels, fan_in // basis.size), fan_in, out_channels * bias)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    @property
    def weight(self) -> Tensor:
        return super().weight.reshape(self.out_channels, self.in_channels, self.kernel_size, self.kernel_size)

    def forward(self, images: Tensor) -> Tensor:
        for side in images.shape[-2:]:
            spare = (side + 2 * self.padding - self.kernel_size) % self.stride
            if spare:
                raise EdtError(
                    f"At stride {self.stride}, a side of {side} is sampled off-centre, breaking invariance. "
                    f"Use a side of {side - spare} or {side - spare + self.stride}, or another kernel size."
                )
        return F.conv2d(images, self.weight, self.bias, self.stride, self.padding)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}, stride={self.stride}"


def kernel_shape(names: str, in_channels: int, kernel_size: int) -> tuple[int, ...]:
    """What a named group acts on: the whole kernel if it permutes channels, and otherwise one channel's."""
    _require_whole(kernel_size=kernel_size)
    channels = (in_channels,) if "rgb" in Group.named(names).names else ()
    return (*channels, kernel_size, kernel_size)


def _require_whole(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral):
            raise TypeError(f"{name} must be one whole number, for rows and columns alike, got {size!r}.")


def _check_width(inputs: Tensor, width: int) -> None:
    if inputs.shape[-1] != width:
        raise EdtError(
            f"The group acts on {width:,} features, got shape {tuple(inputs.shape)}. Flatten images first."
        )


class InvariantLinear(BasisLinear):
    """(..., group.degree) to (..., out_features), unchanged by the group. Any network may follow.

    >>> InvariantLinear(Group.symmetric(10), 4)(torch.rand(2, 10)).shape
    torch.Size([2, 4])
    """

    def __init__(self, group: Group, out_features: int, bias: bool = True) -> None:
        super().__init__(invariant_basis(group), out_features, bias)


class EquivariantLinear(BasisLayer):
    """(..., group_in.degree) to (..., group_out.degree): a generator of one moves the output by the other's.

    Elementwise activations keep this property if `group_out` is a permutation group.
    """

    def __init__(self, group_in: Group, group_out: Group, bias: bool = True) -> None:
        basis = equivariant_basis(group_in, group_out)
        # A bias is an equivariant map from a constant.
        bias_basis = equivariant_basis(Group([[0]] * len(group_out.generators)), group_out)
        super().__init__(basis, (), group_in.degree, bias_basis.dim * bias)
        self.bias_basis = bias_basis
        self.in_features, self.out_features = group_in.degree, group_out.degree

    @property
    def weight(self) -> Tensor:
        return super().weight.reshape(self.out_features, self.in_features)

    def forward(self, inputs: Tensor) -> Tensor:
        _check_width(inputs, self.in_features)
        bias = None if self.bias is None else self.bias_basis(self.bias)
        return F.linear(inputs, self.weight, bias)


class InvariantConv2d(BasisConv2d):
    """A convolution whose kernels the group fixes.

    Its feature maps turn and flip with the input and ignore its channel order, so a sum over positions is
    invariant. A size that the stride would sample off-centre is refused.

    Args:
        group: names such as "rot90+rgb", or a `Group` on the flattened (k, k) or (C, k, k) kernel.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        group: Group | str,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        if isinstance(group, str):
            group = Group.named(group, kernel_shape(group, in_channels, kernel_size))
        super().__init__(
            invariant_basis(group), in_channels, out_channels, kernel_size, stride, padding, bias
        )
