"""Choosing the bounded set of images that a fit looks at, however large the table."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.progress import Progress
from edt_augment.algebra import linked_values, row_ids, turns
from edt_augment.data.exact import exact_cells
from edt_augment.data.holding_out import copy_ids, tied
from edt_augment.data.images import ImageSource
from edt_augment.data.patches import Patches
from edt_augment.data.sample import load_small
from edt_augment.data.table import Table
from edt_augment.fitting.evidence import Evidence

# Images that the factors share between them, the least that one gets, and images from all over the grid.
EVIDENCE_BUDGET = 4800
LEAST_BUDGET = 1200
GENERAL_BUDGET = 1200
# A cell gives at least the second number of images, or down to the first if the factor has many values.
LEAST_PER_CELL = (8, 48)
LEAST_GROUPS = 4


@dataclass(frozen=True)
class Sample:
    """Small images, as in `Evidence`, with their (N, F) cells, (N,) subjects and (N, F) exact cells."""

    images: Tensor
    points: Tensor
    cells: Tensor
    subjects: Tensor
    exact_cells: Tensor
    patches: Patches


def draw_sample(
    source: ImageSource, table: Table, seed: int, progress: Progress
) -> tuple[Sample, dict[str, Evidence]]:
    """Images from all over the grid, and each learned factor's evidence."""
    rng = np.random.default_rng(seed)
    budget = max(EVIDENCE_BUDGET // len(table.learned), LEAST_BUDGET)
    axes = {name: table.grid.axis(name) for name in table.learned}
    plans = {name: _plan(table, axis, budget, rng) for name, axis in axes.items()}
    general = _ranks_within(row_ids(table.codes), rng).argsort(kind="stable")
    if len(table.grid.seen) > GENERAL_BUDGET:
        general = rng.permutation(len(general))
    rows = np.unique(np.concatenate([general[:GENERAL_BUDGET], *(rows for rows, _, _ in plans.values())]))
    images, points = load_small(source, table.rows[rows], progress=progress)

    # A repeated row adds no evidence, and would make chance differences look certain.
    copies = copy_ids(images.numpy())
    pairs = np.zeros_like(rows) if table.pair_ids is None else table.pair_ids[rows]
    repeats = row_ids(np.column_stack([copies, pairs, table.codes[rows]]))
    firsts = np.unique(repeats, return_index=True)[1]
    # Blank images are equal without showing one thing.
    copies[(images == images[..., :1, :1]).flatten(1).all(1).numpy()] = -1
    subjects = torch.from_numpy(tied(copies, *(ids[rows] for ids in table.subject_ids)))
    cells = torch.from_numpy(table.codes[rows])
    numbers = torch.from_numpy(exact_cells(table, rows))
    patches, evidence = Patches(source, table.rows[rows]), {}
    for name, (chosen, groups, exact) in plans.items():
        places = np.unique(firsts[repeats[np.searchsorted(rows, chosen)]])
        if len(places) < len(chosen):
            exact = exact or _are_pairs(row_ids(table.codes[rows[places]]))
        group_ids = torch.from_numpy(groups[rows])
        evidence[name] = Evidence(
            table.factors, axes[name], images, points, cells, group_ids, exact, subjects, numbers, patches
        ).select(torch.from_numpy(places))
    kept = slice(None) if len(firsts) == len(rows) else torch.from_numpy(np.sort(firsts))
    patches = patches.select(torch.arange(len(rows))[kept])
    return Sample(images[kept], points[kept], cells[kept], subjects[kept], numbers[kept], patches), evidence


def _are_pairs(bags: np.ndarray) -> bool:
    """Whether most rows are alone in their bag, as in a table of exact pairs."""
    return bool(2 * np.sum(np.bincount(bags) == 1) > len(bags))


def _ranks_within(ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place in a random order of the rows that share its id."""
    order, ranks = rng.random(len(ids)).argsort(), np.empty(len(ids), np.int64)
    ranks[order] = turns(ids[order])
    return ranks


def _plan(
    table: Table, axis: int, budget: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The rows to learn a factor from, every row's group, and whether groups hold exact pairs."""
    values, others = table.codes[:, axis], np.delete(table.codes, axis, axis=1)
    groups = row_ids(others if table.pair_ids is None else np.column_stack([others, table.pair_ids]))
    bags = row_ids(np.column_stack([groups, values]))
    _, firsts, sizes = np.unique(bags, return_index=True, return_counts=True)
    bag_groups, bag_values = groups[firsts], values[firsts]
    matched = np.bincount(bag_groups)[bag_groups] > 1
    exact = table.pair_ids is not None or _are_pairs(bags[matched[bags]])
    wanted = np.clip(budget // (LEAST_GROUPS * len(table.factors[axis])), *LEAST_PER_CELL)
    per_bag = LEAST_PER_CELL[0] if exact else max(budget // int(matched.sum()), wanted)
    costs = np.bincount(bag_groups, np.minimum(sizes, per_bag) * matched)
    order = rng.permutation(np.flatnonzero(costs))
    chosen = np.zeros(len(costs), bool)
    chosen[order[: max(np.searchsorted(costs[order].cumsum(), budget, side="right"), LEAST_GROUPS)]] = True
    _link_all(chosen, bag_groups, bag_values, len(table.factors[axis]))
    return np.flatnonzero(chosen[groups] & (_ranks_within(bags, rng) < per_bag)), groups, exact


def _link_all(chosen: np.ndarray, groups: np.ndarray, values: np.ndarray, size: int) -> None:
    """Choose more groups, until the chosen ones link all the values that any do."""
    while True:
        component = linked_values(values[chosen[groups]], groups[chosen[groups]], size)[values]
        lowest = np.full(len(chosen), size)
        np.minimum.at(lowest, groups, component)
        bridging = np.flatnonzero(component != lowest[groups])
        if not len(bridging):
            return
        # A few groups for each link, so that a rare value has data to fit on and data to judge on.
        ranks = _ranks_within(component[bridging], np.random.default_rng(0))
        chosen[groups[bridging[ranks < LEAST_GROUPS]]] = True
