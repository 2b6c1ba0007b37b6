"""Finding the largest set of invariances that the labels allow."""

from collections.abc import Iterable, Iterator, Sized
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.errors import EdtError
from edt_augment.invariance.backbone import evaluating, linear_classifier, reset_classifier
from edt_augment.invariance.candidates import Candidates, subgroups
from edt_augment.invariance.group import Group
from edt_augment.invariance.group_orbits import group_orbit
from edt_augment.invariance.head import GInvariantHead
from edt_augment.invariance.model import InvariantModel
from edt_augment.invariance.normalisation import Normalisation, Statistic
from edt_augment.invariance.verdicts import Selection, judge

Loader = Iterable[Any]


def select_invariance(
    model: nn.Module,
    train_loader: Loader,
    val_loader: Loader,
    candidates: Candidates = ("rot90", "hflip", "rgb"),
    *,
    tolerance: float = 0.1,
    steps: int | None = None,
    lr: float = 1e-3,
    mean: Statistic = None,
    std: Statistic = None,
    verbose: bool = True,
) -> Selection:
    """Find the largest set of `candidates` that the labels allow, and train a model that is invariant to it.

    A copy of `model` gets one classifier for each subset of the candidates, and all are trained together. The
    most invariant subset that validates about as well as the best is chosen, and its classifier is trained on
    alone. A training step costs one plain pass; validation runs the whole orbit. `model` is left as it is.

    Args:
        model: a timm model, or any module that ends in a `Linear`, with one output per class.
        train_loader, val_loader: batches of (images, integer labels), without random flips or turns.
        candidates: names of image groups, or a mapping from your own names to `Group`s of one degree.
        tolerance: how much validation accuracy an invariance may cost in the first stage, where the more
            invariant classifiers learn more slowly. One that ruins a class is refused whatever it costs.
        steps: training steps in each of the two stages. By default three epochs, and at least 300.
        lr: AdamW's peak learning rate.
        mean, std: as for `GInvariantHead.swap`.
        verbose: print the table.
    """
    if isinstance(model, InvariantModel):
        raise EdtError("This model is already invariant. Pass the plain model, or this one's .backbone.")
    if steps is None:
        steps = max(300, 3 * len(train_loader)) if isinstance(train_loader, Sized) else 300
    if steps < 1 or not 0 <= tolerance < 1:
        raise EdtError(
            f"Need steps >= 1 and a tolerance in [0, 1), such as 0.1; got {steps} and {tolerance}."
        )
    if isinstance(train_loader, Iterator) or isinstance(val_loader, Iterator):
        raise TypeError("The loaders are read more than once: pass DataLoaders or lists, not iterators.")
    options = subgroups(candidates)
    normalisation = Normalisation.of(model, mean, std)
    network = deepcopy(model)
    classes = _count_classes(network, val_loader)

    _keep_classifiers(network, classes, [0] * len(options))
    trial = _Trial(network, list(options.values()), normalisation, classes)
    trial.train(train_loader, steps, lr)
    rows = judge(options, *trial.validate(val_loader), tolerance)
    chosen = next(position for position, row in enumerate(rows) if row.verdict == "chosen")

    group = options[rows[chosen].invariances]
    _keep_classifiers(network, classes, [chosen])
    final = _Trial(network, [group], normalisation, classes)
    final.train(train_loader, steps, lr)
    correct, _ = final.validate(val_loader)
    network.zero_grad()
    swapped = GInvariantHead.swap(network.eval(), group, mean=normalisation.mean, std=normalisation.std)
    selection = Selection(rows[chosen].invariances, group, swapped, float(correct.mean()), tuple(rows))
    if verbose:
        print(selection)
    return selection


