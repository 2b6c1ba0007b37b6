"""The arithmetic of compositional risk minimisation (Mahajan et al., 2025).

An image's score for a cell is its score for the class, plus its score for the domain, plus the cell's entry
in a (classes, domains) table. No function here makes a tensor of images by cells.
"""

import torch
from torch import Tensor

# Sums of exponentials stop here, well inside float32, so that an empty sum still has a logarithm.
FLOOR = 1e-30


def log_product(left: Tensor, right: Tensor) -> Tensor:
    """log(exp(left) @ exp(right)), without overflow."""
    rows, columns = left.amax(1, keepdim=True).detach(), right.amax(0).detach().clamp(min=-1e4)
    return ((left - rows).exp() @ (right - columns).exp() + FLOOR).log() + rows + columns


def class_logits(by_class: Tensor, by_domain: Tensor, table: Tensor) -> Tensor:
    """(B, classes): each class's cells summed, from (B, classes) and (B, domains) scores."""
    return by_class + log_product(by_domain, table.T)


def cell_loss(by_class: Tensor, by_domain: Tensor, table: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
    """(B,) cross-entropy among the cells. A table entry of minus infinity leaves its cell out."""
    rows = torch.arange(len(labels), device=labels.device)
    own = by_class[rows, labels] + by_domain[rows, domains] + table[labels, domains]
    return class_logits(by_class, by_domain, table).logsumexp(1) - own


def cell_totals(by_class: Tensor, by_domain: Tensor, table: Tensor, weights: Tensor) -> Tensor:
    """(classes, domains): the log of how much these images, by their (B,) weights, score for every cell.

    Each image counts relative to its score for the cells of `table`. Over the training set, this is the bias
    to subtract so that an unseen cell competes on equal terms with the seen ones.
    """
    normaliser = class_logits(by_class, by_domain, table).logsumexp(1) - weights.clamp(min=FLOOR).log()
    top = by_domain.amax(1)
    return log_product(by_class.T + top - normaliser, by_domain - top[:, None])
