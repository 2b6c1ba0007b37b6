"""Finding the object in an image with a plain background, as `kernels.subject.locate` does."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, int32

from edt_augment._support.formats import UINT8
from edt_augment.kernels.compiled.base import at
from edt_augment.kernels.compiled.jit import helper, inlined, specialised
from edt_augment.kernels.compiled.machine import clip, item, stack, white
from edt_augment.kernels.subject import FAINT, PIXEL_SPREAD
from edt_augment.kernels.tiles import is_large


class Subject(NamedTuple):
    """
    Attributes:
        contrasts: (B, H, W) distances from the background, of which `weight` gives the weights.
        pose: (B, 6) the centroid's x and y, the lean's x and y, the radius, and the contrast that is `faint`.
        background: (B, C) in [0, 1].
        ends: (B, H, 2) the object's first and last column in each row; -1 in rows without it.
    """

    contrasts: np.ndarray
    pose: np.ndarray
    background: np.ndarray
    ends: np.ndarray


def locate(images: np.ndarray) -> Subject:
    count, height, width, channels = images.shape
    # Those of bytes are whole numbers, which take half the memory but a little more time.
    dtype = np.uint16 if is_large(images) and images.dtype == UINT8 else float32
    contrasts = np.empty((count, height, width), dtype)
    shapes = (count, 6), (count, channels), (count, height, 2)
    subject = Subject(contrasts, *[np.empty(shape, float32) for shape in shapes])
    _locate(images, *subject, np.empty(width, float32))
    return subject


@inlined
def weight(contrast, faint):
    return clip(float32(contrast) - faint, 0, np.inf)


@specialised
def _locate(channels, step):
    def loop(images, all_contrasts, poses, backgrounds, all_ends, columns):
        height, width = images.shape[1:3]
        pixels, background = height * width, stack(float32, channels)
        for b in range(len(images)):
            image, contrasts, pose = item(images, b), item(all_contrasts, b), item(poses, b)
            for c in range(channels):
                darkest = second = white(image)
                for corner in (0, width - 1, pixels - width, pixels - 1):
                    level = float32(image[at(corner, c, step, pixels)])
                    darkest, second = clip(level, 0, darkest), clip(level, darkest, second)
                background[c], item(backgrounds, b)[c] = second, second / white(image)
            # Floats that are not negative are ordered as their bits, whose maximum can be vectorised.
            greatest = int32(0)
            for i in range(pixels):
                contrast = float32(0)
                for c in range(channels):
                    contrast += abs(float32(image[at(i, c, step, pixels)]) - background[c])
                contrasts[i], greatest = contrast, max(greatest, float32(contrast).view(int32))
            pose[5] = float32(FAINT) * int32(greatest).view(float32)
            _measure(contrasts, height, width, item(columns, 0), item(all_ends, b), pose)
            _lean(contrasts, height, width, item(columns, 0), item(all_ends, b), pose)

    return loop


@helper
def _measure(contrasts, height, width, columns, ends, pose):
    """Find the columns' sums of weights, the rows' ends, the centroid and the radius."""
    faint = pose[5]
    for x in range(width):
        columns[x] = 0
    mass, sum_x, sum_y, squares = 1e-12, 0.0, 0.0, 0.0
    for y in range(height):
        row, first, last, down = float32(0), 0, width - 1, y - (height - 1) / 2
        for x in range(width):
            own = weight(contrasts[y * width + x], faint)
            columns[x], row = columns[x] + own, row + own
        while row > 0 and contrasts[y * width + first] <= faint:
            first += 1
        while row > 0 and contrasts[y * width + last] <= faint:
            last -= 1
        ends[2 * y], ends[2 * y + 1] = first if row > 0 else -1, last
        mass, sum_y, squares = mass + row, sum_y + row * down, squares + row * down * down
    for x in range(width):
        across = x - (width - 1) / 2
        sum_x, squares = sum_x + columns[x] * across, squares + columns[x] * across * across
    pose[0], pose[1] = sum_x / mass, sum_y / mass
    pose[4] = math.sqrt((squares - (sum_x * sum_x + sum_y * sum_y) / mass) / mass + PIXEL_SPREAD)


@helper
def _lean(contrasts, height, width, columns, ends, pose):
    centre_x, centre_y, faint = pose[0] + float32((width - 1) / 2), pose[1] + (height - 1) / 2, pose[5]
    sharpness, mass, sum_x, sum_y = -2 / (pose[4] * pose[4]), 1e-9, 0.0, 0.0
    for x in range(width):
        columns[x] = math.exp(sharpness * (x - centre_x) * (x - centre_x)) if columns[x] else 0
    for y in range(height):
        if ends[2 * y] >= 0:
            row = moment = float32(0)
            for x in range(width):
                own = weight(contrasts[y * width + x], faint) * columns[x]
                row, moment = row + own, moment + own * (float32(int32(x)) - centre_x)
            near = math.exp(sharpness * (y - centre_y) * (y - centre_y))
            mass, sum_x, sum_y = mass + near * row, sum_x + near * moment, sum_y + near * row * (y - centre_y)
    pose[2], pose[3] = sum_x / mass, sum_y / mass
