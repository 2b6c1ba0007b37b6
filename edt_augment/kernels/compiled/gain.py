"""Multiplication by a smooth field, which is stretched inside the loop."""

from dataclasses import dataclass

import numpy as np
from numpy import float32, int32

from edt_augment.kernels.compiled.base import Step, of_value
from edt_augment.kernels.compiled.jit import inlined, specialised
from edt_augment.kernels.compiled.machine import blend, clip, fetch, fma, item, load, put, stack, white
from edt_augment.kernels.tiles import Tiled

# The numbers of a row that are worked on at once.
WIDE = 32


@dataclass(slots=True)
class Field(Step):
    """A `Gain` that divides by the source's field and multiplies by the target's.

    Attributes:
        fields, offsets: (V, S, S) and (V,), for every value.
        source, target: (B,) codes.
    """

    fields: np.ndarray
    offsets: np.ndarray
    source: np.ndarray
    target: np.ndarray

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        self._on_rows(images, out, 0, images.shape[1])

    def in_tiles(self, image: Tiled) -> Tiled:
        return Tiled(
            image.like, lambda rows, out: self._on_rows(image.tile(rows), out, rows.start, image.height)
        )

    def _on_rows(self, images: np.ndarray, out: np.ndarray, top: int, whole: int) -> None:
        """`images` are the rows from `top` on of images that are `whole` pixels high."""
        parameters = self.fields, self.offsets, self.source, self.target
        _gain(images, out, *parameters, top, whole, options=self.fields.shape[2:])


@inlined
def _between(pixel, length, side):
    """The cell of the field before a pixel, and the pixel's share of the way to the next."""
    place = clip((float32(pixel) + float32(0.5)) * float32(side / length) - float32(0.5), 0, side - 1)
    cell = int32(clip(place, 0, side - 2))
    return cell, place - float32(cell)


@specialised
def _gain(channels, step, side):
    planes, cells = channels if step == 1 else 1, side * side

    def loop(images, out, fields, offsets, sources, targets, top, whole):
        height, width = images.shape[1:3]
        row, field, afters = width * step, stack(float32, cells), stack(float32, WIDE)
        stretched = np.empty((side, row), float32)
        for b in range(len(images)):
            image, result = item(images, b), item(out, b)
            divisor, factor = of_value(fields, sources[b]), of_value(fields, targets[b])
            before = offsets[sources[b]] * white(image)
            for i in range(WIDE):
                afters[i] = offsets[targets[b]] * white(result) if i % step < channels else np.inf
            for i in range(cells):
                field[i] = factor[i] / divisor[i] * (white(result) / white(image))
            first, last = _between(top, whole, side)[0], _between(top + height - 1, whole, side)[0]
            for x in range(width):
                cell, share = _between(x, width, side)
                for y in range(first, last + 2):
                    gain = blend(fetch(field, y * side + cell), field[y * side + cell + 1], share)
                    for c in range(step):
                        item(stretched, y)[x * step + c] = gain
            for y in range(height):
                cell, share = _between(top + y, whole, side)
                upper, lower = item(stretched, cell), item(stretched, cell + 1)
                for start in range(y * row, planes * height * row, height * row):
                    for i in range(0, row - row % WIDE, WIDE):
                        levels = fma(load(image, start + i, WIDE), 1, -before)
                        gains = blend(load(upper, i, WIDE), load(lower, i, WIDE), share)
                        put(result, start + i, fma(levels, gains, load(afters, 0, WIDE)))
                    for i in range(row - row % WIDE, row):
                        level = fetch(image, start + i) - before
                        put(result, start + i, fma(level, blend(upper[i], lower[i], share), afters[i % WIDE]))

    return loop
