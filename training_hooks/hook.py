"""On-device filling, its losses and its figures, for a training loop of the user's own."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from edt_augment import Augmenter, EdtError
from edt_augment.algebra import Value
from edt_augment.toolkit import (
    OVERSHOOT,
    CompositionalModel,
    Draw,
    Normalisation,
    Statistic,
    as_augmenter,
    warn_of,
)
from training_hooks.batch_forms import close_batch, join_batches, open_batch
from training_hooks.cg_penalty import CGPenalty
from training_hooks.class_order import ClassOrder, are_indices
from training_hooks.equivariance import EquivarianceLoss, Outputs
from training_hooks.label_forms import LabelForm
from training_hooks.meter import CellMeter
from training_hooks.sources import Sources
from training_hooks.unlabelled import Unlabelled, guess_loss

AnyBatch = TypeVar("AnyBatch")
_READS_FILLED_IMAGES = (
    "The batch gives no domains, so they are read from its images. If a transform has filled those, "
    "CompositionalHead learns nothing: put each image's own domain in the batch."
)


class FillingHook:
    """Adds EDT to a training loop::

        hook = FillingHook("colour.edt")
        for batch in loader:
            images, labels = hook.fill(batch)
            logits = model(images)
            loss = cross_entropy(logits, labels) + hook.loss(model, logits)

    A batch is `(images, labels)`, `(images, labels, values)`, or a dict with such keys as "image" or
    "pixel_values", "label" or "labels", and "factors". `values` maps factor names to the images' values; the
    domains that it lacks or leaves empty are read from the images. `labels` are class indices; or, if the
    augmenter was fitted on such a label, numbers or a 0 or 1 for each tag.

    A class index of -1 marks an unlabelled image. `fill` changes it to the index that `cross_entropy` skips,
    and `loss` trains on a `CompositionalHead`'s guess at its class.

    Args:
        augmenter: an augmenter, or the path of its file.
        factors: the factors to change; by default, the domains. If the label is among them, it is rewritten.
        p: the chance that an image is changed.
        mean, std: what the images were normalised by, if they were.
        classes: the label's value for each class index. Needed to change a label whose values are not
            0, 1, 2 and so on up to 9. The figures otherwise assume the label's own order, and check it.
            For tags, the tag in each column of the labels.
        consistency: the weight of ℓ3's consistency term. Above 0, `fill` returns a batch of twice the
            length: the changed images, then the originals.
        cg: a penalty for the model's CG layers.
    """

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: str | Sequence[str] | None = None,
        p: float = 1.0,
        *,
        mean: Statistic = None,
        std: Statistic = None,
        classes: Sequence[Value] | None = None,
        consistency: float = 0.0,
        cg: CGPenalty | None = None,
    ) -> None:
        self.augmenter = as_augmenter(augmenter)
        chosen = self.augmenter.domains if factors is None else factors
        self.equivariance = None
        if factors is None and not self.augmenter.learned and not consistency:
            warn_of(["This augmenter changes nothing. The hook still serves a CompositionalHead."])
        else:
            self.equivariance = EquivarianceLoss(self.augmenter, chosen, consistency=consistency, p=p)
        self._normalisation = Normalisation.of(nn.Identity(), mean, std)
        self.classes, self.cg = classes, cg
        changed = () if self.equivariance is None else self.equivariance.sampler.names
        self._meter = CellMeter(self.augmenter)
        self._task = self._meter.task
        is_classes = self._task.predicts == "classes"
        self._order = ClassOrder(self.augmenter, classes, changed) if is_classes else None
        self._labels = self._order or LabelForm(self.augmenter, classes)
        self._draw: Draw | None = None
        self._sources: Sources | None = None
        self._checked = False
        self._unlabelled = Unlabelled(self.augmenter)

    @torch.no_grad()
    def fill(self, batch: AnyBatch) -> AnyBatch:
        """The batch with a new cell for each image, in the same form and on the same device."""
        parts, (image_key, label_key, values_key) = open_batch(batch)
        images, values = parts[image_key], parts.get(values_key, {})
        unit = self._unnormalised(images)
        self._sources = sources = Sources(self.augmenter, unit, values, parts.get(label_key))
        if self._order and are_indices(sources.labels):
            sources.unlabelled = self._unlabelled.rows(sources.labels)
        if self.equivariance is None:
            return close_batch(parts | sources.for_the_loss(label_key), batch)
        sampler = self.equivariance.sampler
        known = sampler.code_columns(values, unit)
        if self._order and len(self.augmenter.labels) == 1:
            known = sources.unless_mixed(known)
        changing = [name for name in sampler.names if name in self.augmenter.labels]
        # Several labels can only travel among the values; a single one is also the class index.
        relabel = changing and (
            len(self.augmenter.labels) == 1 or any(name not in values for name in changing)
        )
        if relabel:
            axis, targets = self._labels.axis, self._labels.targets(sources.labels, len(images))
            known[axis] = self._labels.encoded(targets).to(images.device)
        self._draw, active = sampler.draw_batch(unit, known)
        if sampler.p and self._order:
            # At p=0 the loader may already have filled the images.
            self._order.try_on(sources.labels, self._draw.source)
        changed = sampler.apply_batch(unit, self._draw, active)
        filled = parts | {image_key: self._normalisation.apply(changed)}
        if relabel:
            filled[label_key] = self._labels.decoded(self._draw.target[axis], parts[label_key])
        if values:
            filled[values_key] = sampler.updated_columns(values, self._draw.target, (len(images),))
        if self.equivariance.consistency:
            if values:
                # One value may have stood for all the images.
                parts[values_key] = sampler.updated_columns(values, known, (len(images),))
            filled = join_batches(filled, parts, len(images))
        sources.labels, sources.found = filled.get(label_key), self._draw.source
        return close_batch(filled | sources.for_the_loss(label_key), batch)

    def loss(self, model: nn.Module, outputs: Outputs) -> Tensor:
        """What to add to the task's loss, given the outputs for the batch that `fill` last returned.

        A `CompositionalHead` in `model` learns from that batch here, and unlabelled images get their loss.
        """
        loss = self._teach(model, outputs) + (0 if self.cg is None else self.cg(model))
        if self.equivariance is None or not self.equivariance.consistency:
            return loss
        if self._draw is None:
            raise EdtError("The consistency term needs a filled batch. Call fill before each call of loss.")
        draw, self._draw = self._draw, None
        if isinstance(outputs, Tensor) and outputs.ndim > 1 and outputs.shape[-1] > 1:
            if self._order and self._order.axis in draw.target:
                outputs = outputs[:, self._order.codes(outputs.device).argsort()]
            elif len(self.augmenter.labels) > 1:
                outputs = outputs.unbind(1)
        return loss + self.equivariance.inconsistency(outputs, draw)

    @torch.no_grad()
    def observe(self, batch: Any, logits: Tensor) -> None:
        """Count a validation batch, as it came from the loader, with the model's logits or numbers for it."""
        self._meter.update(*self.outcomes(batch, logits))

    def outcomes(self, batch: Any, logits: Tensor) -> tuple[dict[int, Tensor], Tensor]:
        """Each image's codes by axis, as far as given or readable, and its score."""
        parts, (image_key, label_key, values_key) = open_batch(batch)
        values = parts.get(values_key, {})
        sources = Sources(self.augmenter, self._unnormalised(parts[image_key]), values)
        grid = self.augmenter.grid
        predicted = set(map(grid.axis, self.augmenter.labels))
        cells = sources.codes(set(range(len(grid.factors))) - predicted)
        targets = self._labels.targets(parts.get(label_key), len(sources.images))
        cells |= self._labels.cells(targets, cells)
        # A target that was rescaled for the model is placed by its own value, if that comes too.
        cells |= sources.codes(
            axis for axis in predicted if grid.factors[axis].scale and grid.factors[axis].name in values
        )
        scores = self._task.scores(logits, targets.to(logits.device))
        return {axis: codes.to(logits.device) for axis, codes in cells.items()}, scores

    def report(self) -> dict[str, float]:
        """`seen_accuracy`, `unseen_accuracy` and `worst_cell` since the last report, over all processes.

        For numbers the first two are `seen_mae` and `unseen_mae`, and for tags `seen_f1` and `unseen_f1`.
        """
        return self._meter.report()

    def _teach(self, model: nn.Module, outputs: Outputs) -> Tensor:
        """Teach the model's heads, and return the loss of the unlabelled images."""
        sources, guesses = self._sources, None
        if sources is None or not torch.is_grad_enabled():
            return torch.zeros(())
        if heads := [module for module in model.modules() if isinstance(module, CompositionalModel)]:
            guesses = self._teach_heads(heads, outputs, sources)
        if (rows := sources.unlabelled_rows) is None:
            return torch.zeros(())
        if guesses is None or not isinstance(outputs, Tensor):
            raise EdtError(
                "The batch has unlabelled images (a label of -1), whose classes a CompositionalHead must "
                "guess. Add model = edt_augment.CompositionalHead.swap(model, augmenter), and give loss the "
                "model's logits."
            )
        return guess_loss(outputs.reshape(len(rows), -1), guesses, rows)

    def _teach_heads(
        self, heads: list[CompositionalModel], outputs: Outputs, sources: Sources
    ) -> Tensor | None:
        if self._order is None:
            raise EdtError(
                f"CompositionalHead is for classes, and the label holds {self._task.predicts}. "
                "Train the model without it."
            )
        if not (waiting := [module for module in heads if module.is_waiting]):
            raise EdtError(
                "CompositionalHead has no training pass to learn from. Call loss once after each pass, with "
                "the model in training mode; to keep the rest in eval mode, call model.head.train()."
            )
        fills = self.equivariance is not None and self.equivariance.sampler.p > 0
        for module in waiting:
            if not fills and module.head.sizes.keys() & set(self.augmenter.learned) - sources.values.keys():
                warn_of([_READS_FILLED_IMAGES])
            guesses = module.learn(outputs, *sources.lesson(module.head.sizes), sources.unlabelled_rows)
        return guesses

    def _unnormalised(self, images: Tensor) -> Tensor:
        if self._normalisation != Normalisation():
            if not images.is_floating_point():
                raise EdtError(f"{images.dtype} images are not normalised. Leave out mean and std.")
            return self._normalisation.undo(images)
        # Only the first batch is looked at, since looking stalls a GPU.
        if not self._checked and images.is_floating_point() and (images < -OVERSHOOT).any():
            raise EdtError("The images look normalised. Give the hook Normalize's mean= and std=.")
        self._checked = True
        return images
