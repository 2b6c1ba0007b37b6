"""A batch's labels where they are no class indices: numbers, or a 0 or 1 for each tag."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.algebra import Value
from edt_augment.data import NO_TAG
from edt_augment.toolkit import UNKNOWN, code_column, listing, value_column
from training_hooks.labels import Labels
from training_hooks.tasks import tag_to_score


class LabelForm(Labels):
    """
    Attributes:
        names: what each column of the labels stands for: a label, or a tag.
    """

    def __init__(self, augmenter: Augmenter, classes: Sequence[Value] | None) -> None:
        super().__init__(augmenter)
        self._grid = augmenter.grid
        self._axes = list(map(self._grid.axis, augmenter.labels))
        self._labels = [augmenter.factors[axis] for axis in self._axes]
        self._tags = next((label for label in self._labels if label.kind == "tags"), None)
        self.names: list[Value] = list(augmenter.labels)
        if self._tags is not None:
            tags = self._tags.values if classes is None else classes
            self.names = [tag for tag in tags if tag != NO_TAG]
            # The last is for an image with no tag. If the fit had none, it is in no seen cell.
            untagged = self._tags.code(NO_TAG) if NO_TAG in self._tags else len(self._tags)
            self._tag_codes = np.array([*map(self._tags.code, self.names), untagged])

    def targets(self, labels: Any, count: int) -> Tensor:
        """(count, len(names)). The default collate function makes a list of tensors of a tuple."""
        if isinstance(labels, list | tuple) and labels and all(isinstance(each, Tensor) for each in labels):
            labels = torch.stack(list(labels), 1)
        if (
            not isinstance(labels, Tensor)
            or len(labels) != count
            or labels.numel() != count * len(self.names)
        ):
            each = "a number" if self._labels[0].scale else "a 0 or 1"
            raise EdtError(
                f"The batch's labels must be a tensor of shape ({count}, {len(self.names)}), with {each} for "
                f"each of {listing(self.names)}."
            )
        return labels.reshape(count, -1)

    def encoded(self, targets: Tensor) -> Tensor:
        factor = self._grid.factors[self.axis]
        if factor.scale is None:
            raise EdtError(f"Filling cannot change the tags {factor.name!r}. Leave them out of factors=.")
        return code_column(factor, targets, len(targets), targets.device)

    def decoded(self, codes: Tensor, like: Tensor) -> Tensor:
        return value_column(self._grid.factors[self.axis], codes, like, like.shape)

    def cells(self, targets: Tensor, others: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """NaN makes an image UNKNOWN."""
        numbers = targets.detach().cpu().double().numpy()
        if self._tags is not None:
            columns = [self._tag_cells(numbers > 0.5, others)]
        else:
            columns = [
                label.scale.bins(column) if label.scale else (column > 0.5).astype(np.int64)
                for label, column in zip(self._labels, numbers.T, strict=True)
            ]
        codes = torch.from_numpy(np.where(np.isnan(numbers).any(1), UNKNOWN, columns))
        return dict(zip(self._axes, codes, strict=True))

    def _tag_cells(self, ticks: np.ndarray, others: Mapping[int, Tensor]) -> np.ndarray:
        places, columns = np.nonzero(np.column_stack([ticks, ~ticks.any(1)]))
        tags = self._tag_codes[columns]
        cells = np.column_stack([tags, *(codes.numpy(force=True)[places] for codes in others.values())])
        return tags[tag_to_score(places, cells, self._grid.seen[:, [*self._axes, *others]])]
