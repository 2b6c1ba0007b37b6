"""Patches of two values that can be compared: of the same things, or of the same mix of cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from edt_augment.data.patches import Patches
from edt_augment.families import Family
from edt_augment.families.base import Stage
from edt_augment.families.chain import Chain
from edt_augment.families.detail import DetailFamily
from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.evidence import Evidence

# With more pairs of values than this, only enough of them are compared to connect all the values.
MOST_LINKS = 10
FEWEST_PATCHES = 8
# The patches of each side, and the pairs of values, that a glance takes.
GLANCE, GLANCED_LINKS = 128, 24
SMALLEST_SIDE = 12
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Link:
    """
    Attributes:
        arrived: (n, C, h, w) patches of the source, after the chain's other parts.
        real: as many of the target, row for row from the same group.
    """

    source: int
    target: int
    arrived: Tensor
    real: Tensor

    def moved(self, family: Family, drawn: bool) -> Tensor:
        """`arrived` after one more action."""
        count = len(self.arrived)
        columns = [torch.full((count,), self.source), torch.full((count,), self.target)]
        return in_batches(family, self.arrived, *columns, *[evenly(count)] * drawn, size=32)


def evenly(count: int) -> Tensor:
    """Numbers in [0, 1), of which any first few are well spread. They leave the fit's random stream alone."""
    return (torch.arange(1, count + 1, dtype=torch.float64) * GOLDEN).frac().float()


def on_patches(family: Family, patches: Patches) -> Family | None:
    """The parts of a family that can act on these patches as they act on the centres of whole images."""
    height, width = patches.shape
    whole = patches.areas[1] <= height * width
    parts = [
        part.at_native_scale() if isinstance(part, DetailFamily) else part
        for part in family.parts
        if whole or part.stage not in (Stage.CONTENT, Stage.LIGHT)
    ]
    return Chain(parts) if parts else None


def glance(evidence: Evidence, earlier: Family | None) -> list[Link]:
    """A few patches of a few pairs of values; none if the images are too small to have detail."""
    if evidence.patches is None or min(evidence.patches.shape) < SMALLEST_SIDE:
        return []
    return links_of(evidence, earlier, GLANCE, GLANCED_LINKS)


def links_of(evidence: Evidence, earlier: Family | None, budget: int, most: int | None = None) -> list[Link]:
    """Each link is followed by its reverse.

    Args:
        earlier: what has been done to an image before its detail is changed.
        budget: about how many patches of each side all the links have together.
        most: keep only this many pairs of values.
    """
    patches, links = evidence.patches, []
    assert patches is not None
    pairs = _value_pairs(evidence)
    pairs = [pairs[i] for i in evenly(len(pairs)).argsort()[:most]]
    for source, target in pairs:
        rows = _matched_rows(evidence, (source, target), max(budget // len(pairs), FEWEST_PATCHES))
        first, second = (patches[each] for each in rows)
        # Only now: the images' sizes are known once some have been read.
        family = earlier and on_patches(earlier, patches)
        for link in Link(source, target, first, second), Link(target, source, second, first):
            links.append(replace(link, arrived=link.moved(family, drawn=False)) if family else link)
    return links


def _value_pairs(evidence: Evidence) -> Sequence[tuple[int, int]]:
    if not len(evidence.matches):
        return []
    matched = {(s, t) for s, t in evidence.bag_values[evidence.matches].unique(dim=0).tolist()}
    if len(matched) <= 2 * MOST_LINKS:
        return sorted(pair for pair in matched if pair[0] < pair[1])
    return [pair for pair in evidence.spanning_links(len(evidence.factor) // 2) if pair in matched]


def _matched_rows(evidence: Evidence, pair: tuple[int, int], count: int) -> tuple[Tensor, Tensor]:
    """A smaller count gives a part of a larger one's rows, so that few images are read twice."""
    matches = evidence.matches_between(*pair)
    matches = matches[evenly(len(matches)).argsort()[:count]]
    firsts, seconds = [], []
    for old, new in matches.tolist():
        first, second = (
            rows[evenly(len(rows)).argsort()] for rows in (evidence.bags[old], evidence.bags[new])
        )
        each = min(len(first), len(second), count // len(matches))
        firsts.append(first[:each])
        seconds.append(second[:each])
    return torch.cat(firsts), torch.cat(seconds)
