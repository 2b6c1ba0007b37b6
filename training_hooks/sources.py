"""Which cells a batch's images came from, before filling."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.toolkit import UNKNOWN, code_column, require_known_names

# What `cross_entropy` skips by default.
IGNORED = -100


@dataclass
class Sources:
    """
    Attributes:
        images: (B, C, H, W), as they came but not normalised.
        values: the batch's values, by factor name.
        labels: the labels that the model trains on: B, or 2B if the originals follow the changed images.
        found: the codes that filling was given or has read, by axis.
        unlabelled: (B,) whether an image has no label; None in a loop that has had no such image.
    """

    augmenter: Augmenter
    images: Tensor
    values: Mapping[str, Any]
    labels: Any = None
    found: Mapping[int, Tensor] = field(default_factory=dict)
    unlabelled: Tensor | None = None

    @property
    def unlabelled_rows(self) -> Tensor | None:
        """`unlabelled`, for each of the `labels`."""
        return (
            None if self.unlabelled is None else self.unlabelled.repeat(len(self.labels) // len(self.images))
        )

    def for_the_loss(self, key: Any) -> dict[Any, Tensor]:
        """The labels under `key`, if any must change so that `cross_entropy` skips them."""
        rows = self.unlabelled_rows
        return {} if rows is None else {key: self.labels.masked_fill(rows, IGNORED)}

    def codes(self, axes: Iterable[int]) -> dict[int, Tensor]:
        """The (B,) codes in the grid of those of `axes` that are given or can be read."""
        augmenter, wanted = self.augmenter, set(axes)
        codes = {axis: column for axis, column in self.found.items() if axis in wanted}
        require_known_names(self.values, set(augmenter.learned), augmenter.grid)
        for axis in wanted - codes.keys():
            factor = augmenter.factors[axis]
            read = partial(self._read, axis) if factor.name in augmenter.learned else None
            if (given := self.values.get(factor.name)) is not None:
                codes[axis] = code_column(factor, given, len(self.images), self.images.device, read)
            elif read:
                codes[axis] = read()
        return {axis: augmenter.factors[axis].coarse(column) for axis, column in codes.items()}

    def _read(self, axis: int) -> Tensor:
        return self.augmenter.applier.read_batch(self.images, [axis])[axis]

    @property
    def may_be_mixed(self) -> bool:
        """Whether the labels are shares of the classes, as Mixup makes them."""
        return isinstance(self.labels, Tensor) and self.labels.ndim == 2 and self.labels.shape[1] > 1

    def unless_mixed(self, given: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """The `given` codes; but after Mixup they may be the fainter image's, so they are read."""
        if not self.may_be_mixed:
            return dict(given)
        is_whole = ((self.labels == 0) | (self.labels == 1)).all().to(self.images.device)
        return {axis: codes.where(is_whole, self._read(axis)) for axis, codes in given.items()}

    def lesson(self, sizes: Mapping[str, int]) -> tuple[Tensor, dict[str, Tensor]]:
        """The class indices and the source codes, for a `CompositionalHead` with these domain factors."""
        if not isinstance(self.labels, Tensor) or self.labels.ndim not in (1, 2):
            raise EdtError(
                "The head needs the batch's labels: a tensor of class indices, one for each image."
            )
        axes = {name: self.augmenter.grid.axis(name) for name in sizes}
        labels = self.labels.reshape(len(self.labels), -1)
        # After Mixup in the loader, the batch's values may be those of the fainter of two images.
        is_mixed = self.may_be_mixed
        codes = (Sources(self.augmenter, self.images, {}) if is_mixed else self).codes(axes.values())
        for name, axis in axes.items():
            if len(self.augmenter.factors[axis]) != sizes[name]:
                raise EdtError(f"The head and the hook differ on {name!r}. Give both the same augmenter.")
            if axis not in codes and is_mixed:
                raise EdtError(f"The head cannot tell the {name!r} of mixed images. Apply Mixup after fill.")
            if axis not in codes:
                raise EdtError(
                    f"The head needs each image's {name!r}, which this augmenter cannot read. Put it in the "
                    f"batch, as in (image, label, {{{name!r}: value}}), or leave it out of swap's factors=."
                )
        if not is_mixed:
            indices = labels[:, 0].round() if labels.is_floating_point() else labels[:, 0]
        else:
            # Only an image that is nearly whole has one class and one domain.
            share, indices = labels.max(1)
            indices = torch.where(share > 0.75, indices, UNKNOWN)
        if (rows := self.unlabelled_rows) is not None:
            indices = indices.masked_fill(rows, UNKNOWN)
        repeats = len(labels) // len(self.images)
        return indices, {name: codes[axis].repeat(repeats) for name, axis in axes.items()}
