"""A model whose logits are corrected for the domain in eval mode, behind timm's interface."""

import warnings
from collections.abc import Mapping, MutableMapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from edt_augment._support.errors import EdtError, EdtWarning
from edt_augment.compositional.discount import Discount
from edt_augment.compositional.taps import Rows, Taps
from edt_augment.invariance import InvariantModel
from edt_augment.swapping import SwappedModel
from edt_augment.swapping.backbone import class_count

# A step may run the model on other images too, before the head is taught.
MOST_PASSES = 8
_UNTAUGHT = (
    "CompositionalHead was trained without learning any domain, so it changes nothing. Add "
    "hook.loss(model, logits) to the loss; behind a transform, use FillingHook(augmenter, p=0) and put each "
    "image's own domain in the batch."
)


class CompositionalModel(SwappedModel):
    """What `CompositionalHead.swap` returns: `backbone`, which trains as it would alone, and `head`.

    Args:
        sizes: the number of values of each domain factor, by name.
        stages: the modules whose outputs the head reads, and their channels.
    """

    def __init__(self, backbone: nn.Module, sizes: Mapping[str, int], stages: Mapping[str, int]) -> None:
        taps = Taps(backbone, stages)
        super().__init__(backbone, _discount(backbone, taps, sizes))
        self._listen(taps)
        # The logits and features of the last training passes, until `learn` takes one.
        self._waiting: list[tuple[Tensor, Tensor]] = []

    def settings(self) -> dict[str, Any]:
        return {"sizes": self.head.sizes, "stages": self.taps.stages}

    @classmethod
    def rebuild(cls, backbone: nn.Module, sizes: Mapping[str, int], stages: Mapping[str, int]) -> Self:
        return cls(backbone, sizes, stages)

    def forward(
        self, x: Any = None, *args: Any, pixel_values: Any = None, labels: Any = None, **kwargs: Any
    ) -> Any:
        """The backbone's output. Two of its keywords are named here because the Trainer looks for them."""
        if pixel_values is not None and hasattr(self.unswapped, "forward_head"):
            # The Trainer is calling a timm model, which computes no loss.
            logits = self.forward(pixel_values, *args, **kwargs)
            loss = {} if labels is None else {"loss": functional.cross_entropy(logits, labels)}
            return loss | {"logits": logits}
        named = {"pixel_values": pixel_values, "labels": labels}
        kwargs |= {name: value for name, value in named.items() if value is not None}
        rows: Rows = {}
        with self.taps.recording(rows):
            output = self.backbone(*([] if x is None else [x]), *args, **kwargs)
        if isinstance(output, MutableMapping) and "logits" in output:
            output["logits"] = self._through_head(output["logits"], rows)
            return output
        return self._through_head(output, rows)

    def forward_features(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The backbone's unpooled features. They carry along what the head read of the earlier stages."""
        rows: Rows = {}
        with self.taps.recording(rows):
            features = self.backbone.forward_features(x, *args, **kwargs)
        _first_tensor(features).tapped = rows
        return features

    def forward_head(self, x: Any, pre_logits: bool = False) -> Tensor:
        if pre_logits:
            return self.backbone.forward_head(x, pre_logits=True)
        rows = {name: list(parts) for name, parts in getattr(_first_tensor(x), "tapped", {}).items()}
        with self.taps.recording(rows):
            logits = self.backbone.forward_head(x)
        return self._through_head(logits, rows)

    @property
    def is_waiting(self) -> bool:
        """Whether the model has run in training mode since the head last learned."""
        return bool(self._waiting)

    def learn(
        self, logits: Any, labels: Tensor, codes: Mapping[str, Tensor], unlabelled: Tensor | None = None
    ) -> Tensor | None:
        """Teach the head a batch that the model ran in training mode. `FillingHook.loss` calls this.

        Args:
            logits: the model's output for it, which tells it from other passes in the same step.
            labels: (B,) class indices.
            codes: for each domain factor, the (B,) codes that the images had before filling; -1 if unknown.
            unlabelled: (B,) whether an image's class is to be guessed.

        Returns:
            With `unlabelled`, (B, classes) probabilities for those images, and zeros for the others.
        """
        passes, self._waiting = self._waiting, []
        if len(passes) > 1 and isinstance(logits, Tensor):
            passes = [each for each in passes if torch.equal(each[0].to(logits), logits)][-1:]
        if len(passes) != 1 or len(passes[0][0]) != len(labels):
            raise EdtError(
                f"The head found no pass of the model over these {len(labels)} images. Call fill, the model "
                "and loss in that order, and give loss the model's own logits. Across GPUs, use "
                "DistributedDataParallel."
            )
        own, features = passes[0]
        return self.head.learn(two_or_more(own), features, labels, codes, unlabelled)

    def train(self, mode: bool = True) -> Self:
        if not mode and self._waiting and not self.head.census.counts.any():
            warnings.warn(_UNTAUGHT, EdtWarning, stacklevel=2)
        self._waiting = []
        return super().train(mode)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """A new classifier, and with it a head that has learned nothing."""
        super().reset_classifier(num_classes, global_pool)
        taps = Taps(self.backbone, self.taps.stages)
        self.attach(_discount(self.backbone, taps, self.head.sizes))
        self._listen(taps)

    def around(self, backbone: nn.Module) -> Self:
        copy = super().around(backbone)
        copy._listen(Taps(backbone, self.taps.stages))
        return copy

    def _listen(self, taps: Taps) -> None:
        self.taps = taps
        if isinstance(self.backbone, InvariantModel):
            self.backbone.head.register_forward_hook(taps.after_orbit)

    def _through_head(self, logits: Any, rows: Mapping[str, list[Tensor]]) -> Any:
        if not self.head.classes:
            return logits
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            raise EdtError(
                "The head needs a model that returns (B, classes) logits, or a dict with 'logits'."
            )
        features = self.taps.features(rows, logits)
        if self.head.training:
            self._waiting = [*self._waiting[1 - MOST_PASSES :], (logits.detach(), features)]
            return logits
        discounted = self.head(two_or_more(logits), features)
        return discounted[:, 1:] - discounted[:, :1] if logits.shape[1] == 1 else discounted


def two_or_more(logits: Tensor) -> Tensor:
    """A single logit stands for the second of two classes."""
    return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def _discount(backbone: nn.Module, taps: Taps, sizes: Mapping[str, int]) -> Discount:
    classes = class_count(backbone) or 0
    return Discount(taps.width, 2 if classes == 1 else classes, sizes)


def _first_tensor(features: Any) -> Any:
    return features if isinstance(features, Tensor) else _first_tensor(features[0])
