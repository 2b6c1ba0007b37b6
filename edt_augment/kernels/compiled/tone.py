"""Tone curves and colour matrices."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch.nn.functional as F
from numpy import float32, int32, int64, uint8
from torch import Tensor

from edt_augment._support.formats import UINT8
from edt_augment.kernels.colour import BLACK, LEVELS
from edt_augment.kernels.compiled.base import BLOCK, Step, at, copied, of_value
from edt_augment.kernels.compiled.jit import compiled, inlined, specialised
from edt_augment.kernels.compiled.machine import blend, clip, fetch, fma, item, load, put, stack, white
from edt_augment.kernels.tiles import Tiled

TOP = LEVELS - 1
BELOW_TOP = np.nextafter(float32(TOP), float32(0))
# A 64-bit term has a field for each channel: a place in a look-up of `ENTRIES`, then bits of a fraction.
FIELD, FRACTION, ENTRIES = 21, 5, 1 << 15
# Look-ups through a matrix take as long to make as an image of this size takes without them.
FEW_PIXELS = 2048
_RAMP = np.linspace(0, 1, LEVELS, dtype=float32)
_STEPS = np.arange(8, dtype=float32)
_NO_LEVELLING = np.zeros((0, 2), float32)


@dataclass(slots=True)
class Tone(Step):
    """`Curves`, a `Matrix` and `Curves` in one pass. A family gives one of them at a time, and they fold.

    Attributes:
        first, last: (B, C, LEVELS) curves. There are no last ones without a matrix.
        weights: (B, C + 1, C + 1), from `square`.
        levelling: (B, 2), for the first curves.
    """

    first: np.ndarray | None = None
    weights: np.ndarray | None = None
    last: np.ndarray | None = None
    levelling: np.ndarray | None = None

    @property
    def maps_colours(self) -> bool:  # type: ignore[override]
        return self.levelling is None

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        count, height, width, channels = images.shape
        first, last, mixes = self.first, self.last, self.weights is not None
        if first is None and last is None:
            _matrix(images, out, self.weights)
            return
        if mixes and (first is None or last is None):
            ramps = np.tile(_RAMP, (count, channels, 1))
            first, last = (ramps, last) if first is None else (first, ramps)
        levelling = _NO_LEVELLING if self.levelling is None else self.levelling
        # Without a matrix, the last two are not read.
        parts = (first, levelling, self.weights, last) if mixes else (first, levelling, first, first)
        pays = not mixes or (channels == 3 and height * width > FEW_PIXELS)
        on_bytes = pays and images.dtype == UINT8 == out.dtype
        if not (on_bytes and _curves_on_bytes(images, out, *parts, options=(mixes,))):
            _curves(images, out, *parts, options=(mixes,))

    def in_tiles(self, image: Tiled) -> Tiled:
        if self.levelling is None:
            return Step.in_tiles(self, image)
        # The brightness is the whole image's, so every tile is scaled alike.
        (pull, level), channels = self.levelling[0].tolist(), image.like.shape[3]
        scale = math.exp(pull * (level - math.log(image.mean() + BLACK)))
        if image.paint is None and image.like.dtype == UINT8:
            # Bytes lie on the curves' knots, so the curves can do the scaling.
            first = _through(self.first, np.tile(_RAMP * float32(scale), (1, channels, 1)))
            return replace(self, first=first, levelling=None).in_tiles(image)
        scaled = Tone(weights=np.diag([scale] * channels + [1]).astype(float32)[None]).in_tiles(image)
        return replace(self, levelling=None).in_tiles(scaled)

    def fold(self, following: Step) -> Step | None:
        if not isinstance(following, Tone) or not following.maps_colours:
            return None
        first, weights, last = self.first, self.weights, self.last
        if following.weights is not None:
            if last is not None:
                return None
            weights = following.weights if weights is None else following.weights @ weights
        elif weights is None:
            first = _through(following.first, first)
        else:
            last = following.first if last is None else _through(following.first, last)
        return Tone(first, weights, last, self.levelling)


def square(weights: Tensor) -> np.ndarray:
    """(V, C, C + 1) affine maps with a last row, so that they compose by a plain product."""
    result = copied(F.pad(weights, (0, 0, 0, 1)))
    result[:, -1, -1] = 1
    return result


def _through(seconds, firsts):
    out = np.empty(firsts.shape, float32)
    _look_up(out, seconds, firsts)
    return out


@compiled
def _look_up(out, seconds, firsts):
    for b in range(len(out)):
        for i in range(out.shape[1] * LEVELS):
            item(out, b)[i] = _on_curve(item(seconds, b), i // LEVELS, item(firsts, b)[i] * float32(TOP))


@compiled
def expose(curves, levelling, spreads, source, target, noise):
    """Scale the curves by a quantile of each target's spread. Switch off for a value that stays."""
    for b in range(len(curves)):
        if source[b] == target[b]:
            item(levelling, b)[0] = 0
        elif len(noise):
            spread, place = of_value(spreads, target[b]), clip(noise[b], 0, 1) * (spreads.shape[1] - 1)
            below = min(int(place), spreads.shape[1] - 2)
            gain = math.exp(blend(spread[below], spread[below + 1], place - below))
            for i in range(curves.shape[1] * LEVELS):
                put(item(curves, b), i, item(curves, b)[i] * gain)


