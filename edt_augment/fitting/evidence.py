"""One factor's training data: small images, grouped so that a group differs in that factor alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edt_augment.algebra import Factor, grouped, row_ids
from edt_augment.data.holding_out import hold_out, tied
from edt_augment.data.patches import Patches
from edt_augment.fitting.batches import in_batches

HELD_OUT_SHARE = 0.25
# Bounds the matches of a group with many values, which would otherwise grow with their square.
MOST_PARTNERS = 48


@dataclass(frozen=True, eq=False)
class Evidence:
    """
    Attributes:
        factors: all of the table's factors.
        axis: the position of the one being learned.
        images: (N, C, h, w) float16 in [0, 1], shrunk by averaging.
        points: the same images shrunk by picking pixels, so that each holds true colours.
        cells: (N, F) codes.
        groups: (N,) equal for rows that agree in everything but this factor.
        exact: whether the images of a group show the same thing, or are only alike as distributions.
        subjects: (N,) equal for images that are known to show one thing: a pair, copies, a patient.
        exact_cells: (N, F) as `cells`, but with the exact codes of continuous factors' numbers.
        patches: the images' centres at their own resolution, if they can be read.
    """

    factors: tuple[Factor, ...]
    axis: int
    images: Tensor
    points: Tensor
    cells: Tensor
    groups: Tensor
    exact: bool
    subjects: Tensor
    exact_cells: Tensor = None  # type: ignore[assignment]
    patches: Patches | None = None

    def __post_init__(self) -> None:
        if self.exact_cells is None:
            object.__setattr__(self, "exact_cells", self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def factor(self) -> Factor:
        return self.factors[self.axis]

    @property
    def channels(self) -> int:
        return self.images.shape[1]

    @property
    def values(self) -> Tensor:
        """(N,) each row's code for this factor."""
        return self.cells[:, self.axis]

    @cached_property
    def bag_of_row(self) -> Tensor:
        """(N,) each row's *bag*: the rows of one group that share a value."""
        return torch.from_numpy(row_ids(torch.stack([self.groups, self.values], 1).numpy()))

    @cached_property
    def _layout(self) -> tuple[Tensor, Tensor, Tensor]:
        order, starts = map(torch.from_numpy, grouped(self.bag_of_row.numpy()))
        return order, starts[:-1], starts.diff()

    @cached_property
    def bags(self) -> tuple[Tensor, ...]:
        """The rows in each bag. Bags are sorted by group, then by value."""
        order, _, sizes = self._layout
        return order.split(sizes.tolist())

    @cached_property
    def bag_values(self) -> Tensor:
        order, starts, _ = self._layout
        return self.values[order[starts]]

    @cached_property
    def matches(self) -> Tensor:
        """(M, 2) source and target bags that share a group, in both directions."""
        order, starts, _ = self._layout
        matches = [torch.empty(0, 2, dtype=torch.long)]
        sizes = self.groups[order[starts]].unique(return_counts=True)[1]
        for bags in torch.arange(len(starts)).split(sizes.tolist()):
            count = len(bags)
            shifts = torch.linspace(1, count - 1, min(count - 1, MOST_PARTNERS)).round().long()
            partners = bags[(torch.arange(count)[:, None] + shifts) % count]
            matches.append(torch.stack([bags[:, None].expand_as(partners), partners], -1).flatten(0, 1))
        return torch.cat(matches)

    def matches_between(self, source: int, target: int) -> Tensor:
        values = self.bag_values[self.matches]
        return self.matches[(values[:, 0] == source) & (values[:, 1] == target)]

    def spanning_links(self, root: int) -> Iterator[tuple[int, int]]:
        """Pairs of matched values that lead from `root` to every other, the best supported first."""
        size = len(self.factor)
        source, target = self.bag_values[self.matches].unbind(1)
        support = (source * size + target).bincount(minlength=size * size).view(size, size)
        support = support.minimum(support.T)
        best, via = support[root].clone(), torch.full((size,), root)
        waiting = torch.arange(size) != root
        for _ in range(size - 1):
            new = int((best * waiting).argmax())
            yield int(via[new]), new
            waiting[new] = False
            via[support[new] > best] = new
            best = best.maximum(support[new])

    def draw_matches(self, count: int) -> Tensor:
        """(count, 2) random matches."""
        return self.matches[torch.randint(len(self.matches), (count,))]

    def draw_rows(self, bags: Tensor) -> Tensor:
        """A random row from each of `bags`, in the same shape."""
        order, starts, sizes = self._layout
        return order[starts[bags] + (torch.rand(bags.shape) * sizes[bags]).long()]

    def draw_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """Random source rows, and for each a target row of the same group with another value."""
        source, target = self.draw_rows(self.draw_matches(count)).unbind(1)
        return source, target

    def select(self, rows: Tensor) -> "Evidence":
        images = self.images[rows]
        points = images if self.points is self.images else self.points[rows]
        patches = self.patches and self.patches.select(rows)
        columns = {name: getattr(self, name)[rows] for name in ("cells", "groups", "subjects", "exact_cells")}
        return replace(self, images=images, points=points, patches=patches, **columns)

    def moved(self, act: Callable[..., Tensor], old: Tensor, new: Tensor, pointwise: bool) -> "Evidence":
        """With `act(images, old, new)` for images. Only a `pointwise` action can be given picked pixels."""

        def acted_on(view: Tensor) -> Tensor:
            return in_batches(lambda *batch: act(*batch).half(), view, old, new)

        images, apart = acted_on(self.images), pointwise and self.points is not self.images
        return replace(self, images=images, points=acted_on(self.points) if apart else images)

    def split(self) -> tuple["Evidence", "Evidence | None"]:
        """A part to fit on, which still links every value, and a part to judge on if any can be spared."""
        subjects, groups, values = self.subjects.numpy(), self.groups.numpy(), self.values.numpy()
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        if self.exact:
            units = tied(subjects, groups)
            mask = hold_out(units, HELD_OUT_SHARE, rng, codes=values[:, None], groups={0: groups})
        else:
            mask = hold_out(subjects, HELD_OUT_SHARE, rng, strata=self.bag_of_row.numpy())
        held = torch.from_numpy(mask)
        if not held.any() or not len(self.select(held).matches):
            return self, None
        return self.select(~held), self.select(held)
