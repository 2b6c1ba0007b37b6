"""Sequence layers: finding the positions that a trained model treats alike, and tying them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor, nn

from edt_augment.invariance import CGLayer, CGLinear, CGSequence
from edt_augment.toolkit import SequenceLattice

Ties = tuple[tuple[int, ...], ...]
SAMPLES = 1024


def sequence_layers(model: nn.Module) -> dict[int, dict[CGLayer, SequenceLattice]]:
    """By length. Layers of one length are taken to read the same positions, and are tied together."""
    by_length: dict[int, dict[CGLayer, SequenceLattice]] = {}
    for layer in model.modules():
        if isinstance(layer, CGSequence | CGLinear) and isinstance(layer.basis, SequenceLattice):
            by_length.setdefault(layer.basis.size, {})[layer] = layer.basis
    return by_length


def ties_of(model: nn.Module, length: int) -> Ties:
    """The sets of positions that every layer of that length ties."""
    first, *others = (lattice.ties() for lattice in sequence_layers(model)[length].values())
    for other in others:
        first = tuple(both for a in first for b in other if (both := tuple(sorted({*a} & {*b}))))
    return first


def tie(model: nn.Module, length: int, ties: Ties) -> None:
    for lattice in sequence_layers(model)[length].values():
        lattice.tie(positions for positions in ties if len(positions) > 1)


@torch.no_grad()
def untied(model: nn.Module, like: nn.Module) -> nn.Module:
    """A copy of `model` with the same weights, but only the ties of `like`."""
    model = deepcopy(model)
    for length, layers in sequence_layers(model).items():
        for layer, lattice in zip(layers, sequence_layers(like)[length].values(), strict=True):
            layer.coefficients.copy_(lattice.solve(layer.weight))
            layer.basis = deepcopy(lattice)
    return model


def closest_ties(model: nn.Module, length: int, count: int, batches: Iterable[tuple[Tensor, Tensor]]) -> Ties:
    """Join the model's tied sets into `count`, by how alike their effects on its outputs are."""
    present = ties_of(model, length)
    effects = _effects(model, length, batches)[[positions[0] for positions in present]]
    numbers = cut_tree(linkage(effects, "ward"), count)[:, 0]
    return tuple(
        tuple(
            sorted(position for member in np.flatnonzero(numbers == number) for position in present[member])
        )
        for number in range(count)
    )


def _effects(model: nn.Module, length: int, batches: Iterable[tuple[Tensor, Tensor]]) -> np.ndarray:
    """(length, N): how each sample's outputs answer the same small change at each position.

    The weights would not tell: much of them is left from their random start, and cancels in later layers.
    """
    nudges: list[Tensor] = []

    def nudge(sequences: Tensor) -> Tensor:
        nudges.append(torch.zeros_like(sequences[..., :1], requires_grad=True))
        return nudges[-1] * _differences(sequences, 1)

    effects: list[Tensor] = []
    with _adding(sequence_layers(model)[length], nudge):
        for inputs, _ in batches:
            nudges.clear()
            outputs = model.eval()(inputs)
            slopes = torch.autograd.grad(outputs, nudges, torch.randn_like(outputs), materialize_grads=True)
            effects += [slope.reshape(-1, length) for slope in slopes]
            if sum(map(len, effects)) >= SAMPLES:
                break
    return torch.cat(effects).T.cpu().double().numpy()


def mirrored_mean(model: nn.Module, inputs: Tensor) -> Tensor:
    """The mean of two outputs, with random changes added to the sequence layers' inputs and taken from them.

    The changes cancel only where the model is linear in those inputs, so training on this makes it so.
    """

    def mirrored(sequences: Tensor) -> Tensor:
        half = sequences.chunk(2)[0]
        changes = _differences(half, half.shape[-2]) * torch.rand_like(half[..., :1, :1])
        return torch.cat([changes, -changes])[: len(sequences)]

    with _adding([layer for layers in sequence_layers(model).values() for layer in layers], mirrored):
        return model(torch.cat([inputs, inputs])).unflatten(0, (2, -1)).mean(0)


def _differences(sequences: Tensor, count: int) -> Tensor:
    """(..., count, features) differences of random elements, which lie where the features really vary."""
    elements = sequences.detach().flatten(0, -2)
    start, end = elements[torch.randint(len(elements), (2, *sequences.shape[:-2], count))]
    return end - start


@contextmanager
def _adding(layers: Iterable[CGLayer], change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Add to each layer's inputs a `change` of them, seen as (..., length, features)."""

    def changed(layer: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        (inputs,) = arguments
        sequences = inputs if isinstance(layer, CGSequence) else inputs[..., None]
        return (sequences + change(sequences)).reshape(inputs.shape)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(changed))
        yield
