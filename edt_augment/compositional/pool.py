"""Guessing the classes of unlabelled images, which may come from missing cells, from seen ones, or both."""

import torch
from torch import Tensor, nn

from edt_augment.compositional.energies import FLOOR

# The running figures remember about this many images of each kind and domain.
MEMORY = 120
# An image is plainly of a seen class by this power of the probability, which leaves out the doubtful ones.
PLAINNESS = 10
# Neither seen classes nor missing ones are ever ruled out.
LEAST_SHARE = 0.002
# The probe's steps before its guesses are trained on. Waiting longer lets the model settle on the shortcut.
TRUSTED_FROM = 15
# A young probe takes every image for one of a seen class, so it is believed in full only after these steps.
BELIEVED_FROM = 50
# The guesses that are trained on are this much more decided than the probe.
SHARPNESS = 2.0


class Pool(nn.Module):
    """Running figures of the unlabelled images. They soon settle, so they are not saved.

    Attributes:
        images, plain: (2, domains) the recent labelled and unlabelled images, and how many of them were
            plainly of a class that is seen in their domain.
        used: (classes, domains) the recent guesses, as a share of the labelled images.
    """

    images: Tensor
    plain: Tensor
    used: Tensor

    def __init__(self, classes: int, domains: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(2, domains).float(), persistent=False)
        self.register_buffer("plain", torch.zeros(2, domains).float(), persistent=False)
        self.register_buffer("used", torch.zeros(classes, domains).float(), persistent=False)

    @property
    def missing_share(self) -> Tensor:
        """(domains,) how often an unlabelled image is of a class that the domain's labelled images lack.

        Every labelled image is of a seen class. So if unlabelled ones look plainly so a third as often, about
        a third of them are, however much the probe leans towards the seen classes.
        """
        labelled, unlabelled = self.plain / (self.images + FLOOR) + FLOOR
        return (1 - unlabelled / labelled).clamp(LEAST_SHARE, 1 - LEAST_SHARE)

    def guess(self, scores: Tensor, domains: Tensor, kinds: Tensor, counts: Tensor, steps: Tensor) -> Tensor:
        """(B, classes) probabilities for the unlabelled images, and zeros for all others.

        Args:
            scores: (B, classes) logits in each image's domain, were all its classes equally likely.
            kinds: (2, B) whether an image is labelled, and whether unlabelled. Neither, if it is skipped.
            counts: (classes, domains) the labelled images so far.
        """
        seen = counts.T[domains] > 0
        missing = ~seen & counts.any(1)
        # The logits if a missing class and a seen one were equally likely, however many there are of each.
        prior = missing / missing.sum(1, True).clamp(min=1) + seen / seen.sum(1, True).clamp(min=1)
        even = scores + (prior + FLOOR).log()
        self._observe((even.softmax(1) * seen).sum(1) ** PLAINNESS, domains, kinds.to(scores.dtype))
        share = 1 - (1 - self.missing_share[domains, None]) * ((steps + 1) / BELIEVED_FROM).clamp(max=1)
        odds = share.logit()
        # The probe's own mistakes pass for a small share, so odds against the missing classes count twice.
        guesses = (SHARPNESS * (even + (odds + odds.clamp(max=0)) * missing)).softmax(1)
        return guesses * (kinds[1] & (steps >= TRUSTED_FROM))[:, None]

    def count(self, guesses: Tensor, domains: Tensor, labelled: Tensor, rate: Tensor) -> None:
        """Note the guesses of a batch that has so many `labelled` images."""
        self.used.mul_(1 - rate).index_add_(1, domains, guesses.T * rate / labelled.clamp(min=1))

    def _observe(self, plain: Tensor, domains: Tensor, kinds: Tensor) -> None:
        kept = MEMORY / (MEMORY + torch.zeros_like(self.images).index_add_(1, domains, kinds))
        self.images.mul_(kept).index_add_(1, domains, kinds)
        self.plain.mul_(kept).index_add_(1, domains, kinds * plain)
