"""Tone curves, matrices and 3-D tables."""

import math
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from numpy import float32, int32, uint8
from torch import Tensor

from edt_augment._support.formats import UINT8
from edt_augment.kernels.colour import BLACK, LEVELS
from edt_augment.kernels.compiled.base import BLOCK, Step, copied
from edt_augment.kernels.compiled.jit import inlined, specialised
from edt_augment.kernels.compiled.machine import blend, clip, item, load, part, put, stack, store, white

TOP = LEVELS - 1
# The most entries in a look-up of bytes.
MOST_ENTRIES = 3 * LEVELS * 128
_ABSENT = np.zeros((0, 0, 0), float32)


@dataclass(slots=True)
class Tone(Step):
    """`Curves`, a `Matrix` and `Curves` in one pass. A family gives one of them at a time, and they fold.

    Attributes:
        first, last: (B, C, LEVELS) curves. There are no last ones without a matrix.
        weights: (B, C, C + 1).
        levelling: (B, 1, 2), for the first curves.
    """

    first: np.ndarray | None = None
    weights: np.ndarray | None = None
    last: np.ndarray | None = None
    levelling: np.ndarray | None = None

    @property
    def maps_colours(self) -> bool:  # type: ignore[override]
        return self.levelling is None

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        parts = self.first, self.weights, self.last, self.levelling
        options = images.dtype == UINT8, out.dtype == UINT8, *[each is not None for each in parts]
        _tone(images, out, *[_ABSENT if each is None else each for each in parts], options=options)

    def fold(self, following: Step) -> Step | None:
        if not isinstance(following, Tone) or not following.maps_colours:
            return None
        first, weights, last = self.first, self.weights, self.last
        if following.weights is not None:
            if last is not None:
                return None
            weights = following.weights if weights is None else composed(following.weights, weights)
        elif weights is None:
            first = following.of_curves(first)
        else:
            last = following.first if last is None else following.of_curves(last)
        return Tone(first, weights, last, self.levelling)

    def of_curves(self, curves: np.ndarray | None) -> np.ndarray:
        assert curves is not None
        return self.floats(curves.transpose(0, 2, 1)[:, None])[:, 0].transpose(0, 2, 1)


