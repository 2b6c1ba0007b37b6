"""Whether the whole network has an invariance of its CG layers. Any other layer can break it."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from edt_augment import EdtError
from edt_augment.invariance import Group

# Rounding stays below this, even in a GPU's TensorFloat-32.
ROUNDING = 1e-3


def group_leak(model: nn.Module, inputs: Tensor, group: Group) -> float | None:
    """The largest change in an output, over the largest output. None if the group does not fit the inputs."""
    if group.names:
        with suppress(EdtError):
            group = Group.named("+".join(group.names), inputs.shape[1:])
    if group.degree != inputs[0].numel():
        return None
    flat, moves = inputs.flatten(1), torch.tensor(group.generators, device=inputs.device)
    moved = [flat[:, move.long()] if group.is_permutation else flat @ move.T.to(flat) for move in moves]
    return _change(model, inputs, [rows.reshape(inputs.shape) for rows in moved])


def tie_leak(model: nn.Module, inputs: Tensor, length: int, positions: tuple[int, ...]) -> float | None:
    """The same for reordering `positions`, along whichever axis of that length does best."""
    orders = torch.tensor(Group.symmetric(length, positions).generators, device=inputs.device).long()
    axes = [axis for axis in range(1, inputs.ndim) if inputs.shape[axis] == length]
    changes = (
        _change(model, inputs, [inputs.index_select(axis, order) for order in orders]) for axis in axes
    )
    return min(changes, default=None)


@torch.no_grad()
def _change(model: nn.Module, inputs: Tensor, moved: list[Tensor]) -> float:
    expected = model(inputs)
    change = max(float((model(view) - expected).abs().max()) for view in moved)
    return change and change / float(expected.abs().max())
