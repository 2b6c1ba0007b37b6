"""Which cells a batch's images came from, before filling."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from edt_augment import Augmenter, EdtError
from edt_augment.toolkit import UNKNOWN, code_column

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
        if not self.values.keys() >= set(augmenter.learned):
            # Other keys are welcome, unless one may be a misspelling of what is missing.
            for name in self.values:
                augmenter.grid.axis(name)
        for axis in wanted - codes.keys():
            if (given := self.values.get(augmenter.factors[axis].name)) is not None:
                codes[axis] = code_column(
                    augmenter.factors[axis], given, len(self.images), self.images.device
                )
        readable = [axis for axis in augmenter.actions.axes if axis in wanted - codes.keys()]
        codes |= augmenter.applier.read_batch(self.images, readable) if readable else {}
        return {axis: augmenter.factors[axis].coarse(column) for axis, column in codes.items()}

    def lesson(self, sizes: Mapping[str, int]) -> tuple[Tensor, dict[str, Tensor]]:
        """The class indices and the source codes, for a `CompositionalHead` with these domain factors."""
        if not isinstance(self.labels, Tensor) or self.labels.ndim not in (1, 2):
            raise EdtError(
                "The head needs the batch's labels: a tensor of class indices, one for each image."
            )
        axes = {name: self.augmenter.grid.axis(name) for name in sizes}
        labels = self.labels.reshape(len(self.labels), -1)
        # After Mixup in the loader, the batch's values may be those of the fainter of two images.
        is_mixed = labels.shape[1] > 1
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
        if self.unlabelled is not None:
            indices = indices.masked_fill(self.unlabelled_rows, UNKNOWN)  # type: ignore[arg-type]
        repeats = len(labels) // len(self.images)
        return indices, {name: codes[axis].repeat(repeats) for name, axis in axes.items()}
