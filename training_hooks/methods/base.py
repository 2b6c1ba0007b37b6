"""What every method offers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from training_hooks.classifier import Classifier
from training_hooks.examples import Balance, Batch, Examples
from training_hooks.precision import autocast

Ranges = Mapping[str, tuple[float, float]]


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    """The mean of the (B,) values in each group that is present, in the order of the groups' numbers."""
    _, members, counts = groups.unique(return_inverse=True, return_counts=True)
    return values.new_zeros(len(counts)).index_add(0, members, values) / counts


class Method(nn.Module):
    """A way to train a classifier; as it stands, empirical risk minimisation. Calling it gives logits.

    Attributes:
        balance: how its batches are drawn.
        search: for each setting of the constructor, the range that tuning draws from, log-uniformly.
        uses_unlabelled: whether it trains on `examples.unlabelled`.
    """

    balance: ClassVar[Balance] = "class"
    search: ClassVar[Ranges] = {}
    uses_unlabelled: ClassVar[bool] = False

    def __init__(self, model: Classifier, examples: Examples) -> None:
        super().__init__()
        self.model, self.task = model, examples.task

    def risk(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(B,) the task's loss."""
        return self.task.loss(logits, labels)

    @classmethod
    def check(cls, examples: Examples) -> None:
        """Raise if the method cannot train on these. A comparison asks them all before it starts."""

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def augmented(self, batch: Batch) -> Batch:
        """The batch as `update` is to get it."""
        return batch

    def loss(self, batch: Batch) -> Tensor:
        return self.risk(self.model(batch.images), batch.labels).mean()

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer, progress: float) -> Tensor:
        """Take one step, `progress` of the way through training, and return its loss."""
        with autocast(batch.images.device):
            loss = self.loss(batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    def finish(self, examples: Examples) -> None:
        """Runs once after the last step, in eval mode."""


class AcrossDomains(Method):
    """A method whose batches give each domain an equal part.

    Such batches are mostly of the classes that many domains share. Its `risk` makes the classes count
    equally again, as they do for the other methods, or that prior alone would decide the unseen cells.
    """

    balance = "domain"
    class_weights: Tensor

    def __init__(self, model: Classifier, examples: Examples) -> None:
        super().__init__(model, examples)
        cells = examples.one_per_cell
        shares = cells.labels.bincount(1 / cells.domains.bincount()[cells.domains]) / cells.domain_count
        self.register_buffer("class_weights", 1 / (shares * shares.count_nonzero()), persistent=False)

    def risk(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = super().risk(logits.float(), labels)
        return losses if labels.is_floating_point() else losses * self.class_weights[labels]


class Augmented(Method):
    """Empirical risk minimisation on the images that `augment` makes of each batch."""

    def __init__(self, model: Classifier, examples: Examples, augment: Callable[[Batch], Tensor]) -> None:
        super().__init__(model, examples)
        self.augment = augment

    @torch.no_grad()
    def augmented(self, batch: Batch) -> Batch:
        return replace(batch, images=self.augment(batch).contiguous(memory_format=torch.channels_last))
