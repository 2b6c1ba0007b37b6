"""The public way to give a model the head."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy

from torch import nn

from edt_augment._support.errors import EdtError
from edt_augment.augmenter import Augmenter, as_augmenter
from edt_augment.compositional.model import CompositionalModel
from edt_augment.compositional.stages import middle_stages
from edt_augment.swapping import check_swappable
from edt_augment.swapping.backbone import class_count, reset_classifier, unwrapped


class CompositionalHead:
    """Keeps a classifier from going by the traces of their source domain that filled images keep.

    While the model trains, the head learns from its middle stages to score class and domain apart. In eval
    mode it lets the cells that training lacked compete on equal terms, as far as the data calls for it.
    """

    @staticmethod
    def swap(
        model: nn.Module,
        augmenter: Augmenter | str | os.PathLike[str],
        num_classes: int | None = None,
        *,
        factors: str | Sequence[str] | None = None,
        stages: Mapping[str, int] | None = None,
    ) -> CompositionalModel:
        """A copy of `model` with the head, which learns in `FillingHook.loss`. `model` is left as it is.

        Args:
            model: a timm model, one with a `GInvariantHead`, or any module from images to class logits.
            augmenter: an augmenter, or the path of its file. It need not be able to change anything.
            num_classes: a number other than the model's gives a new classifier.
            factors: the domain factors; by default, all that the fit tried to learn, except the labels.
            stages: modules to read beside the classifier's input, with their channels, as in
                `{"layer2": 128, "layer3": 256}`. By default, the two stages before the last.
        """
        check_swappable(model)
        if isinstance(unwrapped(model), CompositionalModel):
            raise EdtError("This model already has a CompositionalHead. Name all the factors in one swap.")
        if unwrapped(model) is not model:
            raise EdtError("Swap the model first, and then wrap it for DDP, an EMA or torch.compile.")
        augmenter = as_augmenter(augmenter)
        if any(it.scale or it.kind == "tags" for it in augmenter.factors if it.name in augmenter.labels):
            raise EdtError(
                "CompositionalHead is for classes, not numbers or tags. Train the model without it."
            )
        sizes = domain_sizes(augmenter, factors)
        if not sizes:
            raise EdtError("The head needs a domain. Fit the augmenter with one, or name it in factors=.")
        backbone = deepcopy(model)
        if num_classes is not None and num_classes != class_count(backbone):
            reset_classifier(backbone, num_classes)
        if not class_count(backbone):
            raise EdtError("The head needs a model that ends in a classifier. Give swap num_classes=.")
        return CompositionalModel(backbone, sizes, middle_stages(backbone) if stages is None else stages)


def domain_sizes(augmenter: Augmenter, factors: str | Sequence[str] | None = None) -> dict[str, int]:
    """The number of values of each of `factors`, or of each domain that the fit tried to learn."""
    if factors is None:
        tried = {*augmenter.learned, *augmenter.summary.get("factors", {})} - {*augmenter.labels}
        factors = [factor.name for factor in augmenter.factors if factor.name in tried]
    chosen = [
        augmenter.factors[augmenter.grid.axis(name)]
        for name in ([factors] if isinstance(factors, str) else factors)
    ]
    return {factor.name: len(factor) for factor in chosen}
