"""A Dataset over every cell that an augmenter can reach."""

import copy
import math
import os
import sys
from collections.abc import Callable, Sequence
from itertools import starmap
from random import Random
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils.data import Dataset, random_split

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, warn_of
from edt_augment._support.formats import to_unit_tensor
from edt_augment.algebra import row_ids
from edt_augment.applying import Draw
from edt_augment.augmenter import Augmenter, as_augmenter
from edt_augment.data import SplitSpec, open_images
from edt_augment.data.columns import encode
from edt_augment.data.holding_out import copy_ids, hold_out, tied
from edt_augment.data.images import image_of
from edt_augment.filled.epochs import Epochs
from edt_augment.filled.filler import Cell, Filler
from edt_augment.filled.labels import Labeller
from edt_augment.filled.pipelines import transformed, transformed_with
from edt_augment.filled.schedule import EvenSchedule, WeightedSchedule, Weights, cell_weights
from edt_augment.filled.tables import read_image, table_for
from edt_augment.filled.targets import (
    Target,
    class_names,
    find_targets,
    moved_target,
    own_target,
    read_target,
    size_of,
)

# An epoch grows to hold every cell once, unless that makes it this many times the data's length.
_MOST_GROWTH = 10
# Copies are found by their pixels, and a JPEG file is quicker to decode small.
_COMPARED_SIDE = 64


