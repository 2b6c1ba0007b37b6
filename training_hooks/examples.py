"""Labelled images at training size, and balanced batches of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edt_augment.algebra import row_ids
from edt_augment.toolkit import to_unit
from training_hooks.tasks import Task

Balance = Literal["class", "domain", "cell"]
# A covariance or a split-half gradient of fewer images is mostly noise.
FEWEST_PER_DOMAIN = 8
PIXELS_PER_EVALUATION_BATCH = 256 * 32 * 32


@dataclass(frozen=True)
class Batch:
    """
    Attributes:
        images: (B, C, H, W) floats in [0, 1].
        labels: (B,) class indices, or the examples' (B, K) targets if they have those.
        domains: (B,) indices.
        cells: (B, F) codes.
        rows: (B,) positions among the examples.
    """

    images: Tensor
    labels: Tensor
    domains: Tensor
    cells: Tensor
    rows: Tensor

    def by_domain(self) -> list[Tensor]:
        """The positions in the batch of each domain that it holds."""
        return list(
            self.domains.argsort(stable=True).split(self.domains.unique(return_counts=True)[1].tolist())
        )

    def joined(self, other: "Batch") -> "Batch":
        return Batch(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))

    def cropped(self, least_area: float, flip: bool) -> "Batch":
        """Each image randomly cropped, resized back and, with `flip`, mirrored half of the time."""
        if least_area == 1 and not flip:
            return self
        area, across, down, coin = torch.rand(4, len(self.images), device=self.images.device)
        side = (least_area + (1 - least_area) * area).sqrt()
        maps = torch.diag_embed(torch.stack([torch.where(flip & (coin < 0.5), -side, side), side], 1))
        shifts = (2 * torch.stack([across, down], 1) - 1) * (1 - side[:, None])
        grid = functional.affine_grid(torch.cat([maps, shifts[..., None]], 2), list(self.images.shape), False)
        images = functional.grid_sample(self.images, grid, padding_mode="border", align_corners=False)
        return replace(self, images=images.contiguous(memory_format=torch.channels_last))


@dataclass(frozen=True, eq=False)
class Examples:
    """
    Attributes:
        images: (N, C, H, W), uint8 or floats in [0, 1], in memory or mapped from a file.
        cells: (N, F) int64 codes; -1 where a value is not known.
        label_axis: the column of `cells` that is predicted. The others together are the domain.
        rows: which of the images belong to this set, if not all; `cells` then has one row for each of these.
        targets: (N, K) numbers, or a 0 or 1 for each tag, if the `task` is not classification. The label's
            code then only says what an image is matched on.
        unlabelled: more images to train on, whose label is -1.
    """

    images: Tensor
    cells: Tensor
    label_axis: int = 0
    rows: Tensor | None = None
    targets: Tensor | None = None
    task: Task = field(default_factory=Task)
    unlabelled: "Examples | None" = None

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def labels(self) -> Tensor:
        return self.cells[:, self.label_axis]

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def outputs(self) -> int:
        """How many numbers a model of these gives for an image."""
        return self.classes if self.targets is None else self.targets.shape[1]

    @cached_property
    def domains(self) -> Tensor:
        return torch.from_numpy(row_ids(np.delete(self.cells.numpy(), self.label_axis, axis=1) + 1))

    @property
    def domain_count(self) -> int:
        return int(self.domains.max()) + 1

    @cached_property
    def cell_ids(self) -> Tensor:
        return torch.from_numpy(row_ids(self.cells.numpy() + 1))

    @cached_property
    def one_per_cell(self) -> "Examples":
        """The first example of each cell, in the order of `cell_ids`."""
        return self.select(torch.from_numpy(np.unique(self.cell_ids.numpy(), return_index=True)[1]))

    def select(self, keep: Tensor) -> "Examples":
        """The examples that a mask or a list of positions picks. No image is copied."""
        rows = torch.arange(len(self)) if self.rows is None else self.rows
        targets = None if self.targets is None else self.targets[keep]
        return replace(self, cells=self.cells[keep], rows=rows[keep], targets=targets)

    def batch(self, positions: Tensor, device: torch.device | str = "cpu") -> Batch:
        images = self.images[positions if self.rows is None else self.rows[positions]].to(device)
        cells = self.cells[positions].to(device)
        return Batch(
            to_unit(images.contiguous(memory_format=torch.channels_last)),
            cells[:, self.label_axis] if self.targets is None else self.targets[positions].to(device),
            self.domains[positions].to(device),
            cells,
            positions,
        )

    def batches(self, device: torch.device) -> Iterator[Batch]:
        """All the examples, in order."""
        size = max(16, PIXELS_PER_EVALUATION_BATCH // self.images.shape[2:].numel())
        return (self.batch(part, device) for part in torch.arange(len(self)).split(size))


class Strata:
    """Draws members of given groups, each member of a group as often as any other."""

    def __init__(self, groups: Tensor) -> None:
        self.sizes = groups.bincount()
        self._order = groups.argsort(stable=True)
        self._starts = self.sizes.cumsum(0) - self.sizes

    def draw(self, groups: Tensor, generator: torch.Generator | None = None) -> Tensor:
        places = torch.rand(groups.shape, generator=generator, dtype=torch.float64) * self.sizes[groups]
        return self._order[self._starts[groups] + places.long()]


class BalancedBatches:
    """Draws positions among the examples, with replacement.

    "class" and "cell" make each of those equally likely. "domain" gives equal parts of a batch to as many
    domains as it has room for, and makes a domain's classes equally likely.
    """

    def __init__(self, examples: Examples, balance: Balance, size: int, seed: int) -> None:
        self._size = size
        self._generator = torch.Generator().manual_seed(seed)
        groups = examples.labels.unique(return_inverse=True)[1] if balance == "class" else examples.cell_ids
        self._rows = Strata(groups)
        self._cells_of_domain = Strata(examples.one_per_cell.domains) if balance == "domain" else None

    def draw(self) -> Tensor:
        if self._cells_of_domain is None:
            groups = torch.randint(len(self._rows.sizes), (self._size,), generator=self._generator)
        else:
            domains = torch.randperm(len(self._cells_of_domain.sizes), generator=self._generator)
            domains = domains[: max(2, self._size // FEWEST_PER_DOMAIN)]
            groups = self._cells_of_domain.draw(
                domains[torch.arange(self._size) % len(domains)], self._generator
            )
        return self._rows.draw(groups, self._generator)