@inlined
def _on_curve(curves, channel, level):
    level = clip(level, 0, BELOW_TOP)
    knot = channel * LEVELS + int32(level)
    return blend(fetch(curves, knot), curves[knot + 1], level - np.floor(level))


@inlined
def _on_curves(curves, channel, block, count, knots):
    """`_on_curve` in place on a channel's part of a block. Apart from the look-ups, it is vectorised."""
    first = channel * BLOCK
    for i in range(count):
        level = clip(block[first + i], 0, BELOW_TOP)
        knots[i], block[first + i] = int32(level), level - np.floor(level)
    for i in range(count):
        knot = channel * LEVELS + fetch(knots, i)
        block[first + i] = blend(curves[knot], curves[knot + 1], block[first + i])


@inlined
def _scale(image, levelling, b, channels, step, pixels):
    """What takes an image's numbers to places on its first curves."""
    if not len(levelling):
        return float32(TOP) / white(image)
    total = 0.0
    for start in range(0, pixels, 16 * BLOCK):
        partial = float32(0)
        for i in range(start, min(start + 16 * BLOCK, pixels)):
            for c in range(channels):
                partial += float32(image[at(i, c, step, pixels)])
        total += partial
    brightness = math.log(total / (pixels * channels) / white(image) + BLACK)
    return float32(TOP / white(image) * math.exp(levelling[b, 0] * (levelling[b, 1] - brightness)))


@specialised
def _matrix(channels, step):
    side, size = channels + 1, (channels + 1) ** 2

    def loop(images, out, all_weights):
        pixels, weights, pixel = images.shape[1] * images.shape[2], stack(float32, size), stack(float32, side)
        for b in range(len(images)):
            image, result = item(images, b), item(out, b)
            for i in range(size):
                weights[i] = item(all_weights, b)[i] * (white(result) / white(image))
            for plane in range(channels if step == 1 else 1):
                for i in range(pixels):
                    for c in range(side):
                        pixel[c] = image[at(i, c, step, pixels)] if c < channels else white(image)
                    for c in range(step):
                        level = float32(0) if c < channels else white(result)
                        for other in range(side if c < channels else 0):
                            level += weights[(plane + c) * side + other] * pixel[other]
                        put(result, at(i, plane + c, step, pixels), level)

    return loop


