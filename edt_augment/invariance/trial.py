"""Training one classifier for each of several groups, side by side on one network."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment._support.errors import EdtError
from edt_augment._support.schedule import rate_share
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import group_orbit
from edt_augment.invariance.inputs import check_images, to_undo
from edt_augment.swapping import Normalisation
from edt_augment.swapping.backbone import class_count, evaluating, linear_classifier, reset_classifier

Loader = Iterable[Any]


class Trial:
    """Gives `network` a copy of its classifier for each group. The first group contains the others."""

    def __init__(
        self, network: nn.Module, groups: list[Group], normalisation: Normalisation, loader: Loader
    ) -> None:
        self.network, self.normalisation = network, normalisation
        if not class_count(network):
            raise EdtError("The model has no classifier. Set its num_classes, or end it in a Linear.")
        self.device = next(network.parameters()).device
        images, _ = next(_labelled(loader, self.device))
        with evaluating(network):
            self.classes = self._outputs(images).shape[1]
        self._arrange(groups, [0] * len(groups))

    def keep_only(self, position: int) -> None:
        """Go on with one group and its classifier."""
        self._arrange([self.groups[position]], [position])

    @torch.no_grad()
    def _arrange(self, groups: list[Group], sources: list[int]) -> None:
        """Start each group's classifier from the present one numbered in `sources`, if that is linear."""
        self.groups, self.orbit = groups, group_orbit(groups[0])
        members = [np.ones(self.orbit.size, bool), *(group.contains(groups[0]) for group in groups[1:])]
        flags = torch.tensor(np.stack(members), dtype=torch.float32, device=self.device)
        # (groups, views): each row averages over one group's orbit.
        self.averages = flags / flags.sum(1, keepdim=True)
        old = linear_classifier(self.network)
        reset_classifier(self.network, self.classes * len(groups))
        new = linear_classifier(self.network)
        if old is not None and new is not None and old.out_features % self.classes == 0:
            for name, parameter in new.named_parameters():
                if (weights := getattr(old, name)) is not None:
                    parameter.copy_(weights.unflatten(0, (-1, self.classes))[sources].flatten(0, 1))

    def _batches(self, loader: Loader) -> Iterator[tuple[Tensor, Tensor]]:
        for images, labels in _labelled(loader, self.device):
            if labels.min() < 0 or labels.max() >= self.classes:
                raise EdtError(
                    f"The model has {self.classes} outputs, but the labels run from {int(labels.min())} to "
                    f"{int(labels.max())}. Number the classes from 0, and set num_classes to match."
                )
            yield images, labels

    def _outputs(self, images: Tensor, width: int | None = None) -> Tensor:
        outputs = self.network(images)
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or width not in (None, outputs.shape[1]):
            raise EdtError(
                "The model must return just its classifier's (B, classes) logits. Outside timm, that is "
                "taken to be the last Linear that it registers. Turn off auxiliary and distilled outputs."
            )
        return outputs

    def _logits(self, views: Tensor) -> Tensor:
        """(B, groups, classes)."""
        return self._outputs(views, len(self.groups) * self.classes).float().unflatten(1, (-1, self.classes))

    def _loss(self, images: Tensor, labels: Tensor, fewest: int) -> Tensor:
        """Each image is shown in one random view, which trains every classifier whose group holds it."""
        normalisation = to_undo(self.normalisation, self.orbit, images)
        images, chances = normalisation.undo(images), self.averages.mean(0)
        numbers = torch.multinomial(chances, len(images), replacement=True)
        loss = torch.zeros((), device=self.device)
        for turned, same_shape in enumerate(self.orbit.by_shape(images)):
            rows = torch.isin(numbers, numbers.new_tensor(same_shape))
            if rows.sum() >= fewest:
                views = self.orbit.take(images[rows], numbers[rows], bool(turned))
                logits = self._logits(normalisation.apply(views))
                targets = labels[rows, None].expand(-1, len(self.groups))
                losses = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none")
                # Views are drawn unevenly. These weights make each classifier's loss a mean over its group.
                loss = loss + (losses * (self.averages / chances).T[numbers[rows]]).sum()
        return loss / (len(images) * len(self.groups))

    @torch.enable_grad()
    def train(self, loader: Loader, steps: int, lr: float) -> None:
        parameters = [parameter for parameter in self.network.train().parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(parameters, lr, fused=True)
        epochs = (batch for _ in range(steps) for batch in self._batches(loader))
        batch_size = 0
        for step, (images, labels) in enumerate(islice(epochs, steps)):
            batch_size = max(batch_size, len(images))
            optimiser.param_groups[0]["lr"] = lr * rate_share(step, steps)
            # Batch normalisation may refuse a lone image, so that is skipped, unless the batch size is 1.
            loss = self._loss(images, labels, fewest=min(batch_size, 2))
            if loss.requires_grad:
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
            # Inside a caller's autocast block, the cast weights would otherwise never see an update.
            torch.clear_autocast_cache()

    def validate(self, loader: Loader) -> tuple[np.ndarray, np.ndarray]:
        """(groups, N) whether each classifier, averaged over its orbit, is right; and the (N,) labels."""
        correct, all_labels = [], []
        with evaluating(self.network):
            for images, labels in self._batches(loader):
                normalisation = to_undo(self.normalisation, self.orbit, images)
                views = map(normalisation.apply, self.orbit.views(normalisation.undo(images)))
                pooled = torch.zeros((), device=self.device)
                for view, weights in zip(views, self.averages.T, strict=True):
                    pooled = pooled + self._logits(view) * weights[:, None]
                correct.append(pooled.argmax(2) == labels[:, None])
                all_labels.append(labels)
        return torch.cat(correct).T.cpu().numpy(), torch.cat(all_labels).cpu().numpy()


def _labelled(loader: Loader, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    empty = True
    for batch in loader:
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError(f"Each batch must be (images, labels), got {type(batch).__name__}.")
        images, labels = batch[0], torch.as_tensor(batch[1])
        check_images(images)
        if labels.is_floating_point() or labels.ndim != 1:
            raise EdtError(
                f"Labels must be (B,) class numbers, without Mixup; got {labels.dtype} {labels.shape}."
            )
        empty = False
        yield images.to(device), labels.to(device, torch.long)
    if empty:
        raise EdtError("A loader gave no batches. Check its data set, and drop_last.")
