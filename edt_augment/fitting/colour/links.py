"""The pairs of values that a colour map is fitted between, and the images on either side of each."""

from dataclasses import dataclass

import torch
from torch import Tensor

from edt_augment.algebra import grouped
from edt_augment.fitting.evidence import Evidence

# Every value gets about four partners, and a small factor keeps all its links.
LINKS_PER_VALUE = 2
FEW_LINKS = 15


@dataclass(frozen=True)
class Links:
    """Directed links. The second half are the first half reversed.

    Attributes:
        source, target: (L,) codes.
        matches: for each link of the first half, its (M, 2) bags.
    """

    evidence: Evidence
    source: Tensor
    target: Tensor
    matches: list[Tensor]

    @classmethod
    def of(cls, evidence: Evidence) -> "Links":
        """Links that connect every value that can be, and then some more at random."""
        size, matches = len(evidence.factor), evidence.matches
        low, high = evidence.bag_values[matches].unbind(1)
        keys, ids = (low * size + high)[low < high].unique(return_inverse=True)
        order, starts = map(torch.from_numpy, grouped(ids.numpy()))
        by_key = matches[low < high][order].split(starts.diff().tolist())
        tree = torch.tensor([min(link) * size + max(link) for link in evidence.spanning_links(0)])
        priority = torch.isin(keys, tree) + torch.rand(len(keys))
        kept = priority.argsort(descending=True)[: max(LINKS_PER_VALUE * size, FEW_LINKS)]
        low, high = keys[kept] // size, keys[kept] % size
        return cls(evidence, torch.cat([low, high]), torch.cat([high, low]), [by_key[i] for i in kept])

    def __len__(self) -> int:
        return len(self.source)

    def rows(self, count: int) -> Tensor:
        """(L, count) rows of each link's source. Its groups have the same shares as in the reverse link.

        The rows take turns, since drawing them at random would add to the noise of a small cell.
        """
        bags = self.evidence.bags
        sizes = torch.tensor([len(rows) for rows in bags])
        order, starts, turns = torch.cat(bags), sizes.cumsum(0) - sizes, torch.arange(count)
        sides = []
        for matches in self.matches:
            ends = sizes[matches].amin(1).cumsum(0)
            chosen = matches[torch.searchsorted(ends, turns * ends[-1] // count, right=True)].T
            places = (turns + int(torch.randint(len(order), ()))) % sizes[chosen]
            sides.append(order[starts[chosen] + places])
        return torch.stack(sides, 1).flatten(0, 1)

    def tree(self, root: int) -> list[int]:
        """Links that lead outwards from `root` to every value that can be reached."""
        leaving: list[list[int]] = [[] for _ in range(len(self.evidence.factor))]
        for link, source in enumerate(self.source.tolist()):
            leaving[source].append(link)
        reached, tree, targets = [root], [], self.target.tolist()
        for value in reached:
            for link in leaving[value]:
                if targets[link] not in reached:
                    reached.append(targets[link])
                    tree.append(link)
        return tree


def reverse(by_link: Tensor) -> Tensor:
    """Each link's entry is replaced by that of the opposite direction."""
    return by_link.roll(len(by_link) // 2, 0)
