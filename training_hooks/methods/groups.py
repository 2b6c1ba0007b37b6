"""Rivals that treat each cell as a group: GroupDRO and compositional risk minimisation."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from edt_augment.toolkit import cell_loss, cell_totals, class_logits, full_precision, require_at_most
from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges, group_means
from training_hooks.precision import autocast

MAX_CRM_CELLS = 1_000_000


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
        risks = group_means(self.risk(self.model(batch.images), batch.labels), groups)
        present = groups.unique()
        self.log_weights[present] += self.eta * risks.detach()
        return (self.log_weights[present].softmax(0) * risks).sum()


class CRM(Method):
    """Compositional risk minimisation (Mahajan et al., 2025): a cell's energy is a sum over its factors.

    It predicts over each class in each domain that the training data holds, with a uniform prior.
    """

    balance = "cell"
    cell_ids: Tensor
    domain_outputs: Tensor
    seen: Tensor
    extrapolated_bias: Tensor

    def __init__(self, model: Classifier, examples: Examples) -> None:
        super().__init__(model, examples)
        # The head has an output for each value of each factor.
        sizes = examples.cells.amax(0) + 1
        starts = sizes.cumsum(0) - sizes
        model.head = nn.Linear(model.head.in_features, int(sizes.sum()), bias=False)
        self.first_class = int(starts[examples.label_axis])
        seen = examples.one_per_cell
        outputs = seen.cells.new_empty(seen.domain_count, len(sizes))
        outputs[seen.domains] = seen.cells + starts
        self.register_buffer("domain_outputs", outputs[:, torch.arange(len(sizes)) != examples.label_axis])
        self.register_buffer("seen", torch.stack([seen.labels, seen.domains]))
        self.register_buffer("cell_ids", examples.cell_ids, persistent=False)
        self.register_buffer("extrapolated_bias", torch.zeros(examples.classes, examples.domain_count))
        self.bias = nn.Parameter(torch.zeros(len(seen)))

    @classmethod
    def check(cls, examples: Examples) -> None:
        cells = examples.classes * examples.domain_count
        require_at_most(MAX_CRM_CELLS, cells, "CRM's grid", "cells", "Leave this method out.")

    def _scores(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, classes) and (B, domains). A cell's score is its class's plus its domain's."""
        scores = self.model(images)
        by_class = scores.narrow(1, self.first_class, len(self.extrapolated_bias))
        return by_class, scores[:, self.domain_outputs].sum(-1)

    def _learned_table(self) -> Tensor:
        # The seen cells are drawn equally often, so their log prior is a constant.
        return torch.full_like(self.extrapolated_bias, -torch.inf).index_put(tuple(self.seen), -self.bias)

    def loss(self, batch: Batch) -> Tensor:
        scores = self._scores(batch.images)
        with full_precision(batch.images.device):
            return cell_loss(*scores, self._learned_table(), batch.labels, batch.domains).mean()

    @torch.no_grad()
    def finish(self, examples: Examples) -> None:
        """Extrapolate the bias to every cell, weighting the images as the batches did."""
        table, weights = self._learned_table(), 1 / self.cell_ids.bincount()[self.cell_ids]
        bias = torch.full_like(table, -torch.inf)
        for batch in examples.batches(bias.device):
            with autocast(bias.device):
                scores = self._scores(batch.images)
            bias = bias.logaddexp(cell_totals(*scores, table, weights[batch.rows]))
        # A class with no image stays ruled out.
        self.extrapolated_bias = bias.masked_fill(table.isinf().all(1, keepdim=True), torch.inf)

    def forward(self, images: Tensor) -> Tensor:
        scores = self._scores(images)
        with full_precision(images.device):
            return class_logits(*scores, -self.extrapolated_bias)
