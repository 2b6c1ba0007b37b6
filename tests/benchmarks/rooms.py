"""A look-alike of 3D Shapes: one object in a roofless room, ray-cast at any size.

The factors and their counts are those of the data set by Burgess and Kim (DeepMind, 2018).
"""

import colorsys
from functools import cache

import cv2
import numpy as np

from edt_augment.algebra import Factor

SHAPES = ("cube", "cylinder", "sphere", "capsule")
FACTORS = (
    Factor("floor", tuple(range(10)), "cyclic"),
    Factor("wall", tuple(range(10)), "cyclic"),
    Factor("object", tuple(range(10)), "cyclic"),
    Factor("scale", tuple(range(8)), "ordered"),
    Factor("shape", tuple(range(len(SHAPES)))),
    Factor("orientation", tuple(range(15)), "ordered"),
)
COUNTS = tuple(len(factor) for factor in FACTORS)
KINDS = {factor.name: factor.kind for factor in FACTORS}

HUES = np.array([colorsys.hsv_to_rgb(code / 10, 1, 1) for code in range(10)], np.float32)
SKY = np.array([153, 226, 249], np.float32) / 255
# x points right, y up and z towards the camera; the object stands on the origin.
LIGHT = np.array([-0.45, 0.75, 0.48], np.float32)
CAMERA_HEIGHT, CAMERA_DISTANCE, FOCAL_LENGTH = 0.95, 3.5, 2.2
ROOM_RADIUS, WALL_HEIGHT = 4.5, 2.55
X, Y, Z = np.eye(3, dtype=np.float32)
SAMPLES_PER_SIDE = 2


def solids(shape, radius):
    """The object as a union of solids, each an intersection of balls (axes, centre) in some of the axes."""
    centre = radius * Y
    if shape == "cube":
        return [[(X, centre), (Y, centre), (Z, centre)]]
    if shape == "cylinder":
        return [[(X + Z, centre), (Y, centre)]]
    if shape == "sphere":
        return [[(X + Y + Z, centre)]]
    return [[(X + Y + Z, centre)], [(X + Y + Z, 3 * centre)], [(X + Z, centre), (Y, 2 * centre)]]


def hit_object(origins, rays, shape, radius):
    """The distance along each ray to the object, infinite for a miss, and the normal there."""
    nearest, normals = np.full(len(rays), np.inf, np.float32), np.zeros_like(rays)
    for solid in solids(shape, radius):
        enter, leave, facing = np.zeros_like(nearest), np.full_like(nearest, np.inf), np.zeros_like(rays)
        for axes, centre in solid:
            offset = origins - centre
            a, b, c = (rays * rays) @ axes, (offset * rays) @ axes, (offset * offset) @ axes - radius**2
            with np.errstate(invalid="ignore", divide="ignore"):
                root = np.sqrt(b * b - a * c)
                near, far = (-b - root) / a, (-b + root) / a
            facing = np.where(
                (near > enter)[:, None], (offset + near[:, None] * rays) * axes / radius, facing
            )
            enter, leave = np.maximum(enter, near), np.minimum(leave, far)
        closer = (enter < leave) & (enter < nearest)
        nearest[closer], normals[closer] = enter[closer], facing[closer]
    return nearest, normals


def camera(orientation, side):
    angle = np.radians(-30 + 60 * orientation / 14)
    back, right = np.sin(angle) * X + np.cos(angle) * Z, np.cos(angle) * X - np.sin(angle) * Z
    across, down = np.meshgrid(*[(np.arange(side) * 2 + 1) / side - 1] * 2)
    rays = across.reshape(-1, 1) * right - down.reshape(-1, 1) * Y - FOCAL_LENGTH * back
    return (CAMERA_DISTANCE * back + CAMERA_HEIGHT * Y).astype(np.float32), rays.astype(np.float32)


@cache
def shading(scale, shape, orientation, size=64):
    """(size, size, 4): how much of the floor's, wall's, object's and sky's colour each pixel shows."""
    side = size * SAMPLES_PER_SIDE
    eye, rays = camera(orientation, side)
    body = SHAPES[shape], (0.75 + 0.5 * scale / 7) / 2
    to_object, normals = hit_object(eye, rays, *body)
    to_floor = np.where(rays[:, 1] < 0, -eye[1] / rays[:, 1], np.inf)
    to_walls = (np.sign(rays[:, ::2]) * ROOM_RADIUS - eye[::2]) / rays[:, ::2]
    distances = np.stack([to_floor, to_walls.min(1), to_object], 1)
    points = eye + distances.min(1, keepdims=True) * rays
    region = np.where((points[:, 1] > WALL_HEIGHT) & np.isinf(to_object), 3, distances.argmin(1))

    shadowed = np.isfinite(hit_object(points, np.broadcast_to(LIGHT, points.shape), *body)[0])
    along = points[:, 0] + points[:, 2]
    mottle = np.sin(7 * along + 2 * np.sin(5 * points[:, 1])) * np.sin(9 * points[:, 1] + np.sin(4 * along))
    light = [
        np.where(shadowed, 0.4, 0.95),
        np.where(to_walls.argmin(1) == 1, 0.9, 0.68) + 0.03 * mottle,
        0.42 + 0.58 * (normals @ LIGHT).clip(0),
        np.ones(len(rays)),
    ]
    weights = (np.stack(light, 1) * (region[:, None] == np.arange(4))).astype(np.float32)
    return cv2.resize(weights.reshape(side, side, 4), (size, size), interpolation=cv2.INTER_AREA)


def render(cells, size=64):
    """(N, size, size, 3) uint8 images of (N, 6) codes, in the order of FACTORS."""
    images = np.empty((len(cells), size, size, 3), np.uint8)
    for image, cell in zip(images, np.asarray(cells).tolist(), strict=True):
        image[:] = (255 * shading(*cell[3:], size) @ np.vstack([HUES[cell[:3]], SKY])).clip(0, 255).round()
    return images


def random_cells(count, rng):
    return rng.integers(COUNTS, size=(count, len(COUNTS)))


def paths(count=10, seed=0):
    """The distinct cells of some paths. Each sweeps the factors in turn, leaving each at a random value."""
    rng = np.random.default_rng(seed)
    cells = []
    for cell in random_cells(count, rng):
        for axis, values in enumerate(COUNTS):
            cells += [[*cell[:axis], value, *cell[axis + 1 :]] for value in range(values)]
            cell[axis] = rng.integers(values)
    return np.unique(cells, axis=0)


def unseen_cells(seen, count, rng):
    """Random cells that are not among `seen`."""
    cells = random_cells(2 * count + len(seen), rng)
    return cells[~np.isin(*(np.ravel_multi_index(part.T, COUNTS) for part in (cells, seen)))][:count]


def table(cells):
    """The columns that `edt.fit` takes, to go with `factors=KINDS`."""
    return {factor.name: column for factor, column in zip(FACTORS, np.asarray(cells).T, strict=True)}
