"""Multiplication by a smooth field, which is stretched inside the loop."""

from dataclasses import dataclass

import numpy as np
from numpy import float32, int32

from edt_augment.kernels.compiled.base import Step
from edt_augment.kernels.compiled.colour import plane_of
from edt_augment.kernels.compiled.jit import inlined, specialised
from edt_augment.kernels.compiled.machine import clip, item, put, stack, white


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
        _gain(images, out, self.fields, self.offsets, self.source, self.target, options=self.fields.shape[2:])


@inlined
def _between(pixel, length, side):
    """The cell of the field before a pixel, and the pixel's share of the way to the next."""
    place = clip((float32(pixel) + float32(0.5)) * float32(side / length) - float32(0.5), 0, side - 1)
    cell = int32(clip(place, 0, side - 2))
    return cell, place - float32(cell)


@specialised
def _gain(channels, step, side):
    planes, cells = channels if step == 1 else 1, side * side

    def loop(images, out, fields, offsets, sources, targets):
        height, width, plane, out_plane = *images.shape[1:3], plane_of(images, step), plane_of(out, step)
        field, wide = stack(float32, cells), np.empty((side, width * step), float32)
        for b in range(len(images)):
            if not (0 <= sources[b] < len(fields) and 0 <= targets[b] < len(fields)):
                raise IndexError("A code is not one of the factor's.")
            image, result = item(images, b), item(out, b)
            divisor, factor = item(fields, sources[b]), item(fields, targets[b])
            before, after = offsets[sources[b]] * white(image), offsets[targets[b]] * white(result)
            for i in range(cells):
                field[i] = factor[i] / divisor[i] * (white(result) / white(image))
            for x in range(width):
                cell, share = _between(x, width, side)
                for row in range(side):
                    left, right = field[row * side + cell], field[row * side + cell + 1]
                    for c in range(step):
                        item(wide, row)[x * step + c] = left + (right - left) * share
            for y in range(height):
                cell, share = _between(y, height, side)
                upper, lower, start = item(wide, cell), item(wide, cell + 1), y * width * step
                for c in range(planes):
                    for i in range(width * step):
                        gain = upper[i] + (lower[i] - upper[i]) * share
                        level = float32(image[c * plane + start + i])
                        put(result, c * out_plane + start + i, (level - before) * gain + after)

    return loop
