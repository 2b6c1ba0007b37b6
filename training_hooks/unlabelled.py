"""Training on images that have no label."""

import torch
from torch import Tensor
from torch.nn import functional

from edt_augment import Augmenter
from edt_augment.toolkit import UNKNOWN, two_or_more

# Looking at labels that are on a GPU stalls it, so only this many batches of them are looked at.
BATCHES_LOOKED_AT = 100


class Unlabelled:
    """Finds the images whose label is -1. Until there is one, the rest of a step can skip guessing."""

    def __init__(self, augmenter: Augmenter) -> None:
        self._is_class = any(UNKNOWN in it for it in augmenter.factors if it.name in augmenter.labels)
        self._occurs, self._looks_left = False, BATCHES_LOOKED_AT

    def rows(self, labels: Tensor) -> Tensor | None:
        """(B,) whether each of these class indices is -1; None until one has been, or if that is a class."""
        if self._is_class or not labels.dtype.is_signed:
            return None
        if not self._occurs and (labels.is_cpu or self._looks_left) and not torch.compiler.is_compiling():
            self._occurs, self._looks_left = bool((labels == UNKNOWN).any()), max(self._looks_left - 1, 0)
        return labels == UNKNOWN if self._occurs else None


def guess_loss(logits: Tensor, guesses: Tensor, unlabelled: Tensor) -> Tensor:
    """The cross-entropy with (B, classes) `guesses`, each of which counts as a labelled image at most."""
    logits = two_or_more(logits)
    count = unlabelled.sum().to(logits.device)
    total = functional.cross_entropy(logits.float(), guesses, reduction="sum")
    return total / count.maximum(len(logits) - count)
