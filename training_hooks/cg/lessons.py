"""The user's loaders and loss: training a model on them, and scoring it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment import EdtError
from edt_augment.toolkit import rate_share
from training_hooks.cg.pruning import cg_layers, hold_at_zero
from training_hooks.cg.score import Score
from training_hooks.cg.soap import Soap
from training_hooks.cg.tying import mirrored_mean

Loader = Iterable[Any]
Loss = Callable[[Tensor, Tensor], Tensor]


class Lessons:
    """Trains any copy of `model`. Each training goes on in the loader where the last one stopped."""

    def __init__(
        self,
        model: nn.Module,
        train_loader: Loader,
        val_loader: Loader,
        loss: Loss | None,
        lr: float | None,
    ) -> None:
        if isinstance(train_loader, Iterator) or isinstance(val_loader, Iterator):
            raise TypeError("The loaders are read more than once: pass DataLoaders or lists, not iterators.")
        self.loss, self.device = loss, cg_layers(model)[0].coefficients.device
        self._val_loader, self._epochs = val_loader, self._endless(train_loader)
        # Scoring first also shows a fault in the validation data before the training, not after it.
        self.classifies = self.score(model).accuracy is not None
        self.lr = lr or (8e-3 if self.classifies else 2.5e-3)

    def _batches(self, loader: Loader) -> Iterator[tuple[Tensor, Tensor]]:
        empty = True
        for batch in loader:
            if not isinstance(batch, tuple | list) or len(batch) < 2 or not isinstance(batch[0], Tensor):
                raise TypeError(
                    "Each batch must be a tuple or list of two tensors, (inputs, targets); got a "
                    f"{type(batch).__name__} that is not."
                )
            inputs, targets = batch[0], torch.as_tensor(batch[1])
            if targets.shape[:1] != inputs.shape[:1] or not targets.ndim:
                raise EdtError(
                    f"A batch has inputs of shape {tuple(inputs.shape)} and targets of shape "
                    f"{tuple(targets.shape)}. Both need a row for each sample: pass a DataLoader."
                )
            empty = False
            yield inputs.to(self.device), targets.to(self.device)
        if empty:
            raise EdtError("A loader gave no batches. Check its data set, and drop_last.")

    def _endless(self, loader: Loader) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            for number, (inputs, targets) in enumerate(self._batches(loader)):
                if not number:
                    batch_size = len(inputs)
                # Batch normalisation may refuse a lone sample at the end of an epoch.
                if len(inputs) > 1 or batch_size == 1:
                    yield inputs, targets

    def validation_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(self._val_loader)

    def train(self, model: nn.Module, steps: int, kept: Iterable[str] = (), linear: bool = False) -> Score:
        """One rise and fall of the learning rate.

        Args:
            kept: the groups to which the CG layers are held invariant.
            linear: also train the model to be linear in its sequence layers' inputs.
        """
        optimiser = Soap(model.train().parameters())
        with hold_at_zero(model, kept) as prune:
            for step, (inputs, targets) in enumerate(islice(self._epochs, steps)):
                outputs = mirrored_mean(model, inputs) if linear else model(inputs)
                self._loss(*self._matched(outputs, targets)).backward()
                optimiser.step(self.lr * rate_share(step, steps))
                prune()
                # Inside a caller's autocast block, the cast weights would otherwise never see an update.
                torch.clear_autocast_cache()
        return self.score(model)

    @torch.no_grad()
    def score(self, model: nn.Module) -> Score:
        model.eval()
        pairs = [self._matched(model(inputs), targets) for inputs, targets in self.validation_batches()]
        outputs, targets = map(torch.cat, zip(*pairs, strict=True))
        loss, constant_loss = (
            float(self._loss(answers, targets)) for answers in (outputs, outputs.mean(0).expand_as(outputs))
        )
        if not _are_classes(outputs, targets):
            if loss < 0:
                raise EdtError(f"Losses are compared by their ratio, but this is {loss:.3g}. Add a constant.")
            return Score(loss, constant_loss, np.empty(0), np.empty(0))
        return Score(loss, constant_loss, targets.cpu().numpy(), (outputs.argmax(1) == targets).cpu().numpy())

    def _matched(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The model's outputs, and the targets in the form that a loss expects."""
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != targets.shape[:1]:
            raise EdtError("The model must return one tensor, with a row for each sample.")
        if _are_classes(outputs, targets):
            if targets.min() < 0 or targets.max() >= outputs.shape[1]:
                raise EdtError(
                    f"The model has {outputs.shape[1]} outputs, but the labels run from {int(targets.min())} "
                    f"to {int(targets.max())}. Number the classes from 0, with an output for each."
                )
            return outputs, targets.flatten().long()
        if self.loss is None:
            raise EdtError(
                "Without a loss, train_cg needs (B, classes) logits and (B,) class numbers; got "
                f"{tuple(outputs.shape)} and {targets.dtype} {tuple(targets.shape)}. "
                "For numbers, pass loss=torch.nn.functional.mse_loss."
            )
        if outputs.numel() == targets.numel():
            # A loss would broadcast (B, 1) against (B,), and learn nothing.
            targets = targets.reshape(outputs.shape).to(outputs.dtype)
        return outputs, targets

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        loss = (F.cross_entropy if self.loss is None else self.loss)(outputs, targets).mean()
        if not loss.isfinite():
            raise EdtError(f"The loss is {loss.item()}. Check the data for NaN and infinity, or lower lr.")
        return loss


def _are_classes(outputs: Tensor, targets: Tensor) -> bool:
    one_integer_each = not targets.is_floating_point() and targets.numel() == len(targets)
    return one_integer_each and outputs.ndim == 2 and outputs.shape[1] > 1
