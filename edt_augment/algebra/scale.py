"""Numbers on a line or a circle, cut into a few bins."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

MOST_BINS, MOST_BINS_AROUND = 8, 12
FEWEST_BINS, NUMBERS_PER_BIN = 3, 12
# How far a line reaches beyond its numbers, as a share of their range.
MARGIN = 0.05
# A bin is `2 ** TICK_BITS` ticks wide: so many that a number comes back as it was given.
TICK_BITS = 40


@dataclass(frozen=True)
class Scale:
    """The bins of a continuous factor, and a code for every number.

    The codes below `len(scale)` are the bins', and stand for their centres. Each code after those is a tick.
    The ticks run evenly through a margin, then through each bin, then through another margin.

    >>> scale = Scale.of(np.linspace(0, 2, 400), most=4)
    >>> scale.names
    ('0 to 0.5', '0.5 to 1', '1 to 1.5', '1.5 to 2')
    >>> scale.number(scale.code(0.74)), scale.bin_of_code(scale.code(0.74))
    (0.74, 1)

    Attributes:
        edges: rising, one more than the bins. A bin holds its lower edge, and the last holds both.
        centres: the mean of each bin's numbers.
        period: the length of the circle, if it is one. The margins share what the bins leave of it.
    """

    edges: tuple[float, ...]
    centres: tuple[float, ...]
    period: float | None = None

    def __post_init__(self) -> None:
        rising = all(a < b for part in (self.edges, self.centres) for a, b in pairwise(part))
        if not (rising and len(self.edges) == len(self) + 1 and math.isfinite(self.margin)):
            raise ValueError(f"no scale has the edges {self.edges} and the centres {self.centres}")

    @classmethod
    def of(cls, numbers: np.ndarray, period: float | None = None, most: int | None = None) -> "Scale":
        """Bins for finite numbers, none of them empty.

        A few distinct numbers get a bin each. Otherwise the bins are equally wide or, where that would leave
        one nearly empty, equally full.
        """
        most = most or (MOST_BINS_AROUND if period else MOST_BINS)
        numbers = np.asarray(numbers, float)
        numbers = np.sort((numbers % period).round(12) % period if period else numbers)
        whole = period is not None
        if period:
            numbers, whole = _unrolled(numbers, period)
        distinct = np.unique(numbers)
        low, high = distinct[0], distinct[-1]
        if len(distinct) <= most:
            half = (period - (high - low)) / 2 if period and whole else 0.5 * (low == high)
            edges = [low - half, *(distinct[1:] + distinct[:-1]) / 2, high + half]
            return cls(tuple(map(float, edges)), tuple(distinct.tolist()), period)
        if period and whole:
            low, high = 0, period
        count = min(max(len(numbers) // NUMBERS_PER_BIN, FEWEST_BINS), most)
        cuts = _cuts(numbers, low, high, count)
        centres = (part.mean() for part in np.split(numbers, numbers.searchsorted(cuts)))
        return cls(tuple(map(float, (low, *cuts, high))), tuple(map(float, centres)), period)

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def margin(self) -> float:
        length = self.edges[-1] - self.edges[0]
        return MARGIN * length if self.period is None else max(self.period - length, 0) / 2

    @cached_property
    def posts(self) -> tuple[float, ...]:
        """The edges, between the ends of the margins. Neighbours are equally many ticks apart."""
        # The margins of a whole circle are never reached, but must have a width.
        margin = self.margin or 1.0
        return (self.edges[0] - margin, *self.edges, self.edges[-1] + margin)

    @cached_property
    def marks(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes of the bins and of the posts, and their numbers. Between two, numbers rise evenly."""
        ticks = len(self) + np.arange(len(self.posts)) * float(1 << TICK_BITS)
        return np.append(np.arange(len(self)), ticks), np.array(self.centres + self.posts)

    @cached_property
    def digits(self) -> int:
        """The decimals to which a tick's number is rounded."""
        return 9 - math.floor(math.log10(min(b - a for a, b in pairwise(self.edges))))

    @property
    def names(self) -> tuple[str, ...]:
        """Each bin's range, or its number if the bins are those of single numbers."""
        if [(a + b) / 2 for a, b in pairwise(self.centres)] == list(self.edges[1:-1]):
            return tuple(f"{self._wrapped(centre):.12g}" for centre in self.centres)
        ends = list(self.edges)
        if self.margin:
            ends[0] = _roundest(ends[0] - (ends[1] - ends[0]) / 10, ends[0])
            ends[-1] = _roundest(ends[-1], ends[-1] + (ends[-1] - ends[-2]) / 10)
        return tuple(
            f"{self._wrapped(low):.12g} to {high if high == self.period else self._wrapped(high):.12g}"
            for low, high in pairwise(ends)
        )

    def bins(self, numbers: np.ndarray) -> np.ndarray:
        """Each number's bin. One beyond the edges goes to the nearer end."""
        return np.searchsorted(self.edges[1:-1], self.unwrapped(numbers), side="right")

    def reaches(self, number: float) -> bool:
        return self.period is not None or self.posts[0] <= number <= self.posts[-1]

    def code(self, number: float) -> int:
        """The nearest tick."""
        posts = self.posts
        number = min(max(self.unwrapped(number), posts[0]), posts[-1])
        part = min(bisect_right(posts, number), len(posts) - 1) - 1
        place = part + (number - posts[part]) / (posts[part + 1] - posts[part])
        return len(self.centres) + int(place * (1 << TICK_BITS))

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        """`code` for an array."""
        (codes, marks), count = self.marks, len(self.centres)
        return np.interp(self.unwrapped(numbers), marks[count:], codes[count:]).astype(np.int64)

    def number(self, code: int) -> float:
        """What a code stands for; on a circle, from 0 up to the period."""
        posts, count = self.posts, len(self.centres)
        if code < count:
            return self._wrapped(self.centres[code])
        place = (code - count) / (1 << TICK_BITS)
        part = min(int(place), count + 1)
        return self._wrapped(posts[part] + (place - part) * (posts[part + 1] - posts[part]))

    def numbers(self, codes: np.ndarray) -> np.ndarray:
        """`number` for an array."""
        numbers = np.interp(codes, *self.marks)
        if self.period is None:
            return numbers.round(self.digits)
        return (numbers % self.period).round(self.digits) % self.period

    def bin_of_code(self, codes: Any) -> Any:
        """For an int, an array or a tensor. Negative codes stay as they are."""
        count = len(self.centres)
        part = (codes - count) >> TICK_BITS
        # Part 0 is a margin, and the last two are the other and its end: those count as the nearest bin.
        # Sums of truth values clamp alike for all three types.
        bins = part - (part > 0) * 1 - (part > count) * 1 - (part > count + 1) * 1
        return codes + (codes >= count) * (bins - codes)

    def ticks(self, first: int = 0, stop: int | None = None) -> range:
        """The codes of the numbers in the bins from `first` up to `stop`; by default, in all."""
        stop = len(self) if stop is None else stop
        return range(*(len(self) + ((edge + 1) << TICK_BITS) for edge in (first, stop)))

    def unwrapped(self, numbers: Any) -> Any:
        """A float, an array or a tensor, moved by whole periods to lie between the ends of the margins."""
        if self.period is None:
            return numbers
        return numbers - (numbers - (self.edges[0] - self.margin)) // self.period * self.period

    def _wrapped(self, number: float) -> float:
        if self.period is None:
            return round(number, self.digits) + 0.0
        return round(number % self.period, self.digits) % self.period


