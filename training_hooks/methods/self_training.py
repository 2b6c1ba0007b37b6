"""The plain way to use unlabelled images."""

from typing import ClassVar

import torch
from torch import Tensor

from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges


class SelfTraining(Method):
    """Pseudo-labels (Lee, 2013): after `warm_up` of the steps, a prediction above `sure` becomes a label."""

    search: ClassVar[Ranges] = {"sure": (0.5, 0.9), "warm_up": (0.1, 0.6)}
    uses_unlabelled = True

    def __init__(
        self, model: Classifier, examples: Examples, sure: float = 0.7, warm_up: float = 0.25
    ) -> None:
        super().__init__(model, examples)
        self.sure, self.warm_up, self._guesses = sure, warm_up, False

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer, progress: float) -> Tensor:
        self._guesses = progress >= self.warm_up
        return super().update(batch, optimiser, progress)

    def loss(self, batch: Batch) -> Tensor:
        logits, labelled = self.model(batch.images), batch.labels >= 0
        chance, guess = logits.detach().softmax(1).max(1)
        used = labelled | ((chance > self.sure) & self._guesses)
        return (self.risk(logits, batch.labels.where(labelled, guess)) * used).sum() / labelled.sum()
