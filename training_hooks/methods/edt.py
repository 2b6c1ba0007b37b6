"""The library's whole recipe as a method: fill each batch, and discount the shortcut that is left."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from edt_augment import Augmenter, CompositionalHead
from edt_augment.toolkit import CompositionalModel, Draw, domain_sizes
from training_hooks.classifier import Classifier
from training_hooks.equivariance import EquivarianceLoss
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges
from training_hooks.unlabelled import guess_loss


class EDT(Method):
    """Gives each image a random value of every learned factor, with probability `p`.

    The examples' cells must be in the augmenter's codes. `consistency` also trains on the originals, and
    `head=0` leaves out the `CompositionalHead`, though it still guesses the classes of unlabelled examples.
    """

    search: ClassVar[Ranges] = {"p": (0.5, 1)}
    uses_unlabelled = True

    def __init__(
        self,
        model: Classifier,
        examples: Examples,
        augmenter: Augmenter,
        p: float = 1,
        consistency: float = 0,
        head: float = 1,
    ) -> None:
        super().__init__(model, examples)
        self.label_axis, self.names = examples.label_axis, [factor.name for factor in augmenter.factors]
        label = augmenter.factors[self.label_axis]
        if examples.targets is None and len(label) > model.head.out_features:
            # The augmenter may know classes that the examples lack.
            model.head = nn.Linear(model.head.in_features, len(label))
        self.equivariance, self._draw = None, Draw({}, {}, {})
        if augmenter.learned:
            self.equivariance = EquivarianceLoss(
                augmenter, consistency=consistency, outputs=[label.name], p=p
            )
        domains = [name for name in domain_sizes(augmenter) if name != label.name]
        self.head, self.guesses = head, examples.unlabelled is not None
        if (head or self.guesses) and domains and examples.targets is None:
            swapped = CompositionalHead.swap(model, augmenter, factors=domains)
            self.model = swapped  # type: ignore[assignment]

    def augmented(self, batch: Batch) -> Batch:
        """The batch with new images and labels. Its cells stay those that the images came from."""
        if self.equivariance is None:
            return batch
        sampler = self.equivariance.sampler
        self._draw, active = sampler.draw_batch(batch.images, dict(enumerate(batch.cells.unbind(1))))
        images = sampler.apply_batch(batch.images, self._draw, active)
        labels, cells = self._draw.target.get(self.label_axis, batch.labels), batch.cells
        if self.equivariance.consistency:
            images, labels = torch.cat([images, batch.images]), torch.cat([labels, batch.labels])
            cells = cells.repeat(2, 1)
        images = images.contiguous(memory_format=torch.channels_last)
        return replace(batch, images=images, labels=labels, cells=cells)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.model(batch.images)
        unlabelled = batch.labels < 0
        if self.guesses and batch.labels.ndim == 1:
            loss = self.risk(logits, batch.labels.clamp(min=0)) @ (~unlabelled / (~unlabelled).sum())
        else:
            loss = self.risk(logits, batch.labels).mean()
        if isinstance(self.model, CompositionalModel):
            codes = dict(zip(self.names, batch.cells.unbind(1), strict=True))
            guesses = self.model.learn(logits, batch.labels, codes, unlabelled if self.guesses else None)
            loss = loss if guesses is None else loss + guess_loss(logits, guesses, unlabelled)
        if self.equivariance is not None and self.equivariance.consistency:
            return loss + self.equivariance.inconsistency(logits, self._draw)
        return loss

    def finish(self, examples: Examples) -> None:
        if isinstance(self.model, CompositionalModel):
            self.model.head.strength.mul_(self.head)
