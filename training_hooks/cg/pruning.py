"""A model's candidate groups, and pruning its CG layers to some of them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from edt_augment.invariance import CGLayer, Group


def cg_layers(model: nn.Module) -> list[CGLayer]:
    return [module for module in model.modules() if isinstance(module, CGLayer)]


def candidates(model: nn.Module) -> dict[str, Group]:
    """Each name's group, as the first layer to name it has it."""
    groups: dict[str, Group] = {}
    for layer in cg_layers(model):
        for name, group in layer.basis.groups.items():
            groups.setdefault(name, group)
    return groups


def _free_columns(layer: CGLayer, kept: Iterable[str]) -> Tensor:
    """1 for the coefficients that the `kept` groups leave free, and 0 for the rest."""
    names = layer.basis.groups.keys() & kept
    return layer.coefficients.new_tensor(
        [names <= block.invariant_to for block in layer.blocks for _ in range(block.dim)]
    )


def free_weights(model: nn.Module, kept: Iterable[str]) -> int:
    """How many coefficients of the CG layers the `kept` groups leave free."""
    return sum(
        int(_free_columns(layer, kept).count_nonzero()) * layer.coefficients[..., 0].numel()
        for layer in cg_layers(model)
    )


@contextmanager
def hold_at_zero(model: nn.Module, kept: Iterable[str]) -> Iterator[Callable[[], None]]:
    """Prune the blocks that a `kept` group changes, and their gradients. Gives what to call after a step."""
    masks = {layer.coefficients: _free_columns(layer, kept) for layer in cg_layers(model)}
    masks = {coefficients: mask for coefficients, mask in masks.items() if not mask.all()}

    @torch.no_grad()
    def prune() -> None:
        for coefficients, mask in masks.items():
            coefficients.mul_(mask)

    prune()
    with ExitStack() as hooks:
        for coefficients, mask in masks.items():
            if coefficients.requires_grad:
                hooks.enter_context(coefficients.register_hook(mask.mul))
        yield prune
