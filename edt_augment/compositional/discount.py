"""The layer that blends a model's logits with those of a probe that does not go by the domain."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment._support.limits import MAX_HEAD_CELLS, MAX_HEAD_DOMAINS, require_at_most
from edt_augment._support.precision import full_precision
from edt_augment.compositional.census import Census
from edt_augment.compositional.energies import FLOOR
from edt_augment.compositional.pool import Pool
from edt_augment.compositional.probe import Probe

# The probe comes in between these two levels of the census's temptation.
HARMLESS, HARMFUL = 0.04, 0.08
# The strengths that are tried on the training images, and the accuracy there that they may cost.
STRENGTHS = 21
PRICE = 0.05


class Discount(nn.Module):
    """In eval mode, moves logits `strength` of the way to the probe's. It has buffers, and no parameters.

    Args:
        width: the number of features.
        sizes: the number of values of each domain factor, by name.

    Attributes:
        strength: from 0, where the model's logits are left as they are, to 1.
        costs: for each of the strengths tried, the accuracy that it loses on recent training images.
    """

    strength: Tensor
    costs: Tensor
    best_agreement: Tensor

    def __init__(self, width: int, classes: int, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.width, self.classes, self.sizes = width, classes, dict(sizes)
        domains, fix = math.prod(sizes.values()), "Name fewer in factors=."
        require_at_most(MAX_HEAD_DOMAINS, domains, "The head", "combinations of domain factors", fix)
        require_at_most(MAX_HEAD_CELLS, classes * domains, "The head", "cells", fix)
        codes = torch.unravel_index(torch.arange(domains), tuple(sizes.values()))
        values = torch.cat(list(map(functional.one_hot, codes, sizes.values())), 1).float()
        self.census, self.probe = Census(width, classes, values), Probe(width, classes, values)
        self.pool = Pool(classes, domains)
        self.register_buffer("strength", values.new_zeros(()))
        self.register_buffer("costs", values.new_zeros(STRENGTHS))
        self.register_buffer("best_agreement", values.new_zeros(()))

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        with full_precision(logits.device):
            own, probed = logits.float(), self._probed(self.census.standardised(features.float()))
            return (own + self.strength * (probed - own.log_softmax(1))).to(logits.dtype)

    @torch.no_grad()
    def learn(
        self,
        logits: Tensor,
        features: Tensor,
        labels: Tensor,
        codes: Mapping[str, Tensor],
        unlabelled: Tensor | None = None,
    ) -> Tensor | None:
        """Learn from a training batch, given each image's class index and the codes of its source domain.

        An image with a negative code is skipped, as is one with a negative label that is not `unlabelled`.

        Returns:
            With `unlabelled`, the guesses at those images' classes, as from `Pool.guess`.
        """
        labels = labels.to(logits.device, torch.long)
        codes = {name: column.to(logits.device) for name, column in codes.items()}
        with full_precision(logits.device):
            # One overflow in half precision must not stay in the running figures.
            domains, usable = torch.zeros_like(labels), features.isfinite().all(1) & logits.isfinite().all(1)
            for name, size in self.sizes.items():
                domains, usable = domains * size + codes[name], usable & (codes[name] >= 0)
            known = usable & (labels >= 0) & (labels < self.classes)
            labels, domains = labels * known, domains * usable
            features, own = features.float().nan_to_num(0, 0, 0), logits.float().nan_to_num(0, 0, 0)
            own = own.log_softmax(1)
            weights, trust = self._credit(own, labels, known)
            rate = trust * self.census.count(labels, domains, known)

            guesses, lesson, shares = None, labels, weights
            if unlabelled is not None:
                kinds = torch.stack([known, unlabelled.to(usable.device) & usable])
                guesses = self._guess(features, domains, kinds)
                self.pool.count(guesses, domains, known.sum(), rate)
                lesson = labels.where(known, torch.multinomial(guesses + FLOOR, 1)[:, 0])
                shares = functional.normalize(weights * known.sum() + guesses.sum(1), p=1, dim=0)
                rate = (rate * (1 + guesses.sum() / known.sum().clamp(min=1))).clamp(max=1)
            self.census.observe(features, lesson, domains, shares, rate)
            features = self.census.standardised(features)
            self._choose_strength(own, self._probed(features), labels, weights, rate)
            self.probe.learn(features, lesson, domains, shares, self._table(guesses is not None), rate, trust)
            return guesses

    def _guess(self, features: Tensor, domains: Tensor, kinds: Tensor) -> Tensor:
        scores = self.probe.within(self.census.standardised(features), domains)
        return self.pool.guess(scores, domains, kinds, self.census.counts, self.probe.steps)

    def _table(self, with_guesses: bool) -> Tensor:
        """(classes, domains) the log of each cell's share of training, less the bias of a missing cell."""
        shares = self.census.shares()
        if not with_guesses:
            return (shares + FLOOR).log()
        filled = (shares == 0) & (self.pool.used > 0)
        shares = (shares + self.pool.used) / (1 + self.pool.used.sum())
        return (shares + FLOOR).log() - self.probe.totals * filled

    def _credit(self, own: Tensor, labels: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's share of the batch, and how far the whole batch counts, from 0 to 1.

        Mixup can turn an image, or all of a batch, mostly into others. So they count as far as the model sees
        their labels in them, and a batch is measured against the best recent one.
        """
        agreement = known * (own.gather(1, labels[:, None])[:, 0] - own.amax(1)).exp()
        mean = agreement.sum() / known.sum().clamp(min=1)
        self.best_agreement.copy_(mean.maximum(0.98 * self.best_agreement))
        return functional.normalize(agreement, p=1, dim=0), (mean / (self.best_agreement + FLOOR)) ** 4

    def _probed(self, features: Tensor) -> Tensor:
        """The probe's log probabilities. A class with no image has nothing to be weighed against."""
        return (self.probe(features) - 100 * (self.census.counts.sum(1) == 0)).log_softmax(1)

    def _choose_strength(
        self, own: Tensor, probed: Tensor, labels: Tensor, weights: Tensor, rate: Tensor
    ) -> None:
        tried = torch.linspace(0, 1, STRENGTHS, dtype=own.dtype, device=own.device)
        right = (torch.lerp(own, probed, tried[:, None, None]).argmax(2) == labels).to(own.dtype) @ weights
        self.costs.lerp_(right[0] - right, rate)
        affordable = (tried * (self.costs <= PRICE)).amax()
        needed = ((self.census.temptation() - HARMLESS) / (HARMFUL - HARMLESS)).clamp(0, 1)
        self.strength.copy_(needed * affordable)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        # Half precision cannot hold counts or Adam's moments, so the buffers follow only the device.
        def keeping_dtype(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(keeping_dtype, *args, **kwargs)

    def extra_repr(self) -> str:
        return f"classes={self.classes}, factors={list(self.sizes)}"