def _batches(loader: Loader, network: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    device = next(network.parameters()).device
    empty = True
    for batch in loader:
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError(f"Each batch must be (images, labels), got {type(batch).__name__}.")
        images, labels = batch[0], torch.as_tensor(batch[1])
        if labels.is_floating_point() or labels.ndim != 1:
            raise EdtError(
                f"Labels must be (B,) class numbers, without Mixup; got {labels.dtype} {labels.shape}."
            )
        empty = False
        yield images.to(device), labels.to(device, torch.long)
    if empty:
        raise EdtError("A loader gave no batches. Check its data set, and drop_last.")


def _count_classes(network: nn.Module, loader: Loader) -> int:
    if getattr(network, "num_classes", None) == 0:
        raise EdtError("The model has no classifier. Create it with num_classes set.")
    with evaluating(network):
        return network(next(_batches(loader, network))[0]).shape[1]


@torch.no_grad()
def _keep_classifiers(network: nn.Module, classes: int, which: list[int]) -> None:
    """Keep those of the side-by-side classifiers numbered `which`. Any but linear ones start afresh."""
    old = linear_classifier(network)
    reset_classifier(network, classes * len(which))
    new = linear_classifier(network)
    if old is not None and new is not None:
        for name, parameter in new.named_parameters():
            if (source := getattr(old, name)) is not None:
                parameter.copy_(source.unflatten(0, (-1, classes))[which].flatten(0, 1))


@dataclass
class _Trial:
    """A network with one classifier per group, side by side. The first group contains the others."""

    network: nn.Module
    groups: list[Group]
    normalisation: Normalisation
    classes: int

    def __post_init__(self) -> None:
        device = next(self.network.parameters()).device
        self.orbit = group_orbit(self.groups[0]).to(device)
        inner = [group.contains(self.orbit.group) for group in self.groups[1:]]
        members = torch.tensor(np.stack([np.ones(self.orbit.size, bool), *inner]), device=device)
        # (groups, views): each row averages over one group's orbit.
        self.averages = members / members.sum(1, keepdim=True)

    def _logits(self, views: Tensor) -> Tensor:
        return self.network(views).float().unflatten(1, (len(self.groups), self.classes))

    def _batches(self, loader: Loader) -> Iterator[tuple[Tensor, Tensor, Normalisation]]:
        for images, labels in _batches(loader, self.network):
            if labels.min() < 0 or labels.max() >= self.classes:
                raise EdtError(
                    f"The model has {self.classes} outputs, but the labels run from {int(labels.min())} to "
                    f"{int(labels.max())}. Number the classes from 0, and set num_classes to match."
                )
            normalisation = self.normalisation.around(self.orbit, images)
            yield normalisation.undo(images), labels, normalisation

    def _loss(self, images: Tensor, labels: Tensor, normalisation: Normalisation) -> Tensor:
        """Each image is shown in one random view, which trains every classifier whose group holds it."""
        chances = self.averages.mean(0)
        views = torch.multinomial(chances, len(images), replacement=True)
        loss = torch.zeros((), device=images.device)
        shapes = self.orbit.by_shape(images)
        for same_shape in shapes:
            rows = torch.isin(views, views.new_tensor(same_shape))
            # Batch normalisation may refuse a lone image.
            if rows.sum() > 1 or len(images) == rows.sum():
                logits = self._logits(normalisation.apply(self.orbit.take(images[rows], views[rows])))
                targets = labels[rows, None].expand(-1, len(self.groups))
                losses = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none")
                # With these weights each classifier sees its own group's views evenly.
                loss = loss + (losses * (self.averages / chances).T[views[rows]]).sum()
        return loss / (len(images) * len(self.groups))

    def train(self, loader: Loader, steps: int, lr: float) -> None:
        parameters = [parameter for parameter in self.network.train().parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(parameters, lr, fused=True)
        epochs = (batch for _ in range(steps) for batch in self._batches(loader))
        for step, batch in enumerate(islice(epochs, steps)):
            progress = (step + 0.5) / steps
            optimiser.param_groups[0]["lr"] = lr * min(progress / 0.1, (1 - progress) / 0.9)
            loss = self._loss(*batch)
            if loss.requires_grad:
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            # Inside a caller's autocast block, the cast weights would otherwise never see an update.
            torch.clear_autocast_cache()

    def validate(self, loader: Loader) -> tuple[np.ndarray, np.ndarray]:
        """(groups, N) whether each classifier, averaged over its orbit, is right; and the (N,) labels."""
        correct, all_labels = [], []
        with evaluating(self.network):
            for images, labels, normalisation in self._batches(loader):
                pooled = torch.zeros((), device=images.device)
                for view, weights in enumerate(self.averages.T):
                    moved = self.orbit.take(images, torch.full_like(labels, view))
                    pooled = pooled + self._logits(normalisation.apply(moved)) * weights[:, None]
                correct.append(pooled.argmax(2) == labels[:, None])
                all_labels.append(labels)
        return torch.cat(correct).T.cpu().numpy(), torch.cat(all_labels).cpu().numpy()
