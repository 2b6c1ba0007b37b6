"""Rivals that treat each cell as a group: GroupDRO and compositional risk minimisation."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment.toolkit import require_at_most
from training_hooks.classifier import Classifier
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges, group_means, risk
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
        risks, present = group_means(risk(self.model(batch.images), batch.labels), groups), groups.unique()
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

    def loss(self, batch: Batch) -> Tensor:
        by_class, by_domain = self._scores(batch.images)
        # The seen cells are drawn equally often, so their log prior is a constant.
        logits = by_class.index_select(1, self.seen[0]) + by_domain.index_select(1, self.seen[1]) - self.bias
        return functional.cross_entropy(logits, self.cell_ids[batch.rows])

    @torch.no_grad()
    def finish(self, examples: Examples) -> None:
        """Extrapolate the bias to every cell, weighting the images as the batches did."""
        learned = torch.full_like(self.extrapolated_bias, torch.inf).index_put_(tuple(self.seen), self.bias)
        log_counts = self.cell_ids.bincount().log()[self.cell_ids]
        bias = torch.full_like(learned, -torch.inf)
        for batch in examples.batches(bias.device):
            with autocast(bias.device):
                by_class, by_domain = self._scores(batch.images)
            seen_scores = by_class + _log_product(by_domain, -learned.T)
            normaliser = seen_scores.logsumexp(1) + log_counts[batch.rows]
            bias = bias.logaddexp(_log_product(by_class.T - normaliser, by_domain))
        # A class with no image stays ruled out.
        self.extrapolated_bias = bias.masked_fill(learned.isinf().all(1, keepdim=True), torch.inf)

    def forward(self, images: Tensor) -> Tensor:
        by_class, by_domain = self._scores(images)
        return by_class + _log_product(by_domain, -self.extrapolated_bias.T)


def _log_product(left: Tensor, right: Tensor) -> Tensor:
    """log(exp(left) @ exp(right)): a sum over the grid that needs no tensor of images by cells."""
    rows, columns = left.amax(1, keepdim=True), right.amax(0).nan_to_num(neginf=0)
    # Doubles reach down to exp(-700), and not every device has them.
    product = (left - rows).cpu().double().exp() @ (right - columns).cpu().double().exp()
    return product.log().to(left) + rows + columns
