"""Choosing the few pairs of bags that a warp is fitted on."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

from edt_augment.fitting.evidence import Evidence

STACK_DEPTH = 8
FREE_PAIRS, FREE_PAIRS_PER_VALUE = 128, 2


@dataclass(frozen=True)
class Links:
    """Pairs of portraits, numbered by their position in `bags`.

    Attributes:
        bags: (N,) the bags to portray, and `values` their codes.
        edges: (E, 2) values that share groups: a forest that links all it can, then a spare one.
        spare: (E,) which edges belong to the second forest.
        stacks: (E, n, 2) pairs for each edge.
        pairs: (P, 2) pairs that cover the edges and any values besides.
    """

    bags: Tensor
    values: Tensor
    edges: Tensor
    spare: Tensor
    stacks: Tensor
    pairs: Tensor


def choose_links(evidence: Evidence) -> Links:
    size = len(evidence.factor)
    matches = evidence.matches[torch.randperm(len(evidence.matches))]
    source, target = evidence.bag_values[matches].T
    keys, order = (source * size + target)[source < target].sort(stable=True)
    upwards = matches[source < target][order]
    keys, counts = keys.unique_consecutive(return_counts=True)
    edges = torch.stack([keys // size, keys % size], 1)

    # Neighbours differ least, so they are the surest to align; so are edges that many groups share.
    distance = edges.diff()[:, 0].float()
    if evidence.factor.kind == "categorical":
        distance = distance / size
    cost = distance + 2 / counts.clamp_max(STACK_DEPTH)
    first = spanning_forest(edges, cost, size)
    rest = (~first).nonzero()[:, 0]
    chosen = torch.cat([first.nonzero()[:, 0], rest[spanning_forest(edges[rest], cost[rest], size)]])

    depth = min(STACK_DEPTH, int(counts[chosen].max()))
    stacks = upwards[(counts.cumsum(0) - counts)[chosen, None] + torch.arange(depth) % counts[chosen, None]]
    covering = stacks[first[chosen], : STACK_DEPTH // 2].flatten(0, 1)
    pairs = torch.cat(
        [covering, upwards[torch.randperm(len(upwards))[: FREE_PAIRS + FREE_PAIRS_PER_VALUE * size]]]
    )
    bags = torch.cat([stacks.flatten(), pairs.flatten()]).unique()
    stacks, pairs = torch.searchsorted(bags, stacks), torch.searchsorted(bags, pairs.unique(dim=0))
    return Links(bags, evidence.bag_values[bags], edges[chosen], ~first[chosen], stacks, pairs)


def spanning_forest(edges: Tensor, cost: Tensor, size: int) -> Tensor:
    """Which of (E, 2) distinct edges, each with its lower value first, link the values most cheaply."""
    # Older SciPy takes only 32-bit indices here.
    low, high = edges.T.int().numpy()
    forest = minimum_spanning_tree(coo_array((cost.numpy(), (low, high)), (size, size))).tocoo()
    return torch.from_numpy(np.isin(low * size + high, forest.row.astype(np.int64) * size + forest.col))
