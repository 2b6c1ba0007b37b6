"""Rivals that look for what all domains have in common: IRM, CORAL, DANN and Fish."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import LABEL_SMOOTHING, Method, Ranges, group_means, risk


class IRM(Method):
    """IRMv1 (Arjovsky et al., 2019): no domain should gain from rescaling the logits.

    The penalty weighs 1 for the first `warm_up` of training, and then `weight`.
    """

    balance = "domain"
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
        return group_means(risk(logits, batch.labels), batch.domains).mean() + penalty


class CORAL(Method):
    """Deep CORAL (Sun and Saenko, 2016), with the means matched as well as the covariances."""

    balance = "domain"
    search: ClassVar[Ranges] = {"weight": (0.1, 10)}

    def __init__(self, model: Classifier, examples: Examples, weight: float = 1) -> None:
        super().__init__(model, examples)
        self.weight = weight

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.features(batch.images)
        loss = group_means(risk(self.model.head(features).float(), batch.labels), batch.domains).mean()
        parts = [features[rows] for rows in batch.by_domain()]
        if len(parts) == 1:
            return loss
        means = torch.stack([part.mean(0) for part in parts])
        covariances = torch.stack([part.T.cov().float() for part in parts])
        # The mean squared difference over all pairs is twice the sample variance.
        return loss + self.weight * 2 * (means.var(0).mean() + covariances.var(0).mean())


class DANN(Method):
    """Domain-adversarial training (Ganin et al., 2016), by gradient reversal."""

    balance = "domain"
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
        return risk(self.model.head(features).float(), batch.labels).mean() + confusion


class Fish(Method):
    """Fish (Shi et al., 2022): a step on each domain in a random order, then `share` of the way there."""

    balance = "domain"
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
