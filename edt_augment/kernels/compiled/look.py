"""Measuring and changing looks."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32

from edt_augment.kernels.compiled.base import Step, at, of_value
from edt_augment.kernels.compiled.jit import compiled, inlined, specialised
from edt_augment.kernels.compiled.machine import clip, fetch, item, put, stack, white
from edt_augment.kernels.look import (
    FAINTEST_SPAN,
    FAINTEST_STRAY,
    MOST_CHANGE,
    SIDE,
    SMOOTHNESS,
    TONES,
    look_size,
)
from edt_augment.kernels.tiles import Tiled

POINTS, LAST = SIDE * SIDE, TONES - 1


@dataclass(slots=True)
class Recolouring(Step):
    """A `Recolour`."""

    old: np.ndarray
    new: np.ndarray
    maps_colours = True

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        _recolour(images, out, self.old, self.new)


@dataclass(slots=True)
class Relooking(Step):
    """A `Relook` for the images whose value changes.

    Attributes:
        donors: (V, N, F), for every value. An image's `noise` picks one of its target's.
    """

    donors: np.ndarray
    keep: np.ndarray
    source: np.ndarray
    target: np.ndarray
    noise: np.ndarray

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        _recolour(images, out, *self._looks(images))

    def in_tiles(self, image: Tiled) -> Tiled:
        return Recolouring(*self._looks(image.whole())).in_tiles(image)

    def _looks(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        old = measured(images)
        new = old.copy()
        _aim(new, old, self.donors, self.keep, self.source, self.target, self.noise)
        return old, new


def measured(images: np.ndarray) -> np.ndarray:
    """`looks_of` for (B, H, W, C) arrays."""
    looks = np.empty((len(images), look_size(images.shape[3])), float32)
    _measure(images, looks)
    return looks


@compiled
def _aim(new, old, donors, keep, source, target, noise):
    count, size = donors.shape[1:]
    for b in range(len(new)):
        if source[b] != target[b]:
            start, look = int(clip(noise[b] * count, 0, count - 1)) * size, item(new, b)
            for i in range(size):
                look[i] = of_value(donors, target[b])[start + i] - old[b, i]
                for j in range(size):
                    look[i] += old[b, j] * keep[j, i]
            share = clip(2 - abs(look[1]) / MOST_CHANGE, 0, 1)
            for i in range(size):
                look[i] = old[b, i] + share * look[i]


@inlined
def _share(place, tone):
    return clip(float32(1) - abs(place - float32(tone)), 0, 1)


@inlined
def _solve(diagonal, beside, rows, channels):
    """Solve in place the tridiagonal equations of which `rows` holds the (TONES, channels) right sides."""
    for tone in range(1, TONES):
        factor = beside[tone - 1] / diagonal[tone - 1]
        diagonal[tone] -= factor * beside[tone - 1]
        for c in range(channels):
            rows[3 + tone * channels + c] -= factor * rows[3 + (tone - 1) * channels + c]
    for tone in range(LAST, -1, -1):
        for i in range(3 + tone * channels, 3 + (tone + 1) * channels):
            later = beside[tone] * rows[i + channels] if tone < LAST else float32(0)
            rows[i] = (rows[i] - later) / diagonal[tone]


@specialised
def _measure(channels, step):
    size = channels * POINTS

    def loop(images, looks):
        height, width = images.shape[1:3]
        rows, columns = min(height, SIDE), min(width, SIDE)
        colours, levels, across = stack(float32, size), stack(float32, POINTS), stack(np.int64, SIDE)
        count = rows * columns
        for x in range(columns):
            across[x] = (2 * x + 1) * width // (2 * columns)
        for b in range(len(images)):
            image, look = item(images, b), item(looks, b)
            for y in range(rows):
                start = (2 * y + 1) * height // (2 * rows) * width
                for x in range(columns):
                    for c in range(channels):
                        number = fetch(image, at(start + across[x], c, step, height * width))
                        colours[c * POINTS + y * columns + x] = float32(number) / white(image)
            middle, span = _middle_and_span(levels, count, _part_levels(colours, levels, count, channels))
            # From here on, a level is a place among the tones.
            for i in range(count):
                levels[i] = clip((levels[i] - middle) / span + float32(0.5), 0, 1) * float32(LAST)
            _fit_tints(colours, levels, count, channels, look)
            look[0], look[1] = middle, math.log(span)
            look[2] = _log_stray(colours, levels, count, channels, look)

    return loop


@inlined
def _part_levels(colours, levels, count, channels):
    """Move each point's brightness from `colours` to `levels`, and return its mean."""
    total = float32(0)
    for i in range(count):
        level = float32(0)
        for c in range(channels):
            level += colours[c * POINTS + i] / float32(channels)
        for c in range(channels):
            colours[c * POINTS + i] -= level
        levels[i] = level
        total += level
    return total / float32(count)


