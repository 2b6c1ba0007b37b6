"""Groups of images with a gap between them. A cloud that is merely wide or long stays whole."""

import numpy as np
from scipy import special

# Features that differ by less than this look the same.
RESOLUTION = 0.03
FEWEST_IMAGES = 7
_MOST_MODES = 64
_NEIGHBOURHOODS = 12
_MOST_CLASS_STARTS = 16
_START_AXES = 4
_ROUNDS = 8
# At each stage of the search. With fewer images for each axis, chance alone would open gaps.
_IMAGES_PER_AXIS = (30, 20, 12)
# A valley counts if it is at most this share of the lower peak, and as low by chance less often than this.
_DEPTH = 0.3
_CHANCE = 3e-4


def find_modes(features: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N,) each image's mode, found by cutting in two for as long as there is a gap to cut at."""
    # Copies of an image would vouch for each other.
    features, first, copies = np.unique(features, axis=0, return_index=True, return_inverse=True)
    classes, modes = classes[first], np.zeros(len(features), np.int64)
    waiting = [np.arange(len(features))]
    while waiting and modes.max() + 1 < _MOST_MODES:
        members = waiting.pop(0)
        if (side := _cut(features[members], classes[members], rng)) is not None:
            modes[members[side]] = modes.max() + 1
            waiting += [members[side], members[~side]]
    return modes[copies.ravel()]


def _cut(features: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """(N,) which side of the clearest gap each image is on, if there is a gap.

    From many starts, the direction that best tells two sides apart and the sides along it are found in turn.
    Wide directions lead at first, and narrow ones are let in by degrees.
    """
    count = len(features)
    if count < 2 * FEWEST_IMAGES:
        return None
    centred = features - features.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / count)
    kept = np.flatnonzero(variances > RESOLUTION**2)[::-1]
    if not len(kept):
        return None
    variances, points = variances[kept], centred @ axes[:, kept]
    starts = _starts(points, classes, rng)
    sides = starts[:, :0]
    best, found = 0.0, None
    ridges = np.geomspace(variances[0] / 10, RESOLUTION**2, len(_IMAGES_PER_AXIS))
    for ridge, images in zip(ridges, _IMAGES_PER_AXIS, strict=True):
        scaled = (points / np.sqrt((variances + ridge) * count))[:, : 2 + count // images]
        sides = np.hstack([sides, starts])
        for _ in range(_ROUNDS):
            sides = sides[:, (sides.sum(0) > 1) & ((~sides).sum(0) > 1)]
            places = _left_out_places(scaled, sides)
            sides = places > sum((places * side).sum(0) / side.sum(0) for side in (sides, ~sides)) / 2
        distinct = list({side.tobytes(): index for index, side in enumerate(sides.T)}.values())
        sides = sides[:, distinct]
        for place, side in zip(places.T[distinct], sides.T, strict=True):
            clarity, valley = _gap(place, side)
            if clarity > best:
                best, found = clarity, place > valley
    return found


def _starts(points: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, S) first guesses: halves of the widest axes, neighbourhoods, and classes."""
    nearest, regions = np.full(len(points), np.inf), np.zeros(len(points), np.int64)
    centre = int(rng.integers(len(points)))
    for region in range(_NEIGHBOURHOODS):
        distances = ((points - points[centre]) ** 2).sum(1)
        regions[distances < nearest] = region
        nearest = np.minimum(nearest, distances)
        centre = rng.choice(len(points), p=(nearest + RESOLUTION**2) / (nearest + RESOLUTION**2).sum())
    chosen = rng.permutation(np.unique(classes))[:_MOST_CLASS_STARTS]
    return np.hstack(
        [
            points[:, :_START_AXES] > 0,
            regions[:, None] == np.arange(_NEIGHBOURHOODS),
            classes[:, None] == chosen,
        ]
    )


def _left_out_places(scaled: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """(N, S) each image's side by ridge regression on the others, so that noise opens no gap."""
    targets = sides - sides.mean(0)
    leverage = (scaled**2).sum(1, keepdims=True)
    return (scaled @ (scaled.T @ targets) - leverage * targets) / (1 - leverage)


def _gap(places: np.ndarray, side: np.ndarray) -> tuple[float, float]:
    """How clear the valley between the two sides is, from 0 for none to 1, and where it lies."""
    if min(side.sum(), (~side).sum()) < FEWEST_IMAGES:
        return 0, 0
    low, high = np.median(places[~side]), np.median(places[side])
    width, ordered = (high - low) / 3, np.sort(places)
    centres = np.linspace(low - width, high + width, 21)
    counts = ordered.searchsorted(centres + width / 2) - ordered.searchsorted(centres - width / 2)
    lowest = 6 + counts[6:15].argmin()
    valley, peak = counts[lowest], min(counts[:lowest].max(), counts[lowest + 1 :].max())
    # A small group is still no accident if it is much narrower than the valley.
    tight = min((abs(places - middle) < width / 6).sum() for middle in (low, high))
    chance = min(special.bdtr(valley, valley + peak, 1 / 2), special.bdtr(valley, valley + tight, 3 / 4))
    if valley > _DEPTH * peak or chance > _CHANCE:
        return 0, 0
    return 1 - (valley + 1) / (peak + 1), centres[lowest]
