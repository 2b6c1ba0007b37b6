"""What a colour map must do besides matching the data: compose, and leave the subject visible."""

import torch
from torch import Tensor

from edt_augment.families.base import Act
from edt_augment.fitting.colour.objectives import smooth_size
from edt_augment.fitting.contrast import Edges
from edt_augment.fitting.evidence import Evidence

LAW_WEIGHT = 0.1
# Any lost edge costs a little. An image that loses more than `SPARE` of them costs more than a match gains.
EDGE_WEIGHT, IMAGE_WEIGHT, SPARE = 0.05, 5.0, 0.2
LEAST_TRIPLES = 24
IMAGES, EDGES = 8, 8


class Rules:
    """Penalties on a fixed sample of actions, which includes those between values that never meet."""

    def __init__(self, evidence: Evidence, keeps_edges: bool) -> None:
        self.keeps_edges = keeps_edges
        present, counts = evidence.values.unique(return_counts=True)
        size = len(present)
        turns = torch.arange(max(LEAST_TRIPLES, 4 * size))
        source = turns % size
        onward = 1 + torch.randperm(size - 1)[turns // size % (size - 1)]
        self.source, self.target = present[source], present[(source + onward) % size]
        self.third = present[torch.randint(size, turns.shape)]
        places = (torch.rand(len(turns), IMAGES) * counts[source, None]).long()
        rows = evidence.values.argsort()[(counts.cumsum(0) - counts)[source, None] + places]
        self.edges = Edges.draw(evidence, rows, self.target, EDGES)
        self.pixels = self.edges.ends[..., :2].flatten(3)

    def erasure(self, act: Act) -> Tensor | float:
        if not self.keeps_edges:
            return 0.0
        ends = self.edges.ends
        lost = self.edges.lost(act(ends.flatten(3), self.source, self.target).view(ends.shape))
        return (EDGE_WEIGHT * lost + IMAGE_WEIGHT * (lost - SPARE).relu().square()).mean()

    def lawlessness(self, act: Act) -> Tensor:
        """Going on to a third value equals going there directly, and keeping a value changes nothing."""
        targets = torch.cat([self.target, self.third, self.source])
        moved, direct, kept = act(self.pixels.repeat(3, 1, 1, 1), self.source.repeat(3), targets).chunk(3)
        onward = act(moved, self.target, self.third)
        return (
            LAW_WEIGHT
            * (smooth_size(onward - direct, 0.01) + 3 * smooth_size(kept - self.pixels, 0.01)).mean()
        )
