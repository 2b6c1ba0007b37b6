"""Rivals that treat each cell as a group: GroupDRO and compositional risk minimisation."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment.limits import require_at_most
from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges, group_means, risk

MAX_CRM_CELLS = 100_000


class GroupDRO(Method):
    """Group DRO (Sagawa et al., 2020) over the seen cells: a cell's weight grows with its loss."""

    balance = "cell"
    search: ClassVar[Ranges] = {"eta": (1e-3, 0.1)}
    cell_ids: Tensor
    log_weights: Tensor

    def __init__(self, model: Classifier, examples: Examples, eta: float = 0.01) -> None:
        super().__init__(model, examples)
        self.eta = eta
        self.register_buffer("cell_ids", examples.cell_ids, persistent=False)
        self.register_buffer("log_weights", torch.zeros(int(examples.cell_ids.max()) + 1))

    def loss(self, batch: Batch) -> Tensor:
        groups = self.cell_ids[batch.rows]
        risks, present = group_means(risk(self.model(batch.images), batch.labels), groups), groups.unique()
        self.log_weights[present] += self.eta * risks.detach()
        return (self.log_weights[present].softmax(0) * risks).sum()


class CRM(Method):
    """Compositional risk minimisation (Mahajan et al., 2025): a cell's energy is a sum over its factors.

    It predicts over each class in each domain that the training data holds, with a uniform prior.
    """

    balance = "cell"
    cell_ids: Tensor
    seen: Tensor
    grid: Tensor
    extrapolated_bias: Tensor

    def __init__(self, model: Classifier, examples: Examples) -> None:
        super().__init__(model, examples)
        sizes = examples.cells.amax(0) + 1
        model.head = nn.Linear(model.head.in_features, int(sizes.sum()), bias=False)
        seen = examples.cells[np.unique(examples.cell_ids.numpy(), return_index=True)[1]]
        domains = examples.cells[np.unique(examples.domains.numpy(), return_index=True)[1]]
        require_at_most(
            MAX_CRM_CELLS, examples.classes * len(domains), "CRM's grid", "cells", "Leave crm out."
        )
        grid = domains.repeat(examples.classes, 1, 1)
        grid[..., examples.label_axis] = torch.arange(examples.classes)[:, None]
        # A cell is held as the outputs of the head that add up to its score.
        offsets = sizes.cumsum(0) - sizes
        self.register_buffer("seen", seen + offsets)
        self.register_buffer("grid", grid + offsets)
        self.register_buffer("cell_ids", examples.cell_ids, persistent=False)
        self.register_buffer("extrapolated_bias", torch.zeros(grid.shape[:2]))
        self.bias = nn.Parameter(torch.zeros(len(seen)))

    def _seen_logits(self, scores: Tensor) -> Tensor:
        # The seen cells are drawn equally often, so their log prior is a constant.
        return scores[:, self.seen].sum(-1) - self.bias

    def loss(self, batch: Batch) -> Tensor:
        return functional.cross_entropy(
            self._seen_logits(self.model(batch.images)), self.cell_ids[batch.rows]
        )

    @torch.no_grad()
    def finish(self, examples: Examples) -> None:
        """Extrapolate the bias to every cell, weighting the images as the batches did."""
        scores = examples.map(self.model, self.bias.device).to(self.bias.device)
        log_counts = self.cell_ids.bincount().log()[self.cell_ids]
        self.extrapolated_bias.fill_(-torch.inf)
        for part, log_count in zip(scores.split(256), log_counts.split(256), strict=True):
            normaliser = self._seen_logits(part).logsumexp(1) + log_count
            terms = part[:, self.grid].sum(-1) - normaliser[:, None, None]
            self.extrapolated_bias = self.extrapolated_bias.logaddexp(terms.logsumexp(0))

    def forward(self, images: Tensor) -> Tensor:
        return (self.model(images)[:, self.grid].sum(-1) - self.extrapolated_bias).logsumexp(2)
