"""From modes to looks. A gap may only part two classes, or two corners of one look: such modes are joined."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from edt_augment.discovery.mixture import Mixture, class_sums, covariance

_SMALLEST_LOOK = 0.02
_FEWEST_IN_CELL = 3
# A cell with less of its look's images than this, and of its class's, may be strays from another look.
_STRAY_SHARE = 0.08
# Two groups are plainly apart at this many times their spread.
_PLAINLY = 2
# Classes alone leave soft gaps, as between narrow and wide digits. A gap is clear at this many deviations.
_CLEAR = 5.5
# A soft gap counts only at this distance, in the features' own units.
_STRIKING = 2
# Two classes with two looks reach this when each has its own look three times in four.
_WEAKEST_TIE = 0.2
_CHANCE = 1e-3


def tie(counts: np.ndarray) -> float:
    """From 0 to 1, how much the rows and the columns of `counts` tell of each other, beyond chance."""
    counts = counts[counts.any(1)][:, counts.any(0)]
    if min(counts.shape) < 2:
        return 0
    shares = counts / counts.sum()
    of_rows, of_columns, of_both = (
        special.entr(each).sum() for each in (shares.sum(1), shares.sum(0), shares)
    )
    told = of_rows + of_columns - of_both
    freedom, images = (counts.shape[0] - 1) * (counts.shape[1] - 1), counts.sum()
    if special.chdtrc(freedom, 2 * images * max(told, 0)) > _CHANCE:
        return 0
    return (told - freedom / (2 * images)) / min(of_rows, of_columns)


def is_tied(counts: np.ndarray) -> bool:
    return tie(counts) >= _WEAKEST_TIE


class Groups:
    """A partition of images, and what decides which of its groups are looks.

    Attributes:
        of: (N,) each image's group, and `members`, the same as (N, K) zeros and ones.
        cells: (classes, K) counts.
        held: (classes, K) whether a group holds a class in more than strays.
        distances: (K, K) between the groups' means; infinite on the diagonal.
        spreads: (K,) the root mean square distance of a group's images from its mean.
    """

    def __init__(self, features: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> None:
        self.features, self.classes = features, classes
        _, self._firsts, self.of = np.unique(groups, return_index=True, return_inverse=True)
        self._clear: dict[tuple[int, ...], bool] = {}
        self.sizes = np.bincount(self.of)
        self.members = members = np.eye(len(self.sizes))[self.of]
        self._means = means = members.T @ features / self.sizes[:, None]
        self.distances = cdist(means, means) + np.diag(np.full(len(means), np.inf))
        away = cdist(features, means)
        own = (away * members).sum(1)
        self.spreads = np.sqrt(own**2 @ members / self.sizes)

        count = classes.max() + 1
        self.cells = class_sums(classes, members, count)
        plain = np.where(members > 0, np.inf, away).min(1) > _PLAINLY * own
        whole = np.minimum(self.cells.sum(0), self.cells.sum(1, keepdims=True))
        self.held = (self.cells >= np.maximum(_STRAY_SHARE * whole, _FEWEST_IN_CELL)) | (
            class_sums(classes, members * plain[:, None], count) >= _FEWEST_IN_CELL
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def sharing(self) -> np.ndarray:
        """(K, K) whether two groups hold a class in common."""
        return self.held.T @ self.held

    @property
    def linked_pairs(self) -> list[list[int]]:
        return np.argwhere(np.triu(self.sharing, 1)).tolist()

    def are_near(self, pair: list[int]) -> bool:
        return self.distances[*pair] < _PLAINLY * np.sqrt(np.mean(self.spreads[pair] ** 2))

    def are_clear(self, pair: list[int]) -> bool:
        """Whether hardly an image of one could be taken for the other's, whatever its class."""
        # Groups only grow, so a first image and a size name one. Most pairs outlast a join.
        key = (*self._firsts[pair].tolist(), *self.sizes[pair].tolist())
        if key not in self._clear:
            inside = np.isin(self.of, pair)
            members = (self.of[inside, None] == pair).astype(float)
            mixture = Mixture(self.features[inside], self.classes[inside], members)
            self._clear[key] = mixture.separation >= _CLEAR
        return self._clear[key]

    @cached_property
    def _cell_means(self) -> list[np.ndarray]:
        """For each group, (classes, F)."""
        return [
            class_sums(np.where(self.of == group, self.classes, -1), self.features, len(counts))
            / counts.clip(1)[:, None]
            for group, counts in enumerate(self.cells.T)
        ]

    def class_distance(self, group: int) -> float:
        """How far apart the group's classes typically lie."""
        means = self._cell_means[group][self.held[:, group]]
        return np.sqrt(2 * means.var(0, ddof=1).sum()) if len(means) > 1 else 0

    def look_distances(self) -> np.ndarray:
        """(K, K) distances along the ways in which groups differ within a class, which no class explains."""
        contrasts = [
            (self.cells[:, pair].min(1) * self.held[:, pair].all(1))
            @ (self._cell_means[pair[0]] - self._cell_means[pair[1]])
            for pair in self.linked_pairs
        ]
        if not contrasts:
            return self.distances
        directions = np.linalg.solve(
            covariance(self.features - self._means[self.of]), np.transpose(contrasts)
        )
        places = self._means @ directions / np.sqrt((directions.T * contrasts).sum(1))
        return cdist(places, places, "chebyshev")

    def joined(self, first: int, second: int) -> "Groups":
        groups = Groups(self.features, self.classes, np.where(self.of == second, first, self.of))
        groups._clear = self._clear
        return groups


def merge_modes(
    features: np.ndarray, classes: np.ndarray, modes: np.ndarray, *, plain: bool = False
) -> Groups:
    """Join the nearest two groups that have a reason to be one, until none has.

    Args:
        plain: keep only looks that are plainly apart, however they are tied to the class.
    """
    groups = Groups(features, classes, modes)
    while pair := next(_joinable(groups, plain), None):
        groups = groups.joined(*pair)
    if not any(map(groups.are_clear, groups.linked_pairs)):
        return Groups(features, classes, np.zeros_like(modes))
    return groups


def _joinable(groups: Groups, plain: bool) -> Iterator[list[int]]:
    """The pairs that have a reason to be one, the nearest first."""
    classes, distances, sharing = groups.held.sum(0), groups.distances, groups.sharing
    small = groups.sizes < _SMALLEST_LOOK * groups.sizes.sum()
    spanning = (classes > 1) & ~small
    # A group of one class may be a kind of that class, unless it is as far from all others as looks are.
    between_looks = distances[sharing & spanning & spanning[:, None]].min(initial=np.inf)
    weak = small if plain else small | (~spanning & (distances.min(1) <= between_looks))
    island = connected_components(sharing, directed=False)[1]
    # Looks with no class in common may differ in a way that no class shows, so distance counts a little.
    order = (1 + groups.look_distances()) * np.sqrt(distances)
    pairs = sorted(map(list, combinations(range(len(groups)), 2)), key=lambda pair: order[*pair])

    # These come first, since they would pass off a class's ways as a look's.
    yield from (pair for pair in pairs if distances[*pair] < _STRIKING and not groups.are_clear(pair))
    for pair in pairs:
        cut_off = classes[pair].all() and island[pair[0]] != island[pair[1]]
        by_class = not sharing[*pair] and distances[*pair] < min(map(groups.class_distance, pair))
        alike = groups.are_near(pair) and (plain or not is_tied(groups.cells[:, pair]))
        if weak[pair].any() or cut_off or by_class or alike:
            yield pair