def _unrolled(numbers: np.ndarray, period: float) -> tuple[np.ndarray, bool]:
    """Sorted numbers on a circle, starting after their widest gap if it is wide; and whether none is."""
    distinct = np.unique(numbers)
    gaps = np.diff(distinct, append=distinct[0] + period)
    if gaps.max() <= max(period / MOST_BINS, 2 * np.median(gaps)):
        return numbers, True
    start = distinct[(gaps.argmax() + 1) % len(gaps)]
    return np.sort(numbers + period * (numbers < start)), False


def _cuts(numbers: np.ndarray, low: float, high: float, count: int) -> list[float]:
    """Round numbers that cut sorted `numbers` into at most `count` parts."""
    width = (high - low) / count
    cuts = [_roundest(low + (i - 0.04) * width, low + (i + 0.04) * width) for i in range(1, count)]
    if np.diff([0, *numbers.searchsorted(cuts), len(numbers)]).min() >= len(numbers) / count / 3:
        return cuts
    cuts, start = [], 0
    for left in range(count, 1, -1):
        share = (len(numbers) - start) / left
        near = numbers[start + int(share / 2) : start + math.ceil(1.5 * share) + 1]
        # A bin ends at a gap, if one is near, and after a run of equal numbers.
        if len(near) > 1 and (gaps := np.diff(near)).max() > (near[-1] - near[0]) / 3:
            below, above = near[gaps.argmax() :][:2]
        else:
            below = numbers[start + int(0.85 * share)]
            after = max(start + int(1.15 * share), int(numbers.searchsorted(below, side="right")))
            if after >= len(numbers):
                break
            above = numbers[after]
        cuts.append(_inside(below, above))
        start = int(numbers.searchsorted(cuts[-1]))
    # Most of the numbers may be the greatest.
    return cuts or [_inside(numbers[numbers < numbers[-1]][-1], numbers[-1])]


def _inside(low: float, high: float) -> float:
    return _roundest(low + (high - low) / 4, high - (high - low) / 4)


def _roundest(low: float, high: float) -> float:
    """The number between the two that is shortest to write."""
    middle = float(low + high) / 2
    roundings = (round(middle, digits) for digits in range(-math.ceil(math.log10(abs(middle) + 1)) - 1, 30))
    return next((each for each in roundings if low <= each <= high), middle) + 0.0
