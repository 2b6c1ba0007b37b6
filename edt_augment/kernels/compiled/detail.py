"""The filters, the noise and the features of `kernels.detail`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32, int64

from edt_augment._support.formats import FLOAT32, blank_like
from edt_augment.kernels import detail
from edt_augment.kernels.compiled.base import Step, at, copied
from edt_augment.kernels.compiled.jit import forced, helper, inlined, specialised
from edt_augment.kernels.compiled.machine import clip, fetch, fma, item, load, put, stack, store, white
from edt_augment.kernels.detail import BANDS, BLOCK, FAINTEST, MARGIN, MOST_BLOCKS, NATIVE, SEEDS, WINDOW
from edt_augment.kernels.tiles import Tiled

# The numbers of a row that are worked on at once.
WIDE = 16
# An image goes through in strips, whose rows stay in the fastest cache. A line has room for the margins.
STRIP = 256
LINE = STRIP + 2 * WIDE
TAPS = detail.LARGEST_RADIUS + 1
# The rows whose places are remembered: a power of two that covers any filter.
KEPT = 32

_PAIRS = TAPS * WIDE
_WHITE_NOISE = np.concatenate([detail.WHITE_NOISE, detail.WHITE_NOISE[:LINE]])
_PERIOD = len(detail.WHITE_NOISE)
_NO_GRAIN, _NO_RESPONSE = np.zeros((0, 0, 0), FLOAT32), np.zeros(4, FLOAT32)
_noise_start = helper(detail.noise_start)


class Filter(NamedTuple):
    """One image's `Detail.taps` and `limits`, and the `taps` and `response` of its `Grain`."""

    taps: np.ndarray
    limits: np.ndarray
    grain: np.ndarray
    response: np.ndarray

    @classmethod
    def of(
        cls,
        taps: np.ndarray,
        limits: np.ndarray,
        grain: np.ndarray = _NO_GRAIN,
        response: np.ndarray = _NO_RESPONSE,
    ) -> "Filter":
        """Without the outer taps that do nothing, as when an image keeps its value. A slope needs one."""
        return cls(_trimmed(taps, 2), limits, _trimmed(grain, 0), response)


def _trimmed(taps: np.ndarray, least: int) -> np.ndarray:
    side = np.max(np.nonzero(np.abs(taps).max(0, initial=0) > 1e-8), initial=least - 1) + 1
    return taps[:, :side, :side].copy()


