"""What the fitted images look like, as a few statistics from which no image can be recovered."""

from dataclasses import dataclass

import numpy as np

from edt_augment._support.formats import full_scale

SIDE = 16
# An image's pixels are ranked by brightness and cut into bands at these shares.
BAND_EDGES = np.array([0, 0.1, 0.5, 0.9, 1])
BANDS = len(BAND_EDGES) - 1
# Pixels darker than this share of the brightest are left out: crops vary the amount of padding and backdrop.
BLACK = 0.04


def profile(image: np.ndarray) -> np.ndarray | None:
    """The (BANDS, C) mean colours of an (H, W, C) array, darkest first and in [0, 1]; None if it is black."""
    down, across = (max(round(length / SIDE), 1) for length in image.shape[:2])
    pixels = image[down // 2 :: down, across // 2 :: across].reshape(-1, image.shape[2]).astype(np.float32)
    brightness = pixels @ np.ones(image.shape[2], np.float32)
    order = brightness.argsort()
    lit = order[np.count_nonzero(brightness <= BLACK * brightness[order[-1]]) :]
    if not len(lit):
        return None
    edges = (BAND_EDGES * len(lit)).astype(int)
    # An empty band takes its next pixel, as reduceat does.
    counts = np.maximum(edges[1:] - edges[:-1], 1)[:, None]
    return np.add.reduceat(pixels[lit], edges[:-1]) / (counts * full_scale(image.dtype))


@dataclass(frozen=True, eq=False)
class Appearance:
    """K ellipsoids that between them hold the fitted images and their crops.

    They lie among the square roots of profiles, in which dark colours differ as much as bright ones.

    Attributes:
        centres: (K, BANDS, C).
        axes: (K, BANDS * C, BANDS * C) maps from each ellipsoid to the unit ball.
        dimmest: hardly any profile lies wholly below this, which ellipsoids round dark images cannot say.
    """

    centres: np.ndarray
    axes: np.ndarray
    dimmest: float

    def distances(self, profiles: np.ndarray) -> np.ndarray:
        """(K, N) for N profiles: below 1 inside an ellipsoid."""
        offsets = (np.sqrt(profiles) - self.centres[:, None]).reshape(len(self.centres), len(profiles), -1)
        return np.sqrt(np.square(offsets @ self.axes).sum(2))
