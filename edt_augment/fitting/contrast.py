"""How much of an image's own structure a map of colours wipes out.

An *edge* is two nearby pixels of different colour. An honest change may weaken edges, most of all by
darkening, but one that turns a painting white leaves none.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from edt_augment.families.base import Act
from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.judge import Score

# A fit tries to leave every edge this share of its strength.
LEAST_KEPT = 1 / 3
# An image is erased if it loses half of even this. An action may erase this share of one value's images.
BARELY_KEPT, MOST_ERASED = 0.2, 0.1
JUDGED_IMAGES, JUDGED_EDGES = 256, 32
# An edge this strong counts in full, and one this faint is hardly seen.
STRONG, FAINT = 0.1, 0.01
CANDIDATES = 8


def strengths(ends: Tensor) -> Tensor:
    """(B, C, 2, ...) pairs of colours to (B, ...) distances."""
    return ((ends[:, :, 0] - ends[:, :, 1]).square().sum(1) + 1e-8).sqrt()


@dataclass(frozen=True)
class Edges:
    """
    Attributes:
        places: the pixels' (B, 2, images, edges) rows and columns.
        ends: (B, C, 2, images, edges) the colours there.
        darkening: (B,) how much darker the target's highlights are than the source's, at most 1.
    """

    places: tuple[Tensor, Tensor]
    ends: Tensor
    darkening: Tensor

    @classmethod
    def draw(cls, evidence: Evidence, rows: Tensor, target: Tensor, count: int) -> "Edges":
        """`count` edges in each of (B, images) `rows`, which are to move to (B,) codes."""
        points, shape = evidence.points, (len(rows), 1, rows.shape[1], CANDIDATES * count)
        places = []
        for length in points.shape[2:]:
            reach, start = max(length // 16, 1), torch.randint(length, shape)
            end = (start + torch.randint(-reach, reach + 1, shape)).clamp(0, length - 1)
            places.append(torch.cat([start, end], 1))
        image = rows[:, None, :, None]
        ends = points[image, :, places[0], places[1]].float().movedim(-1, 1)
        chosen = strengths(ends).clamp_max(STRONG).square().flatten(0, 1).multinomial(count, replacement=True)
        chosen = chosen.view(*shape[:3], count)
        down, across = (each.take_along_dim(chosen, -1) for each in places)
        white = _highlights(evidence)
        darkening = (white[target] / white[evidence.values[rows[:, 0]]]).clamp_max(1)
        return cls((down, across), ends.take_along_dim(chosen[:, None], -1), darkening)

    def lost(self, moved: Tensor, least: float = LEAST_KEPT) -> Tensor:
        """(B, images): from 0, if every edge in the moved `ends` keeps the share `least`, to 1 if all go."""
        before = strengths(self.ends)
        wanted = least * self.darkening[:, None, None] * before
        return ((1 - strengths(moved) / wanted).relu() * (before > FAINT)).mean(-1)


class Erasure:
    """Refuses an action that wipes out the edges of real images, moved to any other value."""

    def __init__(self, evidence: Evidence) -> None:
        rows = torch.randperm(len(evidence))[:JUDGED_IMAGES]
        present, own = evidence.values.unique(return_inverse=True)
        others = own[rows] + torch.randint(1, max(len(present), 2), rows.shape)
        self.images, self.source = evidence.points[rows], evidence.values[rows]
        self.target = present[others % len(present)]
        self.edges = Edges.draw(evidence, rows[:, None], self.target, JUDGED_EDGES)

    def erased(self, act: Act) -> Tensor:
        """Whether each image is."""
        moved, (down, across) = in_batches(act, self.images, self.source, self.target), self.edges.places
        ends = moved[torch.arange(len(moved))[:, None, None, None], :, down, across].movedim(-1, 1)
        return self.edges.lost(ends, BARELY_KEPT)[:, 0] > 0.5

    def veto(self, act: Act, score: Score, baseline: Score) -> Score:
        """`score`, or one that is no better than doing nothing. The action must leave pixels in place."""
        erased, moved = self.target.bincount(self.erased(act).float()), self.target.bincount()
        # One image can be unlucky in its edges.
        if (erased <= 1 + MOST_ERASED * moved).all():
            return score
        return replace(score, value=max(score.value, baseline.value), erases=True)


def _highlights(evidence: Evidence) -> Tensor:
    """(V,) how bright the brightest twentieth of each value's typical image is."""
    step = max(min(evidence.points.shape[2:]) // 12, 1)
    tops = evidence.points[:, :, ::step, ::step].float().mean(1).flatten(1).quantile(0.95, dim=1)
    logs = torch.zeros(len(evidence.factor))
    return logs.scatter_reduce(0, evidence.values, (tops + FAINT).log(), "mean", include_self=False).exp()
