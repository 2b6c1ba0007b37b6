"""Guessing the classes of unlabelled images, which may come from missing cells, from seen ones, or both."""

import torch
from torch import Tensor, nn

from edt_augment.compositional.energies import FLOOR

# A domain's unlabelled images are first taken to be this often of the classes that it lacks.
FIRST_SHARE = 0.7
# That estimate remembers about this many images of the domain, and never rules either kind out.
MEMORY, LEAST_SHARE = 120, 0.002
# The probe's steps before the estimate listens to it, and before its guesses are trained on.
LISTENS_FROM, TRUSTED_FROM = 15, 25
# A guess that is less sure is not used. An image of no class seldom gets further.
SURE = 0.6
# The guesses that are trained on are this much more decided than the probe.
SHARPNESS = 1.5
# The probe's mistakes pull the estimate towards a half, so a guess takes its log odds this many times.
LEAN = 2.0


class Pool(nn.Module):
    """Running figures of the unlabelled images. They soon settle, so they are not saved.

    Attributes:
        missing_share: (domains,) how often they are of a class that the domain's labelled images lack.
        used: (classes, domains) the recent guesses, as a share of the labelled images.
    """

    missing_share: Tensor
    used: Tensor

    def __init__(self, classes: int, domains: int) -> None:
        super().__init__()
        self.register_buffer("missing_share", torch.full((domains,), FIRST_SHARE).float(), persistent=False)
        self.register_buffer("used", torch.zeros(classes, domains).float(), persistent=False)

    def guess(self, scores: Tensor, domains: Tensor, rows: Tensor, counts: Tensor, steps: Tensor) -> Tensor:
        """(B, classes) probabilities for those of the `rows` that are sure, and zeros for all others.

        Args:
            scores: (B, classes) logits in each image's domain, were all its classes equally likely.
            rows: (B,) whether an image is unlabelled, and its domain known.
            counts: (classes, domains) the labelled images so far.
        """
        seen = counts.T[domains] > 0
        missing = ~seen & counts.any(1)
        odds = self.missing_share[domains, None].logit()
        # The logits if a missing class and a seen one were equally likely, however many there are of each.
        prior = missing / missing.sum(1, True).clamp(min=1) + seen / seen.sum(1, True).clamp(min=1)
        even = scores + (prior + FLOOR).log()
        # One step of expectation-maximisation: the share becomes what the probabilities make it.
        found = ((even + odds * missing).softmax(1) * missing).sum(1)
        heard = (rows & (steps >= LISTENS_FROM)).to(found.dtype)
        pull, images = (
            torch.zeros_like(self.missing_share).index_add_(0, domains, heard * each)
            for each in (found - self.missing_share[domains], 1)
        )
        self.missing_share.add_(pull / (MEMORY + images)).clamp_(LEAST_SHARE, 1 - LEAST_SHARE)
        logits = even + LEAN * odds * missing
        sure = rows & (logits.softmax(1).amax(1) > SURE) & (steps >= TRUSTED_FROM)
        return (SHARPNESS * logits).softmax(1) * sure[:, None]

    def count(self, guesses: Tensor, domains: Tensor, labelled: Tensor, rate: Tensor) -> None:
        """Note the guesses of a batch that has so many `labelled` images."""
        self.used.mul_(1 - rate).index_add_(1, domains, guesses.T * rate / labelled.clamp(min=1))
