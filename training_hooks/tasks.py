"""What a model predicts: a class, numbers or tags. Each has its loss, and a score for every image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edt_augment import EdtError
from edt_augment.algebra import Factor
from training_hooks.scores import among

LABEL_SMOOTHING = 0.1


@dataclass(frozen=True)
class Task:
    """As it stands, classification.

    Attributes:
        metric, title: the score's name in keys, and in sentences.
        sign: the metric is the score times this, since a higher score is always the better.
    """

    predicts: ClassVar[str] = "classes"
    metric: ClassVar[str] = "accuracy"
    title: ClassVar[str] = "Accuracy"
    sign: ClassVar[int] = 1

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """(B,) what the methods of a comparison share."""
        return functional.cross_entropy(outputs, targets, reduction="none", label_smoothing=LABEL_SMOOTHING)

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """(B,)"""
        return (outputs.flatten() > 0 if outputs.numel() == len(outputs) else outputs.argmax(1)) == targets


@dataclass(frozen=True)
class Regression(Task):
    """The model gives `(number - centre) / spread`. With a `period`, errors go the short way round."""

    predicts, metric, title, sign = "numbers", "mae", "Mean absolute error", -1
    centre: float = 0.0
    spread: float = 1.0
    period: float | None = None

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wanted = ((targets - self.centre) / self.spread).float()
        return functional.smooth_l1_loss(outputs.float(), wanted, reduction="none", beta=0.1).mean(1)

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        gaps = _shaped_like(targets, outputs).float() * self.spread - (targets - self.centre).float()
        if self.period:
            gaps = gaps - (gaps / self.period).round() * self.period
        return -gaps.abs().mean(1)


@dataclass(frozen=True)
class Tagging(Task):
    """The model gives a logit for each tag. An image with no tag scores 1 if none is predicted."""

    predicts, metric, title = "tags", "f1", "F1 of each image's tags"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(outputs.float(), targets, reduction="none")
        return losses.mean(1)

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        predicted, wanted = _shaped_like(targets, outputs) > 0, targets > 0.5
        total = predicted.sum(1) + wanted.sum(1)
        return torch.where(total > 0, 2 * (predicted & wanted).sum(1) / total, 1.0)


def _shaped_like(targets: Tensor, outputs: Tensor) -> Tensor:
    if outputs.numel() != targets.numel():
        raise EdtError(
            f"The model's outputs have shape {tuple(outputs.shape)}, for {targets.shape[1]} target(s) in "
            f"each of {len(targets)} images. Give one output for each; or, if the label holds classes, "
            "fit it as 'NAME:categorical'."
        )
    return outputs.reshape(targets.shape)


def task_of(labels: Sequence[Factor]) -> Task:
    """Several labels of two values each are tags."""
    if labels and all(label.scale for label in labels):
        periods = {label.scale.period for label in labels if label.scale}
        return Regression(period=periods.pop() if len(periods) == 1 else None)
    if [label.kind for label in labels] == ["tags"] or (len(labels) > 1 and set(map(len, labels)) == {2}):
        return Tagging()
    return Task()


def tag_to_score(places: np.ndarray, cells: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each image, which of its tags' `cells` it is scored in: an unseen one, if it has any.

    `places` gives the image of each cell, in rising order.
    """
    order = np.lexsort((among(cells, seen), places))
    return order[np.unique(places, return_index=True)[1]]
