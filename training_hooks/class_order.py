"""Which value of the label each of a model's class indices stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.algebra import Value
from edt_augment.toolkit import UNKNOWN, listing
from training_hooks.labels import Labels
from training_hooks.scores import among

# An assumed order is tried on this many training images. Looking at more would stall a GPU.
IMAGES_TRIED = 256


class ClassOrder(Labels):
    """The order that the user gave or, where it is evident, the label's own.

    Args:
        changed: the factors that are filled. A label among them is never rewritten on a guess.
    """

    def __init__(self, augmenter: Augmenter, classes: Sequence[Value] | None, changed: Sequence[str]) -> None:
        super().__init__(augmenter)
        self.classes, self.changed = classes, changed
        self._codes: Tensor | None = None
        self._tried = self._fitting = 0

    def codes(self, device: torch.device) -> Tensor:
        """The label's code for each class index."""
        factor = self.augmenter.factors[self.axis]
        # Far more misses than a reader's mistakes explain.
        contradicted = self._tried >= IMAGES_TRIED / 8 and self._fitting < 0.7 * self._tried
        if contradicted or (self._codes is None and self.classes is None and not self._is_evident()):
            raise EdtError(
                f"It is unclear which class index stands for which of {listing(factor.values)}. "
                + "In that order, many training images are in cells that the fit never saw. " * contradicted
                + "List them in your order, as in classes=dataset.classes."
            )
        if self._codes is None:
            codes = list(map(factor.code, factor.values if self.classes is None else self.classes))
            if sorted(codes) != list(range(len(factor))):
                raise EdtError(
                    f"classes must list each value of {factor.name!r} once: {listing(factor.values)}."
                )
            self._codes = torch.tensor(codes)
        self._codes = self._codes.to(device)
        return self._codes

    def targets(self, labels: Any, count: int) -> Tensor:
        if not are_indices(labels):
            raise EdtError("The batch's labels must be a tensor of class indices, one for each image.")
        return labels

    def cells(self, targets: Tensor, others: Mapping[int, Tensor]) -> dict[int, Tensor]:
        return {self.axis: self.encoded(targets)}

    def encoded(self, targets: Tensor) -> Tensor:
        # As a byte, -1 would be 255.
        codes, indices = self.codes(targets.device), targets.long()
        if indices.is_cpu and not ((indices >= UNKNOWN) & (indices < len(codes))).all():
            raise EdtError(
                f"The batch's labels must be class indices from 0 to {len(codes) - 1}, or -1 for no label."
            )
        return codes[indices].where(indices >= 0, UNKNOWN)

    def decoded(self, codes: Tensor, like: Tensor) -> Tensor:
        return self.codes(like.device).argsort()[codes.to(like.device)]

    def try_on(self, labels: Any, sources: Mapping[int, Tensor]) -> None:
        """Note whether the label's own order puts these training images in cells that the fit saw."""
        settled = self.classes is not None or self._tried >= IMAGES_TRIED or torch.compiler.is_compiling()
        if settled or len(self.augmenter.labels) != 1 or not are_indices(labels):
            return
        if all(self._own_order()):
            self._tried = self._fitting = IMAGES_TRIED
            return
        columns = {axis: self.augmenter.factors[axis].coarse(codes) for axis, codes in sources.items()}
        columns[self.axis] = labels
        cells = np.column_stack([column.numpy(force=True) for column in columns.values()])
        cells = cells[(cells >= 0).all(1)]
        self._tried += len(cells)
        self._fitting += int(among(cells, self.augmenter.grid.seen[:, list(columns)]).sum())

    def _is_evident(self) -> bool:
        is_rewritten = self.augmenter.labels[0] in self.changed
        return (all if is_rewritten else any)(self._own_order())

    def _own_order(self) -> tuple[bool, bool]:
        """Whether the values are 0, 1, 2 and so on, and whether they are sorted as ImageFolder sorts."""
        names = [str(value) for value in self.augmenter.factors[self.axis].values]
        return names == [str(index) for index in range(len(names))], names == sorted(names)


def are_indices(labels: Any) -> bool:
    return isinstance(labels, Tensor) and labels.ndim == 1 and not labels.is_floating_point()
