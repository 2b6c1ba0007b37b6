"""The forms in which a model predicts one factor. Each can be acted on, and has a distance."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edt_augment import EdtError
from edt_augment.algebra import Factor
from edt_augment.toolkit import value_column


class Prediction(ABC):
    """A model's output for one factor. Codes are (B,), and so are the distances."""

    @abstractmethod
    def error(self, codes: Tensor) -> Tensor:
        """The distance from the true values."""

    @abstractmethod
    def inconsistency(self, source: Tensor, target: Tensor) -> Tensor:
        """The distance of the batch's first half from its second, moved as `source` is to `target`."""


class Classes(Prediction):
    """(B, values) logits, under cross-entropy and the Jensen-Shannon divergence."""

    def __init__(self, factor: Factor, logits: Tensor) -> None:
        self.factor, self.logits = factor, logits

    def error(self, codes: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits, codes, reduction="none")

    def inconsistency(self, source: Tensor, target: Tensor) -> Tensor:
        after, before = self.logits.softmax(1).chunk(2)
        size = len(self.factor)
        places = torch.arange(size, device=source.device) + (target - source)[:, None]
        places = places.clamp(0, size - 1) if self.factor.kind == "ordered" else places % size
        expected = torch.zeros_like(before).scatter_add(1, places, before)
        return _entropy((after + expected) / 2) - (_entropy(after) + _entropy(expected)) / 2


def _entropy(shares: Tensor) -> Tensor:
    return -(shares * shares.clamp(min=1e-12).log()).sum(1)


class Position(Prediction):
    """(B,) numbers, under squared error. A cyclic factor has period 1."""

    def __init__(self, factor: Factor, numbers: Tensor, positions: Tensor) -> None:
        self.periodic, self.numbers, self.positions = factor.kind == "cyclic", numbers, positions

    def error(self, codes: Tensor) -> Tensor:
        return self._squared(self.numbers - self.positions[codes])

    def inconsistency(self, source: Tensor, target: Tensor) -> Tensor:
        after, before = self.numbers.chunk(2)
        return self._squared(after - before - (self.positions[target] - self.positions[source]))

    def _squared(self, gaps: Tensor) -> Tensor:
        return (gaps - gaps.round() if self.periodic else gaps).square()


class Phase(Prediction):
    """(B, 2) cosines and sines of a cyclic factor, under squared error."""

    def __init__(self, points: Tensor, positions: Tensor) -> None:
        self.points = torch.complex(*points.unbind(1))
        self.phases = torch.exp(2j * math.pi * positions)

    def error(self, codes: Tensor) -> Tensor:
        return (self.points - self.phases[codes]).abs().square()

    def inconsistency(self, source: Tensor, target: Tensor) -> Tensor:
        after, before = self.points.chunk(2)
        return (after - before * self.phases[target] / self.phases[source]).abs().square()


class Target(Prediction):
    """(B, 1) numbers or (B, tags) logits, for a label that a code does not give whole."""

    def __init__(self, factor: Factor, output: Tensor) -> None:
        self.factor, self.output = factor, output if factor.scale else output.sigmoid()

    def error(self, codes: Tensor) -> Tensor:
        raise EdtError(
            f"A cell does not give an image's {self.factor.name!r}, only what it is matched on. Compute that "
            "loss from your own targets, and leave out cells; or use FillingHook."
        )

    def inconsistency(self, source: Tensor, target: Tensor) -> Tensor:
        after, before = self.output.chunk(2)
        gaps, scale = after - before, self.factor.scale
        if scale:
            like = gaps.new_full((len(gaps), 1), scale.centres[0])
            start, end = (value_column(self.factor, codes, like, like.shape) for codes in (source, target))
            gaps = gaps - (end - start)
            gaps = gaps - (gaps / scale.period).round() * scale.period if scale.period else gaps
        return gaps.square().sum(1)


def as_prediction(factor: Factor, output: Tensor, positions: Sequence[float] | None = None) -> Prediction:
    """Tell the form from the output's shape. `positions` are the values' regression targets."""
    output, size = output.float().reshape(len(output), -1), len(factor)
    width = output.shape[1]
    if factor.kind == "tags" or factor.scale:
        return Target(factor, output)
    if width == size:
        return Classes(factor, output)
    if (width, size, factor.kind) == (1, 2, "categorical"):
        return Classes(factor, functional.pad(output, (1, 0)))
    if positions is None:
        places = torch.arange(size, device=output.device) / max(size - (factor.kind != "cyclic"), 1)
    else:
        places = output.new_tensor(positions)
    if width == 1 and factor.kind != "categorical":
        return Position(factor, output[:, 0], places)
    if width == 2 and factor.kind == "cyclic":
        return Phase(output, places)
    raise EdtError(
        f"The model gives {width} numbers for the {factor.kind} factor {factor.name!r}. Give {size} logits; "
        "or one number, if it is ordered or cyclic; or a cosine and a sine, if it is cyclic."
    )
