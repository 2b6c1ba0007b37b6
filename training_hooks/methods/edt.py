"""EDT as a method: fill each batch with a fitted augmenter."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from edt_augment import Augmenter
from training_hooks.classifier import Classifier
from training_hooks.equivariance import EquivarianceLoss
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Method, Ranges, risk


class EDT(Method):
    """Gives each image a random value of every learned factor, with probability `p`.

    The examples' cells must be in the augmenter's codes. `consistency` also trains on the originals.
    """

    search: ClassVar[Ranges] = {"p": (0.5, 1)}

    def __init__(
        self,
        model: Classifier,
        examples: Examples,
        augmenter: Augmenter,
        p: float = 1,
        consistency: float = 0,
    ) -> None:
        super().__init__(model, examples)
        self.label_axis = examples.label_axis
        label = augmenter.factors[self.label_axis]
        if len(label) > model.head.out_features:
            # The augmenter may know classes that the examples lack.
            model.head = nn.Linear(model.head.in_features, len(label))
        self.equivariance = EquivarianceLoss(augmenter, consistency=consistency, outputs=[label.name], p=p)

    def loss(self, batch: Batch) -> Tensor:
        sampler = self.equivariance.sampler
        draw, active = sampler.draw_batch(batch.images, dict(enumerate(batch.cells.unbind(1))))
        images = sampler.augmenter.applier.apply_batch(batch.images, *draw, active)
        labels = draw.target.get(self.label_axis, batch.labels)
        if self.equivariance.consistency:
            images, labels = torch.cat([images, batch.images]), torch.cat([labels, batch.labels])
        logits = self.model(images.contiguous(memory_format=torch.channels_last))
        loss = risk(logits, labels).mean()
        return loss + self.equivariance.inconsistency(logits, draw) if self.equivariance.consistency else loss
