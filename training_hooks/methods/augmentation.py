"""Rivals that augment: torchvision's ColorJitter and TrivialAugment, and a CycleGAN between the domains."""

from typing import ClassVar

import torch
from torch import Tensor
from torchvision.transforms import v2

from edt_augment import EdtError
from training_hooks.classifier import Classifier
from training_hooks.cyclegan import fit_cyclegan
from training_hooks.examples import Batch, Examples
from training_hooks.methods.base import Augmented, Ranges


class EachImage(Augmented):
    """Calls a torchvision transform image by image, since on a batch it would make only one draw."""

    def __init__(self, model: Classifier, examples: Examples, transform: v2.Transform) -> None:
        super().__init__(
            model, examples, lambda batch: torch.stack(list(map(transform, batch.images.contiguous())))
        )

    @classmethod
    def check(cls, examples: Examples) -> None:
        if (channels := examples.images.shape[1]) not in (1, 3):
            raise EdtError(
                f"{cls.__name__} takes grey or RGB images, not {channels} channels. Leave this method out."
            )


class ColorJitter(EachImage):
    """`strength` is for brightness, contrast and saturation; a `hue` of 0.5 reaches every hue."""

    search: ClassVar[Ranges] = {"strength": (0.1, 0.8), "hue": (0.02, 0.5)}

    def __init__(
        self, model: Classifier, examples: Examples, strength: float = 0.4, hue: float = 0.1
    ) -> None:
        super().__init__(model, examples, v2.ColorJitter(strength, strength, strength, hue))


class TrivialAugment(EachImage):
    """TrivialAugment (Müller and Hutter, 2021), which has nothing to tune."""

    def __init__(self, model: Classifier, examples: Examples) -> None:
        super().__init__(model, examples, v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR))


class CycleGAN(Augmented):
    """Moves each image to a random domain with a CycleGAN, which is first fitted for `steps` steps."""

    search: ClassVar[Ranges] = {"cycle": (1, 30), "identity": (0.01, 1)}

    def __init__(
        self,
        model: Classifier,
        examples: Examples,
        cycle: float = 10,
        identity: float = 0.5,
        steps: float = 1000,
    ) -> None:
        super().__init__(model, examples, self._translate)
        self.domain_count = examples.domain_count
        self.generator = fit_cyclegan(
            examples,
            examples.domains,
            groups=examples.labels,
            steps=int(steps),
            cycle=cycle,
            identity=identity,
            device=model.head.weight.device,
        )

    def _translate(self, batch: Batch) -> Tensor:
        # Images that keep their domain go through it too, or its traces would give the label away.
        return self.generator(batch.images, torch.randint_like(batch.domains, self.domain_count))