class FilledDataset(Dataset):
    """Yields `(image, label)` from every reachable cell equally often, seen or not.

    A missing cell's images are made from real ones in the nearest seen cells. Each pass of a DataLoader
    draws afresh, and one seed repeats a run; `set_epoch` pins the draws to an epoch's number.

    Where images have boxes, masks or keypoints, those take the label's place, as torchvision's detectors
    take them. They follow any warp, and go through `transform` with the image.

    Args:
        dataset: anything that `fit` takes as images. Images come out in the form they have there, and files
            as PIL images, or as float tensors where PIL cannot hold them.
        augmenter: an augmenter, or the path of its file.
        table: the factors of each image in `dataset`.
        transform: a torchvision or albumentations pipeline, applied last.
        weights: how often to visit cells, as `{factor: {value: weight}}`, `{cell tuple: weight}` or a
            function of a cell's `{factor: value}`. What a dict does not name has weight 1.
        length: the samples in an epoch. By default that of `dataset`, rounded up to a multiple of the cells.
        split: the rows for training, as in "split=0", where the table leaves that unclear.

    Attributes:
        factors: the grid's axes.
        classes: for an annotated data set, the name of each number in `labels` or in a mask.
        rows: the positions in `dataset` of the images that are used.
        notes: the rows that were left out, and why.
    """

    def __init__(
        self,
        dataset: Any,
        augmenter: Augmenter | str | os.PathLike[str],
        table: Any,
        transform: Callable[..., Any] | None = None,
        *,
        weights: Weights | None = None,
        length: int | None = None,
        seed: int = 0,
        split: SplitSpec = None,
    ) -> None:
        self.transform, self.seed = transform, seed
        self._source = open_images(dataset)
        augmenter = as_augmenter(augmenter)
        filler = Filler(augmenter, table_for(augmenter, self._source, table, split))
        self._label = Labeller(self._source, filler)
        self._annotations, self._has_own_targets = find_targets(self._source, filler)
        self.classes = class_names(self._annotations)
        self.factors, self.notes = filler.table.factors, filler.table.notes
        self.notes += () if self._has_own_targets else self._label.notes
        warn_of(self.notes)
        if length is not None:
            if length < 1:
                raise EdtError(f"length is the number of samples in an epoch, so it cannot be {length}.")
            limits.require_at_most(limits.MAX_ROWS, length, "An epoch", "samples", "Run more epochs instead.")
        by_cell = None if weights is None else cell_weights(weights, filler.grid, filler.reach)
        self._schedule_cells(filler, by_cell, length)

    def _schedule_cells(self, filler: Filler, weights: np.ndarray | None, length: int | None) -> None:
        self._filler, self._weights, self._given_length = filler, weights, length
        self.rows = filler.table.rows
        cells, rows = filler.reach.size, len(self.rows)
        if length is None:
            length = -(-rows // cells) * cells if cells <= _MOST_GROWTH * rows else rows
        self._epochs = Epochs(length)
        self._schedule = (
            EvenSchedule(cells, self.seed)
            if weights is None
            else WeightedSchedule(weights, length, self.seed)
        )

    def __len__(self) -> int:
        # All that random_split asks of a Dataset is its length, so it can be stopped only here.
        if sys._getframe(1).f_code is random_split.__code__:
            raise EdtError(
                "random_split would put samples made from one image in both parts. "
                "Use `train, validation = dataset.split(0.2)`, which divides the source images."
            )
        return self._epochs.length

    def split(
        self, share: float, *, by: Sequence[Any] | None = None
    ) -> tuple["FilledDataset", "FilledDataset"]:
        """A training part and a held-out part, which have no source image in common.

        Copies of an image stay together, and so do the images of one patient or slide that the table names.
        The held-out part gives the same samples in every pass. Every image is read once, to find the copies.

        Args:
            share: of each seen cell's images, to hold out; at most 0.5.
            by: a value for each image. Images with equal values stay together too.
        """
        table = self._filler.table
        if not 0 < share <= 0.5:
            raise EdtError(
                f"share is the part to hold out, above 0 and at most 0.5, so it cannot be {share}."
            )
        if table.is_generated.any():
            raise EdtError("This table holds images that edt-fill made from others. Split the original data.")
        ids = table.subject_ids
        if by is not None:
            groups = None if isinstance(by, str) or len(by) != len(self._source) else encode(by)
            if groups is None:
                raise EdtError("by needs one value for each image, as in by=table['patient'].")
            ids.append(groups.codes[self.rows])
        ids.append(copy_ids(self._source.read(row, at_least=_COMPARED_SIDE) for row in self.rows.tolist()))
        cells = row_ids(table.codes)
        # Cells too small to give their share are pooled.
        strata = np.where(np.bincount(cells)[cells] * share >= 2, cells + 1, 0)
        held = hold_out(tied(*ids), share, np.random.default_rng(abs(self.seed)), strata=strata)
        if not (held & table.is_scorable).any():
            raise EdtError("Too few images are independent of the others to hold any out. Add more data.")
        training, validation = self._part(~held), self._part(held & table.is_scorable)
        validation.set_epoch(0)
        return training, validation

    def _part(self, keep: np.ndarray) -> "FilledDataset":
        whole, weights = self._filler, self._weights
        filler = Filler(whole.augmenter, whole.table.select(keep))
        if weights is not None:
            # A part's cells are among the whole's, and in the same order.
            weights = weights[filler.reach.has_codes(whole.reach.cells(), range(len(self.factors)))]
        part = copy.copy(self)
        part._schedule_cells(
            filler, weights, self._given_length and math.ceil(self._given_length * keep.mean())
        )
        return part

    def set_epoch(self, epoch: int) -> None:
        """From now on each sample depends on `seed`, `epoch` and its index alone, in every process."""
        self._epochs.set(epoch)

    def describe(self, index: int) -> dict[str, Any]:
        """The `factors` of `self[index]`, its `source` row in the dataset, and whether it is `generated`."""
        step, filler = self._epochs.single_step(index, fetch=False), self._filler
        cell, source = self._plan(step)
        return {
            "factors": filler.values(source, cell, self._action(step, source, cell)),
            "source": int(filler.table.rows[source]),
            "generated": filler.changes(source, cell),
        }

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._samples([self._epochs.single_step(index, fetch=True)])[0]

    def __getitems__(self, indices: list[int]) -> list[tuple[Any, Any]]:
        return self._samples([self._epochs.step(index, fetch=True) for index in indices])

    def _plan(self, step: int) -> tuple[Cell, int]:
        number, visit = self._schedule[step]
        cell = self._filler.reach[number]
        return cell, self._filler.source_for(cell, visit, self.seed)

    def _action(self, step: int, source: int, cell: Cell) -> Draw:
        return self._filler.action(source, cell, Random(f"{self.seed} {step}"))

    def _samples(self, steps: list[int]) -> list[tuple[Any, Any]]:
        filler = self._filler
        samples: list[Any] = [None] * len(steps)
        finishes: dict[int, tuple[bool, Target | None, Any]] = {}

        def job(position: int, step: int) -> tuple[Any, Draw]:
            cell, source = self._plan(step)
            row, action = int(filler.table.rows[source]), self._action(step, source, cell)
            item = self._source.dataset[row]
            # A Hugging Face dataset's images are read as files.
            image = image_of(item) if self._source.dataset is self._source.items else None
            kept = self._keeps_its_form(image)
            image = image if kept else read_image(filler.augmenter, self._source, row)
            target = self._target(row, item, image, action)
            label = self._label(filler, source, cell, action, item) if target is None else None
            finishes[position] = kept, target, label
            return image, action

        # One at a time, so that a batch of large photographs is never held at its full size.
        for position, image in filler.augmenter.applier.apply_each(starmap(job, enumerate(steps))):
            kept, target, label = finishes.pop(position)
            image = image if kept else _as_loaded(image)
            if self.transform is None:
                samples[position] = image, label if target is None else target
            elif target is None:
                samples[position] = transformed(self.transform, image), label
            else:
                samples[position] = transformed_with(self.transform, image, target)
        return samples

    def _target(self, row: int, item: Any, image: Any, action: Draw) -> Target | None:
        """The boxes, masks and keypoints that go with `image` once `action` has changed it, if it has any."""
        if self._annotations is None and not self._has_own_targets:
            return None
        size, filler = size_of(image), self._filler
        with self._source.naming(row):
            placement = filler.placement(image, size, action)
            if self._annotations is not None:
                return read_target(self._annotations, self._source.listed_row(row), size, placement)
            target = own_target(item, size)
            if target is None:
                raise EdtError("Its target has no boxes or masks, as others do. Give it empty ones.")
            return target if placement is None else moved_target(target, placement, size)

    def _keeps_its_form(self, image: Any) -> bool:
        """Files, and grey PIL images among colour ones, are converted as they were for the fit."""
        if isinstance(image, PIL.Image.Image):
            return self._filler.augmenter.channels != 3 or PIL.Image.getmodebase(image.mode) != "L"
        return isinstance(image, np.ndarray | torch.Tensor)


def _as_loaded(array: np.ndarray) -> PIL.Image.Image | torch.Tensor:
    if array.dtype == np.uint8 and array.shape[2] in (1, 3):
        return PIL.Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
    return to_unit_tensor(array)