def composed(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """As `compose_affine`."""
    product = second[..., :-1] @ first
    product[..., -1] += second[..., -1]
    return product


@dataclass(slots=True)
class Table(Step):
    """A `ColourTable`, whose `nodes` are (B, S, S * S, 4) pictures with an unused fourth channel."""

    nodes: np.ndarray
    maps_colours = True

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        _table(images, out, self.nodes)

    def fold(self, following: Step) -> Step | None:
        if not following.maps_colours:
            return None
        nodes = np.empty_like(self.nodes)
        following(self.nodes[..., :3], nodes[..., :3])
        return Table(nodes)


def nodes_of(tables: Tensor) -> np.ndarray:
    """(V, 3, S, S, S) tables as `Table` takes them."""
    return copied(F.pad(tables.flatten(3).movedim(1, 3), (0, 1), value=1))


@inlined
def plane_of(images, step):
    """The distance between a pixel's channels."""
    return images.strides[3] // images.itemsize if step == 1 else 1


@inlined
def flush(block, count, scale, result, start, plane, channels, step):
    """Write `count` pixels, whose channels lie together in `block`, from pixel `start` on."""
    if step >= channels:
        for i in range(count * step):
            put(result, start * step + i, block[i] * scale)
    else:
        for i in range(count):
            for c in range(channels):
                put(result, c * plane + start + i, block[i * channels + c] * scale)


@inlined
def _on_curve(curves, channel, level):
    level = clip(level, 0, TOP)
    below = int32(clip(level, 0, TOP - 1))
    low = curves[channel * LEVELS + below]
    return low + (curves[channel * LEVELS + below + 1] - low) * (level - float32(below))


@specialised
def _tone(channels, step, from_bytes, to_bytes, has_first, mixes, has_last, levelled):
    levels_size, block_size, matrix_size = channels * LEVELS, channels * BLOCK, channels * (channels + 1)
    fine_size = MOST_ENTRIES if to_bytes and has_last else levels_size

    def loop(images, out, firsts, all_weights, lasts, levellings):
        pixels, plane, out_plane = (
            images.shape[1] * images.shape[2],
            plane_of(images, step),
            plane_of(out, step),
        )
        by_level, weights = stack(float32, levels_size), stack(float32, matrix_size)
        block, places, as_bytes = (
            stack(float32, block_size),
            stack(int32, block_size),
            stack(uint8, fine_size),
        )
        mixed = stack(float32, block_size)
        for b in range(len(images)):
            image, result, first, last = item(images, b), item(out, b), item(firsts, b), item(lasts, b)
            scale = float32(TOP) / white(image)
            if levelled:
                total = 0.0
                for start in range(0, pixels, BLOCK):
                    partial = float32(0)
                    for i in range(start, min(start + BLOCK, pixels)):
                        for c in range(channels):
                            partial += float32(image[i * step + c * plane])
                    total += partial
                brightness = math.log(total / (pixels * channels) / white(image) + BLACK)
                scale *= float32(math.exp(levellings[b, 0, 0] * (levellings[b, 0, 1] - brightness)))
            if from_bytes and has_first:
                for c in range(channels):
                    for level in range(LEVELS):
                        by_level[c * LEVELS + level] = _on_curve(first, c, float32(level) * scale)
                if to_bytes and not mixes:
                    for i in range(levels_size):
                        put(as_bytes, i, by_level[i] * float32(TOP))
                    for i in range(pixels):
                        for c in range(channels):
                            result[i * step + c * out_plane] = as_bytes[
                                c * LEVELS + image[i * step + c * plane]
                            ]
                    continue
            fine = 0
            if to_bytes and has_last:
                # The last curves become a look-up, so fine that it errs by a quarter of a level at most.
                steepest = float32(0)
                for c in range(channels):
                    for i in range(c * LEVELS, c * LEVELS + TOP):
                        steepest = clip(abs(last[i + 1] - last[i]), steepest, 1)
                fine = int(2 * TOP * steepest) + 1
                if fine * levels_size > min(MOST_ENTRIES, pixels * channels):
                    fine = 0
                for i in range(levels_size if fine else 0):
                    low, rise = (
                        last[i] * float32(TOP),
                        (last[min(i + 1, levels_size - 1)] - last[i]) * float32(TOP / fine),
                    )
                    for j in range(fine):
                        put(as_bytes, i * fine + j, low + rise * float32(int32(j)))
            if mixes:
                gain = float32(TOP) if has_last else white(result)
                for i in range(matrix_size):
                    as_given = has_first or i % (channels + 1) == channels
                    weights[i] = item(all_weights, b)[i] * (gain if as_given else gain / white(image))
            for start in range(0, pixels, BLOCK):
                count = min(BLOCK, pixels - start)
                for i in range(count):
                    for c in range(channels):
                        value = image[(start + i) * step + c * plane]
                        if not has_first:
                            block[c * BLOCK + i] = value
                        elif from_bytes:
                            block[c * BLOCK + i] = by_level[c * LEVELS + int32(value)]
                        else:
                            block[c * BLOCK + i] = _on_curve(first, c, float32(value) * scale)
                for c in range(channels):
                    for i in range(count):
                        level = (
                            weights[c * (channels + 1) + channels]
                            if mixes
                            else block[c * BLOCK + i] * white(result)
                        )
                        for other in range(channels if mixes else 0):
                            level += weights[c * (channels + 1) + other] * block[other * BLOCK + i]
                        if fine:
                            places[c * BLOCK + i] = int32(
                                (clip(level, 0, TOP) + float32(c * LEVELS)) * float32(fine) + float32(0.5)
                            )
                        else:
                            mixed[c * BLOCK + i] = (
                                _on_curve(last, c, level) * white(result) if has_last else level
                            )
                if fine:
                    for i in range(count):
                        for c in range(channels):
                            result[(start + i) * step + c * out_plane] = as_bytes[places[c * BLOCK + i]]
                else:
                    for i in range(count):
                        for c in range(max(channels, step)):
                            put(
                                result,
                                (start + i) * step + c * out_plane,
                                mixed[c * BLOCK + i] if c < channels else white(result),
                            )

    return loop


@specialised
def _table(channels, step):
    spacing, block_size = max(step, channels), 4 * BLOCK

    def loop(images, out, tables):
        pixels, plane, side = images.shape[1] * images.shape[2], plane_of(images, step), tables.shape[1]
        corners, shares, block = stack(int32, BLOCK), stack(float32, block_size), stack(float32, block_size)
        green, blue = 4 * side, 4 * side * side
        for b in range(len(images)):
            image, result, nodes = item(images, b), item(out, b), item(tables, b)
            scale = float32(side - 1) / white(image)
            for start in range(0, pixels, BLOCK):
                count = min(BLOCK, pixels - start)
                for i in range(count):
                    corner = float32(0)
                    for c in range(2, -1, -1):
                        place = float32(image[(start + i) * step + c * plane]) * scale
                        below = np.floor(clip(place, 0, side - 2))
                        shares[c * BLOCK + i], corner = place - below, corner * float32(side) + below
                    corners[i] = int32(corner * float32(4))
                for i in range(count):
                    # Each load takes two nodes, which are neighbours in red.
                    at, share = corners[i], shares[BLOCK + i]
                    near = blend(load(nodes, at, 8), load(nodes, at + green, 8), share)
                    far = blend(load(nodes, at + blue, 8), load(nodes, at + blue + green, 8), share)
                    pair = blend(near, far, shares[2 * BLOCK + i])
                    store(block, i * spacing, blend(part(pair, 0, 4), part(pair, 4, 4), shares[i]))
                flush(block, count, white(result), result, start, plane_of(out, step), channels, step)

    return loop