@inlined
def _middle_and_span(levels, count, mean):
    above = below = float32(0)
    above_weight = below_weight = float32(1e-6)
    for i in range(count):
        up, down = clip(levels[i] - mean, 0, 1), clip(mean - levels[i], 0, 1)
        above, above_weight = above + up * up * up, above_weight + up * up
        below, below_weight = below + down * down * down, below_weight + down * down
    above, below = above / above_weight, below / below_weight
    return mean + (above - below) / float32(2), above + below + float32(FAINTEST_SPAN)


@inlined
def _fit_tints(colours, places, count, channels, look):
    """Least squares. A point has a share in two tones at most, so the equations are tridiagonal."""
    diagonal, beside = stack(float32, TONES), stack(float32, TONES)
    for tone in range(TONES):
        own = shared = float32(0)
        for i in range(count):
            own += _share(places[i], tone) * _share(places[i], tone)
            shared += _share(places[i], tone) * _share(places[i], tone + 1)
        diagonal[tone] = own + SMOOTHNESS * count * (2 if 0 < tone < LAST else 1)
        beside[tone] = shared - SMOOTHNESS * count
        for c in range(channels):
            total = float32(0)
            for i in range(count):
                total += _share(places[i], tone) * colours[c * POINTS + i]
            look[3 + tone * channels + c] = total
    _solve(diagonal, beside, look, channels)


@inlined
def _log_stray(colours, places, count, channels, look):
    stray = float32(0)
    for c in range(channels):
        for i in range(count):
            rest = colours[c * POINTS + i]
            for tone in range(TONES):
                rest -= _share(places[i], tone) * look[3 + tone * channels + c]
            stray += rest * rest
    return math.log(stray / (count * channels) + FAINTEST_STRAY**2) / 2


@specialised
def _recolour(channels, step):
    size = TONES * channels

    def loop(images, out, olds, news):
        pixels = images.shape[1] * images.shape[2]
        shifts, pixel = stack(float32, size), stack(float32, channels)
        for b in range(len(images)):
            image, result, old, new = item(images, b), item(out, b), item(olds, b), item(news, b)
            gain = math.exp(clip(new[2] - old[2], -MOST_CHANGE, MOST_CHANGE))
            contrast = math.exp(new[1] - old[1])
            margin = (min(math.exp(new[1]), 1) - FAINTEST_SPAN) / 2
            base = clip(new[0], margin, 1 - margin) - contrast * old[0]
            # The first tone's shift, then the rise from each tone to the next, all in the result's units.
            for i in range(size):
                shifts[i] = (new[3 + i] - gain * old[3 + i] + base) * white(result)
            for i in range(size - 1, channels - 1, -1):
                shifts[i] -= shifts[i - channels]
            by_channel = float32(gain * white(result) / white(image))
            by_sum = float32((contrast - gain) * white(result) / white(image) / channels)
            slope = float32(LAST / math.exp(old[1]) / white(image) / channels)
            offset = float32(LAST * (0.5 - old[0] / math.exp(old[1])))
            for plane in range(channels if step == 1 else 1):
                for i in range(pixels):
                    total = float32(0)
                    for c in range(channels):
                        pixel[c] = image[at(i, c, step, pixels)]
                        total += pixel[c]
                    for c in range(step):
                        level = white(result)
                        if c < channels:
                            own = float32(image[at(i, plane, step, pixels)]) if step == 1 else pixel[c]
                            level = by_channel * own + by_sum * total + shifts[plane + c]
                            for tone in range(1, TONES):
                                rise = clip(total * slope + offset - float32(tone - 1), 0, 1)
                                level += rise * shifts[tone * channels + plane + c]
                        put(result, at(i, plane + c, step, pixels), level)

    return loop
