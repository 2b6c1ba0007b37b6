"""Rivals that look for what all domains have in common: IRM, CORAL, DANN and Fish."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment.toolkit import full_precision
from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import AcrossDomains, Ranges, group_means
from training_hooks.tasks import LABEL_SMOOTHING


class IRM(AcrossDomains):
    """IRMv1 (Arjovsky et al., 2019): no domain should gain from rescaling the logits.

    The penalty weighs 1 for the first `warm_up` of training, and then `weight`.
    """

    search: ClassVar[Ranges] = {"weight": (0.1, 1e5), "warm_up": (0.01, 0.9)}

    def __init__(
        self, model: Classifier, examples: Examples, weight: float = 10, warm_up: float = 0.5
    ) -> None:
        super().__init__(model, examples)
        self.weight, self.warm_up = weight, warm_up
        self.warm = False

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer, progress: float) -> Tensor:
        if not self.warm and progress >= self.warm_up:
            self.warm = True
            # Adam's moments belong to the old scale of the gradients.
            optimiser.state.clear()
        return super().update(batch, optimiser, progress)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.model(batch.images)
        classes = logits.shape[1]
        targets = (
            functional.one_hot(batch.labels, classes) * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / classes
        )
        slopes = ((logits.softmax(1) - targets) * logits).sum(1)
        # The product of two halves estimates the squared slope without bias.
        products = [slopes[rows[::2]].mean() * slopes[rows[1::2]].mean() for rows in batch.by_domain()]
        penalty = torch.stack(products).mean() * (self.weight if self.warm else 1)
        return group_means(self.risk(logits, batch.labels), batch.domains).mean() + penalty


class CORAL(AcrossDomains):
    """Deep CORAL (Sun and Saenko, 2016), with the means matched as well as the covariances."""

    search: ClassVar[Ranges] = {"weight": (0.1, 10)}

    def __init__(self, model: Classifier, examples: Examples, weight: float = 1) -> None:
        super().__init__(model, examples)
        self.weight = weight

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.features(batch.images)
        loss = group_means(self.risk(self.model.head(features), batch.labels), batch.domains).mean()
        parts = [features[rows] for rows in batch.by_domain()]
        if len(parts) == 1:
            return loss
        # The mean squared difference over all pairs is twice the sample variance.
        means = torch.stack([part.mean(0) for part in parts])
        return loss + self.weight * 2 * (means.var(0).mean() + _variance_of_covariances(parts))


def _variance_of_covariances(parts: list[Tensor]) -> Tensor:
    """The mean over the entries, for (n, width) parts, without making any width × width matrix."""
    scaled = torch.cat([(part - part.mean(0)) / (len(part) - 1) ** 0.5 for part in parts])
    with full_precision(scaled.device):
        # The inner product of two covariances is the sum of their samples' squared inner products.
        squares = (scaled @ scaled.T).square()
    own = torch.block_diag(*(part.new_ones(len(part), len(part)) for part in parts))
    return (squares * (own - 1 / len(parts))).sum() / ((len(parts) - 1) * scaled.shape[1] ** 2)


class DANN(AcrossDomains):
    """Domain-adversarial training (Ganin et al., 2016), by gradient reversal."""

    search: ClassVar[Ranges] = {"weight": (0.01, 100)}

    def __init__(self, model: Classifier, examples: Examples, weight: float = 0.1) -> None:
        super().__init__(model, examples)
        self.weight = weight
        self.adversary = nn.Sequential(
            nn.Linear(model.head.in_features, 256),
            nn.ReLU(),
            nn.Linear(256, 256),
            nn.ReLU(),
            nn.Linear(256, examples.domain_count),
        )

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.features(batch.images)
        # The same values, with the gradient times -weight.
        reversed_features = features.detach() - self.weight * (features - features.detach())
        confusion = functional.cross_entropy(self.adversary(reversed_features).float(), batch.domains)
        return self.risk(self.model.head(features), batch.labels).mean() + confusion


class Fish(AcrossDomains):
    """Fish (Shi et al., 2022): a step on each domain in a random order, then `share` of the way there."""

    search: ClassVar[Ranges] = {"share": (0.05, 0.5)}

    def __init__(self, model: Classifier, examples: Examples, share: float = 0.5) -> None:
        super().__init__(model, examples)
        self.share = share

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer, progress: float) -> Tensor:
        state = [tensor for tensor in self.state_dict().values() if tensor.is_floating_point()]
        before = [tensor.clone() for tensor in state]
        domains, losses = batch.by_domain(), []
        for turn in torch.randperm(len(domains)):
            part = replace(batch, images=batch.images[domains[turn]], labels=batch.labels[domains[turn]])
            losses.append(super().update(part, optimiser, progress))
        for tensor, start in zip(state, before, strict=True):
            tensor.lerp_(start, 1 - self.share)
        return torch.stack(losses).mean()
