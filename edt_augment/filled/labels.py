"""The label that goes with a generated image."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor
from edt_augment.applying import Draw
from edt_augment.data import NO_TAG, ImageSource
from edt_augment.data.targets import check_targets, class_numbers, target_of
from edt_augment.filled.filler import Cell, Filler

_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


class Labeller:
    """Labels a cell as the user's own data would, so that training and validation agree on each class.

    That is the Dataset's own target if its targets stand for the label, or else the table's number, or else
    the value's position in its factor. Tags and measurements are those of the source image. Several labels
    make a tuple.

    Attributes:
        notes: a sentence if the Dataset has targets that are not used.
    """

    def __init__(self, source: ImageSource, filler: Filler) -> None:
        table = filler.table
        self._axes = [table.grid.axis(name) for name in table.labels] or list(range(len(table.factors)))
        self._numbers = [_numbers(table.factors[axis]) for axis in self._axes]
        self._targets = check_targets(source, table)
        # Without a class there is nothing to tell what a Dataset's targets stand for.
        self._keeps_targets = set(table.labels) <= {*table.tags, *table.numbers} - {*filler.augmenter.learned}
        self.notes: tuple[str, ...] = ()
        if self._targets is not None:
            self._require_every_target(filler)
        elif not table.labels:
            _require_unchanged_targets(source, filler)
        elif not self._keeps_targets and target_of(source.dataset[int(table.rows[0])]) is not None:
            self.notes = ("The Dataset's targets do not stand for the label, so labels come from the table.",)

    def __call__(self, filler: Filler, source: int, cell: Cell, action: Draw, item: Any) -> Any:
        """The label of what `action` makes for `cell` from `source`, which is the Dataset's `item`."""
        table, row = filler.table, int(filler.table.rows[source])
        if self._keeps_targets and (target := target_of(item)) is not None:
            return target
        if self._targets is not None:
            code, source_code = cell[self._axes[0]], int(table.codes[source, self._axes[0]])
            self._targets.require(row, source_code, item)
            if code in self._targets.examples:
                return target_of(item) if code == source_code else self._targets.of(code)
        labels: list[Any] = []
        for axis, numbers in zip(self._axes, self._numbers, strict=True):
            factor = table.factors[axis]
            if factor.name in table.tags:
                hot = np.zeros(len(factor), np.float32)
                hot[filler.tags_of(source)] = 1
                hot = np.delete(hot, factor.code(NO_TAG)) if NO_TAG in factor else hot
                labels.append(torch.from_numpy(hot))
            elif factor.scale:
                labels.append(filler.values(source, cell, action)[factor.name])
            else:
                labels.append(numbers[cell[axis]])
        return labels[0] if len(labels) == 1 else tuple(labels)

    def _require_every_target(self, filler: Filler) -> None:
        """A class that only the augmenter knows has no target. Our number for it must not be another's."""
        assert self._targets is not None
        label, present = self._targets.label, self._targets.examples
        absent = [code for code in range(len(label)) if code not in present]
        made = absent and label.name in filler.augmenter.learned
        if made and any(self._targets.of(code) != self._numbers[0][code] for code in present):
            raise EdtError(
                f"The augmenter makes images of {label.values[absent[0]]!r}, for which the Dataset has no "
                "target. Add an image of that class, or give the images alone."
            )


def _require_unchanged_targets(source: ImageSource, filler: Filler) -> None:
    """Without a label each image keeps its target, which is wrong if that is a factor that gets changed."""
    for name in filler.augmenter.learned:
        targets = None
        with suppress(EdtError):
            targets = check_targets(source, replace(filler.table, labels=(name,)))
        if targets is not None and len(targets.examples) > 1:
            raise EdtError(
                f"The Dataset's targets follow {name!r}, which this augmenter changes, but it has no label. "
                f"Fit it again and name the label, as in label={name!r}."
            )


def _numbers(factor: Factor) -> list[Any]:
    """As `class_numbers`, but values such as 0.5 and 1.5 stay what they are too."""
    texts = [str(value) for value in factor.values]
    if all(map(_DECIMAL.fullmatch, texts)):
        numbers = list(map(float, texts))
        if len(set(numbers)) == len(numbers) and not all(number.is_integer() for number in numbers):
            return numbers
    return class_numbers(factor)