@dataclass(slots=True)
class Filters(Step):
    """A detail family's kernel.

    Attributes:
        filter: from a source, a target, whether it is a draw, and a place in `ZOOMS`.
        zoom: `zoom_of` a height and a width.
        resized: the family's, for every value.
    """

    filter: Callable[[int, int, bool, int], Filter]
    zoom: Callable[[int, int], int]
    basis: np.ndarray
    resized: np.ndarray
    source: np.ndarray
    target: np.ndarray
    noise: np.ndarray | None

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        zoom = self.zoom(images.shape[1], images.shape[2])
        for b in range(len(images)):
            own = zoom if zoom == NATIVE else self._zoom_by_detail(images[b : b + 1], b, zoom)
            _detail(images, out, b, 0, *self._arguments(b, own))

    def in_tiles(self, image: Tiled) -> Tiled:
        zoom = self.zoom(image.height, image.like.shape[2])
        if zoom != NATIVE:
            top = max((image.height - WINDOW) // 2, 0)
            zoom = self._zoom_by_detail(image.tile(slice(top, top + WINDOW)), 0, zoom)

        def paint(rows: slice, out: np.ndarray) -> None:
            top = max(rows.start - detail.LARGEST_RADIUS, 0)
            wider = image.tile(slice(top, rows.stop + detail.LARGEST_RADIUS))
            result = blank_like(wider, out.dtype)
            _detail(wider, result, 0, top, *self._arguments(0, zoom))
            out[:] = result[:, rows.start - top : rows.stop - top]

        return Tiled(image.like, paint)

    def _zoom_by_detail(self, image: np.ndarray, b: int, zoom: int) -> int:
        weights = self.resized[self.source[b], int(zoom > NATIVE)]
        features = np.empty((1, len(weights)), FLOAT32)
        write_features(image, features, 1.0)
        return zoom if features[0] @ weights > 0 else NATIVE

    def _arguments(self, b: int, zoom: int) -> tuple:
        own = self.filter(self.source.item(b), self.target.item(b), self.noise is not None, zoom)
        return self.basis, *own, _WHITE_NOISE, 0 if self.noise is None else int(self.noise.item(b) * SEEDS)


@helper
def _filter_line(numbers, starts, y, plane, taps, side, count, result, sums):
    """One row of one plane. `starts` says where each kept row's left margin begins in `numbers`."""
    # The usual sides as constants, for which the compiler keeps a column of pixels in registers.
    if side == 3:
        _convolve(numbers, starts, y, plane, taps, 3, count, result, sums)
    elif side == 4:
        _convolve(numbers, starts, y, plane, taps, 4, count, result, sums)
    elif side == 5:
        _convolve(numbers, starts, y, plane, taps, 5, count, result, sums)
    elif side == 7:
        _convolve(numbers, starts, y, plane, taps, 7, count, result, sums)
    else:
        _convolve(numbers, starts, y, plane, taps, side, count, result, sums)


@forced
def _convolve(numbers, starts, y, plane, taps, side, count, result, sums):
    radius, pairs, places = side - 1, stack(float32, _PAIRS), stack(int64, KEPT)
    for i in range(2 * side - 1):
        places[i] = starts[plane * KEPT + (y - radius + i) % KEPT]
    for x in range(0, count + 2 * radius, WIDE):
        store(pairs, 0, load(numbers, places[radius] + x, WIDE))
        for i in range(1, side):
            above, below = places[radius - i] + x, places[radius + i] + x
            store(pairs, i * WIDE, fma(load(numbers, above, WIDE), 1, load(numbers, below, WIDE)))
        # Each column of taps goes down the rows once, and serves both sides of the centre.
        for j in range(side):
            total = fma(load(pairs, 0, WIDE), taps[j], 0)
            for i in range(1, side):
                total = fma(load(pairs, i * WIDE, WIDE), taps[i * side + j], total)
            store(sums, j * LINE + x, total)
    for x in range(0, count, WIDE):
        total = load(sums, x + radius, WIDE)
        for j in range(1, side):
            middle = j * LINE + x + radius
            total = fma(fma(load(sums, middle - j, WIDE), 1, load(sums, middle + j, WIDE)), 1, total)
        store(result, plane * LINE + x, total)


@inlined
def _to_planes(image, first, count, channels, step, pixels, mix, planes, lines, apart):
    """Write the planes of `count` pixels to `lines`, each `apart` from the last."""
    for x in range(count):
        for p in range(planes):
            level = float32(0)
            for c in range(channels):
                level += mix[p * channels + c] * float32(image[at(first + x, c, step, pixels)])
            lines[p * apart + x] = level


@helper
def _hold(smooth, start, before, count, limit):
    """Keep a filtered line within `limit` of what it was."""
    for x in range(0, count, WIDE):
        level = load(before, x, WIDE)
        change = clip(fma(level, -1, load(smooth, start + x, WIDE)), -limit, limit)
        store(smooth, start + x, fma(change, 1, level))


@helper
def _slopes(above, here, below, count, scale, slopes):
    for x in range(count):
        across, down = here[x + 1] - here[x - 1], below[x] - above[x]
        slopes[x] = scale * math.sqrt(across * across + down * down)


@inlined
def _to_channels(smooth, noise, slopes, basis, response, channels, count, scale, levels):
    """Turn the planes back into channels, and add the noise."""
    constant, linear, square = response[0], response[1], response[2]
    for c in range(channels):
        for x in range(0, count, WIDE):
            level, speck = fma(load(smooth, x, WIDE), basis[c], 0), fma(load(noise, x, WIDE), basis[c], 0)
            for p in range(1, channels):
                level = fma(load(smooth, p * LINE + x, WIDE), basis[p * channels + c], level)
                speck = fma(load(noise, p * LINE + x, WIDE), basis[p * channels + c], speck)
            strength = clip(fma(fma(level, square, linear), level, constant), 0, np.inf)
            level = fma(speck, fma(strength, 1, load(slopes, x, WIDE)), level)
            store(levels, c * LINE + x, fma(level, scale, 0))


@specialised
def _detail(channels, step):
    """Filter the image `b`, whose first row is row `top` of the whole for the purpose of its noise."""
    cells, lines, all_starts, all_sums = channels * channels, channels * LINE, channels * KEPT, TAPS * LINE
    depth = max(channels, step)
    all_packed = depth * LINE

    def loop(images, out, b, top, basis, taps, limits, grain, response, white_noise, seed):
        height, width = images.shape[1:3]
        image, result, pixels = item(images, b), item(out, b), height * width
        side, grain_side = taps.shape[1], grain.shape[1]
        radius, grain_radius = side - 1, grain_side - 1
        kept = np.zeros((2 * radius + 1) * lines, float32)
        into, slopes, sums = stack(float32, cells), stack(float32, LINE), stack(float32, all_sums)
        smooth, noise, levels = stack(float32, lines), stack(float32, lines), stack(float32, lines)
        starts, noise_starts = stack(int64, all_starts), stack(int64, all_starts)
        packed = stack(out, all_packed)
        for i in range(cells):
            into[i] = item(basis, 0)[i] / white(image)
        for i in range(lines):
            noise[i] = slopes[i % LINE] = 0
        for left in range(0, width, STRIP):
            count = min(STRIP, width - left)
            first, last = max(left - radius, 0), min(left + count + radius, width)
            before, end = first - left + radius, last - left + radius
            # Rows below zero only read ahead. `kept` is a ring of the rows that the filter reaches.
            for y in range(-2 * max(radius, grain_radius), height):
                if y >= -2 * radius:
                    row, start = y + radius, (y + 2 * radius) % (2 * radius + 1) * lines
                    pixel = min(max(row, 0), height - 1) * width + first
                    room = item(kept, start + before)
                    _to_planes(image, pixel, last - first, channels, step, pixels, into, channels, room, LINE)
                    for p in range(channels):
                        line = item(kept, start + p * LINE)
                        starts[p * KEPT + row % KEPT] = start + p * LINE
                        for x in range(before):
                            line[x] = fetch(line, before)
                        for x in range(end, count + 2 * radius):
                            line[x] = fetch(line, end - 1)
                for p in range(channels if grain_side else 0):
                    row = y + grain_radius
                    place = _noise_start(seed, top + row, p) + left - grain_radius
                    noise_starts[p * KEPT + row % KEPT] = place % _PERIOD
                if y < 0:
                    continue
                for p in range(channels):
                    _filter_line(item(kept, 0), starts, y, p, item(taps, p), side, count, smooth, sums)
                    line = item(kept, starts[p * KEPT + y % KEPT] + radius)
                    _hold(smooth, p * LINE, line, count, limits[p])
                    if grain_side:
                        bank, own = item(white_noise, 0), item(grain, p)
                        _filter_line(bank, noise_starts, y, p, own, grain_side, count, noise, sums)
                if response[3]:
                    above = item(kept, starts[(y - 1) % KEPT] + radius)
                    here = item(kept, starts[y % KEPT] + radius)
                    below = item(kept, starts[(y + 1) % KEPT] + radius)
                    _slopes(above, here, below, count, response[3], slopes)
                mix, scale = item(basis, 0), white(result)
                _to_channels(smooth, noise, slopes, mix, response, channels, count, scale, levels)
                # Round, and put the channels in the image's layout. An unused one saturates to white.
                for c in range(depth):
                    for x in range(0, count, WIDE):
                        level = load(levels, min(c, channels - 1) * LINE + x, WIDE)
                        put(packed, c * LINE + x, fma(level, 1, 0 if c < channels else 1e6))
                for x in range(count):
                    for c in range(depth):
                        result[at(y * width + left + x, c, step, pixels)] = packed[c * LINE + x]

    return loop


def write_features(images: np.ndarray, rows: np.ndarray, last: float) -> None:
    """End each of the rows with its image's `detail_features`, and then the number `last`."""
    _features(images, rows, _basis(images.shape[3]), last)


@cache
def _basis(channels: int) -> np.ndarray:
    return copied(detail.plane_basis(channels))


@specialised
def _features(channels, step):
    planes, area = min(channels, detail.SEEN_PLANES), WINDOW * WINDOW
    room, cells, each, all_sums = planes * area, planes * channels, planes * BANDS, BANDS * WINDOW

    def loop(images, all_features, basis, number):
        height, width = images.shape[1:3]
        down = min(max((height - 2 * MARGIN) // BLOCK, 1), MOST_BLOCKS)
        across = min(max((width - 2 * MARGIN) // BLOCK, 1), MOST_BLOCKS)
        rows, columns = down * BLOCK + 2 * MARGIN, across * BLOCK + 2 * MARGIN
        top, left = (height - rows) // 2, (width - columns) // 2
        first, last = max(left, 0), min(left + columns, width)
        before, end, pixels = first - left, last - left, height * width
        windows = np.empty(room, float32)
        into, sums = stack(float32, cells), stack(float32, all_sums)
        for b in range(len(images)):
            image, features = item(images, b), item(all_features[b], all_features.shape[1] - 3 * each - 1)
            features[3 * each] = number
            for i in range(cells):
                into[i] = item(basis, 0)[i] / white(image)
            for y in range(rows):
                pixel = min(max(top + y, 0), height - 1) * width + first
                start = item(windows, y * WINDOW + before)
                _to_planes(image, pixel, last - first, channels, step, pixels, into, planes, start, area)
                # An image that is narrower than the window repeats its edge.
                for p in range(planes if columns > width else 0):
                    line = item(windows, p * area + y * WINDOW)
                    for x in range(columns):
                        line[x] = line[min(max(x, before), end - 1)]
            # Each block's energies are pooled in three ways: as they are, as roots and as inverse roots.
            for i in range(3 * each):
                features[i] = 0
            for p in range(planes):
                for block in range(down):
                    for i in range(all_sums):
                        sums[i] = 0
                    for y in range(MARGIN + block * BLOCK, MARGIN + (block + 1) * BLOCK):
                        _add_energies(item(windows, p * area + y * WINDOW + MARGIN), across * BLOCK, sums)
                    for band in range(BANDS):
                        for x in range(band * WINDOW, band * WINDOW + across * BLOCK, BLOCK):
                            energy = float32(0)
                            for i in range(BLOCK):
                                energy += sums[x + i]
                            energy = energy / float32(BLOCK * BLOCK) + float32(FAINTEST)
                            features[p * BANDS + band] += energy
                            features[each + p * BANDS + band] += math.sqrt(energy)
                            features[2 * each + p * BANDS + band] += float32(1) / math.sqrt(energy)
            for i in range(3 * each):
                power = float32(0.5 if i < each else 1 if i < 2 * each else -1)
                features[i] = power * math.log(features[i] / float32(down * across))

    return loop


@inlined
def _add_energies(line, count, sums):
    """Add the square of each band, along one row of a window."""
    for x in range(0, count, BLOCK):
        centre, beside, stacked = load(line, x, BLOCK), _both(line, x, 1), _both(line, x, WINDOW)
        across = fma(beside, -0.5, centre)
        corners = fma(_both(line, x - WINDOW, 1), 1, _both(line, x + WINDOW, 1))
        bands = (
            fma(fma(fma(corners, 0.25, fma(stacked, -0.5, 0)), 1, across), 2 / 3, 0),
            across,
            fma(stacked, -0.5, centre),
            fma(fma(_both(line, x, 2), 1, _both(line, x, 2 * WINDOW)), -0.25, centre),
            fma(fma(_both(line, x, 4), 1, _both(line, x, 4 * WINDOW)), -0.25, centre),
        )
        for i in range(BANDS):
            store(sums, i * WINDOW + x, fma(bands[i], bands[i], load(sums, i * WINDOW + x, BLOCK)))


@inlined
def _both(line, x, apart):
    return fma(load(line, x - apart, BLOCK), 1, load(line, x + apart, BLOCK))