@specialised
def _curves(channels, step, mixes):
    """Curves and, if it `mixes`, a matrix and curves after them."""
    size, side = channels * BLOCK, channels + 1

    def loop(images, out, firsts, levelling, all_weights, lasts):
        pixels, block, knots = images.shape[1] * images.shape[2], stack(float32, size), stack(int32, BLOCK)
        mixed = stack(float32, size) if mixes else block
        for b in range(len(images)):
            image, result, weights = item(images, b), item(out, b), item(all_weights, b)
            scale = _scale(image, levelling, b, channels, step, pixels)
            for start in range(0, pixels, BLOCK):
                count = min(BLOCK, pixels - start)
                for i in range(count):
                    for c in range(channels):
                        block[c * BLOCK + i] = float32(image[at(start + i, c, step, pixels)]) * scale
                for c in range(channels):
                    _on_curves(item(firsts, b), c, block, count, knots)
                for c in range(channels if mixes else 0):
                    for i in range(count):
                        level = weights[c * side + channels]
                        for other in range(channels):
                            level += weights[c * side + other] * block[other * BLOCK + i]
                        mixed[c * BLOCK + i] = level * float32(TOP)
                    _on_curves(item(lasts, b), c, mixed, count, knots)
                for i in range(count):
                    for c in range(max(channels, step)):
                        level = mixed[c * BLOCK + i] if c < channels else float32(1)
                        put(result, at(start + i, c, step, pixels), level * white(result))

    return loop


@specialised
def _curves_on_bytes(channels, step, mixes):
    """`_curves` by look-ups alone. Only RGB `mixes`. It returns False if `_tabulate` gives up."""
    size, entries = channels * LEVELS, channels * (ENTRIES if mixes else LEVELS)

    def loop(images, out, firsts, levelling, weights, lasts):
        pixels, curves = images.shape[1] * images.shape[2], stack(float32, size)
        terms, look_up = stack(int64, size), stack(uint8, entries)
        for b in range(len(images)):
            image, result = item(images, b), item(out, b)
            scale = _scale(image, levelling, b, channels, step, pixels)
            for i in range(size):
                curves[i] = clip(_on_curve(item(firsts, b), i // LEVELS, float32(i & TOP) * scale), 0, 1)
                put(look_up, i, curves[i] * float32(TOP))
            if mixes and not _tabulate(terms, look_up, curves, item(weights, b), item(lasts, b)):
                return False
            for i in range(pixels):
                fields = 0
                for c in range(channels if mixes else 0):
                    fields += terms[c * LEVELS + image[at(i, c, step, pixels)]]
                for c in range(channels):
                    if mixes:
                        place = c * ENTRIES + ((fields >> (FIELD * c + FRACTION)) & (ENTRIES - 1))
                    else:
                        place = c * LEVELS + image[at(i, c, step, pixels)]
                    result[at(i, c, step, pixels)] = fetch(look_up, place)
                if step > channels:
                    result[i * step + channels] = TOP
        return True

    return loop


@inlined
def _tabulate(terms, look_up, first, weights, last):
    """Turn curves, a matrix and curves on RGB bytes into look-ups, if those have room.

    Each channel's byte picks one of the `terms`. Their sum has three fields, the mixed channels' places in
    `look_up`, which samples the last curves so finely that it errs by a quarter of a level at most.
    """
    steepest = float32(0)
    for i in range(3 * LEVELS):
        terms[i], steepest = 0, clip(abs(last[i] - last[i - 1 if i & TOP else i]), steepest, 1)
    fine = 8 * (int(TOP * steepest / 4) + 1)
    for c in range(3):
        low, span = weights[4 * c + 3] * TOP, 3.0
        for weight in (weights[4 * c], weights[4 * c + 1], weights[4 * c + 2]):
            low, span = low + clip(weight, -np.inf, 0) * TOP, span + abs(weight) * TOP
        if not span * fine < ENTRIES:
            return False
        for level in range(int(span)):
            start = _on_curve(last, c, np.floor(low) + level) * TOP
            rise = (_on_curve(last, c, np.floor(low) + level + 1) * TOP - start) / fine
            for j in range(0, fine, 8):
                entries = fma(load(item(_STEPS, 0), 0, 8), rise, start + rise * j)
                put(look_up, c * ENTRIES + level * fine + j, entries)
        # No term is negative, so no field borrows from the next.
        rest = (low - np.floor(low) + 0.5 / fine) / 3
        for i in range(3 * LEVELS):
            weight = weights[4 * c + i // LEVELS] * float32(TOP)
            term = weight * first[i] - clip(weight, -np.inf, 0) + float32(rest)
            terms[i] += int64(fma(term, fine << FRACTION, 0.5)) << (FIELD * c)
    return True
