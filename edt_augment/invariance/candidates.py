"""Candidate groups: their subsets, and the groups that those generate."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate, combinations
from operator import add
from typing import TypeVar

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment._support.limits import MAX_CANDIDATES
from edt_augment.invariance.group import Group, as_group, common_degree
from edt_augment.model.orbit import check_view_count

Item = TypeVar("Item")
Candidates = Sequence[str] | Mapping[str, Group | str]


def candidate_list(candidates: Sequence[Item]) -> list[Item]:
    if isinstance(candidates, str):
        raise TypeError(f"candidates must be a list, such as {candidates.split('+')}, not one string.")
    return list(candidates)


def subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Every subset, the largest first."""
    if not 1 <= len(names) <= MAX_CANDIDATES:
        raise EdtError(
            f"Give 1 to {MAX_CANDIDATES} candidate groups, got {len(names)}: every subset is tried. "
            "Join those that hold or fail together."
        )
    return (subset for size in range(len(names), -1, -1) for subset in combinations(names, size))


def subgroups(candidates: Candidates) -> dict[tuple[str, ...], Group]:
    """The distinct groups that subsets generate, the whole first, each under its largest subset."""
    if not isinstance(candidates, Mapping):
        names = candidate_list(candidates)
        candidates = {name if isinstance(name, str) else f"group {i}": name for i, name in enumerate(names)}
    groups = {name: as_group(group) for name, group in candidates.items()}
    to_visit = subsets(list(groups))
    if all(group.names for group in groups.values()):
        groups = {name: Group.named("+".join(group.names)) for name, group in groups.items()}
        identity = Group.named("identity")
    else:
        identity = Group([np.arange(common_degree(groups.values()))])
    # Joining them one by one refuses a huge group before all of it is listed.
    for whole in accumulate(groups.values(), add):
        check_view_count(whole.order)
    distinct: dict[bytes, tuple[tuple[str, ...], Group]] = {}
    for subset in to_visit:
        group = reduce(add, [groups[name] for name in subset] or [identity])
        distinct.setdefault(group.contains(whole).tobytes(), (subset, group))
    return dict(distinct.values())
