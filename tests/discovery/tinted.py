"""Small shapes on tinted, noisy backgrounds."""

import numpy as np

TINTS = {"rose": (200, 120, 120), "mint": (110, 190, 130), "sky": (100, 130, 210), "sand": (215, 205, 90)}
# Each tint shares one shape with the next, and the ring is closed.
RING = [(0, "rose"), (1, "rose"), (1, "mint"), (2, "mint"), (2, "sky"), (0, "sky")]


def tinted(cells=RING, each=25, seed=0):
    """(N, 16, 16, 3) images, and the lists of their shapes and tints."""
    rng = np.random.default_rng(seed)
    shapes, tints = (np.repeat(column, each).tolist() for column in zip(*cells, strict=True))
    images = np.array([TINTS[tint] for tint in tints], float)[:, None, None] + np.zeros((16, 16, 3))
    for image, shape in zip(images, shapes, strict=True):
        (top, left), (height, width) = rng.integers(2, 5, 2), [(9, 3), (3, 9), (7, 7)][shape]
        image[top : top + height, left : left + width] *= rng.uniform(0.3, 0.5)
    images = images * rng.uniform(0.95, 1.05, (len(images), 1, 1, 1)) + rng.normal(0, 4, images.shape)
    return images.clip(0, 255).astype(np.uint8), shapes, tints


def same_groups(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
