"""A renderer for dSprites, and the split of Zhang et al. (2022): ten paths to train on, the rest to test.

A cell is a row of five codes, in the order of `FACTORS`.
"""

from functools import cache

import cv2
import numpy as np

from tests.benchmarks.public_data import archive

SIDE = 64
VALUES = {
    "shape": ["square", "ellipse", "heart"],
    "scale": [0.5, 0.6, 0.7, 0.8, 0.9, 1.0],
    # The ten of dSprites' forty angles that lie between 0 and 90 degrees.
    "orientation": [round(step * 360 / 39, 2) for step in range(10)],
    "x": list(range(32)),
    "y": list(range(32)),
}
FACTORS = list(VALUES)
SIZES = tuple(len(values) for values in VALUES.values())
GEOMETRY = dict.fromkeys(FACTORS[1:], "ordered")

# Measured on the real images at scale 1, in pixels.
SQUARE_SIDE = 19.2
HEART_BOX, HEART_DROP = (19.17, 19.08), 0.23
ELLIPSE_AXES = (12.8, 7.2)
STENCIL_SIDE, STENCIL_ZOOM = 1025, 36


@cache
def stencil(shape):
    """One shape, upright, centred and much enlarged."""
    t = np.linspace(0, 2 * np.pi, 720)
    if shape == 0:
        outline = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * SQUARE_SIDE / 2
    elif shape == 1:
        outline = np.stack([np.cos(t), np.sin(t)], 1) * ELLIPSE_AXES
    else:
        down = -13 * np.cos(t) + 5 * np.cos(2 * t) + 2 * np.cos(3 * t) + np.cos(4 * t)
        outline = np.stack([np.sin(t) ** 3, down], 1)
        outline = ((outline - outline.min(0)) / np.ptp(outline, axis=0) - 0.5) * HEART_BOX + (0, HEART_DROP)
    corners = (outline * STENCIL_ZOOM + STENCIL_SIDE // 2).round().astype(np.int32)
    return cv2.fillPoly(np.zeros((STENCIL_SIDE, STENCIL_SIDE), np.uint8), [corners], 255)


def draw(shape, scale, radians, x, y):
    """One (64, 64) uint8 sprite. The angle is anticlockwise; x and y run from 0 to 1."""
    cos, sin = np.cos(radians), np.sin(radians)
    linear = np.array([[cos, -sin], [sin, cos]]) * STENCIL_ZOOM / scale
    offset = STENCIL_SIDE // 2 - linear @ (15.5 + 32 * np.array([x, y]))
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(stencil(int(shape)), np.column_stack([linear, offset]), (SIDE, SIDE), flags=flags)


def render(cells):
    """(N, 64, 64) uint8 images of (N, 5) cells."""
    scales, radians = VALUES["scale"], np.radians(VALUES["orientation"])
    return np.stack([draw(s, scales[size], radians[turn], x / 31, y / 31) for s, size, turn, x, y in cells])


def paths(seed, count=10, sizes=SIZES):
    """Training cells: from a random start, each factor in turn sweeps all its values, and the walk goes on
    from a random cell of that sweep. Ten paths are 830 cells, a few of them twice."""
    rng = np.random.default_rng(seed)
    sweeps = []
    for _ in range(count):
        cell = rng.integers(sizes)
        for axis, size in enumerate(sizes):
            sweep = np.tile(cell, (size, 1))
            sweep[:, axis] = np.arange(size)
            sweeps.append(sweep)
            cell = sweep[rng.integers(size)]
    return np.concatenate(sweeps)


def unseen(seen, count=None, seed=0, sizes=SIZES):
    """The cells outside `seen`: all of them, or a random `count`."""
    rest = np.setdiff1d(np.arange(np.prod(sizes)), np.ravel_multi_index(seen.T, sizes))
    return np.column_stack(np.unravel_index(np.random.default_rng(seed).permutation(rest)[:count], sizes))


def table(cells):
    """The columns that `edt.fit` takes."""
    return {
        name: [VALUES[name][code] for code in codes] for name, codes in zip(FACTORS, cells.T, strict=True)
    }


def overlap(first, second):
    """Intersection over union of two stacks of uint8 sprites, for each pair."""
    first, second = first > 127, second > 127
    return (first & second).sum((-2, -1)) / (first | second).sum((-2, -1))


def fidelity():
    """For each shape, the mean overlap of `draw` with 2,000 real dSprites images."""
    real = {name: rows[::10] for name, rows in archive("dsprites_random20k").items()}
    drawn = np.stack([draw(shape - 1, *pose) for shape, *pose in real["latents_values"]])
    overlaps, shapes = overlap(drawn, real["x"] * 255), real["latents_classes"][:, 0]
    return {name: float(overlaps[shapes == code].mean()) for code, name in enumerate(VALUES["shape"])}


if __name__ == "__main__":
    print(fidelity())
