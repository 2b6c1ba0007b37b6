"""Spreading a few images' domains to the others, as far as held-out ones show that to be right."""

import numpy as np
from scipy.spatial.distance import cdist

from edt_augment.discovery.looks import find_looks
from edt_augment.discovery.merging import is_tied
from edt_augment.discovery.mixture import class_sums, settle

_FOLDS = 5
_ROUNDS = 6
_LEAST_SURE = 0.9
_PRECISION = 0.95
# An image is a stranger at this many times the distance within which most named images have a neighbour.
_STRANGE = 1.5


class Namer:
    """Fitted to (N, F) features, with (N,) classes and (N,) values, each a code or -1.

    Attributes:
        checked: for each named image that was held out and then read, whether that was right.
    """

    def __init__(
        self, features: np.ndarray, classes: np.ndarray, values: np.ndarray, rng: np.random.Generator
    ) -> None:
        named = values >= 0
        self._values, codes = np.unique(values[named], return_inverse=True)
        self._named = features[named]
        self._named_cells = classes[named] * len(self._values) + codes
        self._reach = _reaches(self._named, codes)
        # Each look without a named image is one more component, so that it draws its images from the others.
        looks = find_looks(features, classes, rng).of
        nameless = looks[:, None] == np.setdiff1d(looks, looks[named])
        shares = np.hstack([values[:, None] == self._values, nameless]).astype(float)
        free = ~named & ~nameless.any(1) & self._is_familiar(features)
        self._mixture, _ = settle(features, classes, shares, free, _ROUNDS)

        # A value's only image cannot be held out.
        trials = rng.permutation(np.flatnonzero(named)[np.bincount(codes)[codes] > 1])
        trials = trials[np.argsort(values[trials], kind="stable")]
        informed, blind = np.zeros((2, *shares.shape))
        for fold in range(min(_FOLDS, len(trials))):
            held = np.isin(np.arange(len(values)), trials[fold::_FOLDS])
            mixture, read = settle(features, classes, shares * ~held[:, None], free | held, _ROUNDS)
            informed[held], blind[held] = read[held], mixture.shares(features[held], np.full(held.sum(), -1))
        truth, informed, blind, classes = shares[trials], informed[trials], blind[trials], classes[trials]

        visible = is_tied(truth.T @ np.eye(truth.shape[1])[blind.argmax(1)])
        self._sure = _threshold(informed, truth, np.ones(len(truth))) if visible else np.inf
        # Only where a class has several values does a right reading show that the class was not its cue.
        cells = class_sums(classes + 1, truth, classes.max(initial=0) + 2)[classes + 1]
        weights = ((cells > 0).sum(1) > 1) / (cells * truth).sum(1)
        self._sure_without_class = _threshold(blind, truth, weights) if visible else np.inf
        self.checked = (informed.argmax(1) == truth.argmax(1))[informed.max(1) >= self._sure]

    def read(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """(N,) values, with -1 for each image that is unsure, or unlike every named one."""
        informed, blind = (
            self._mixture.shares(features, given)[:, : len(self._values)]
            for given in (classes, np.full(len(classes), -1))
        )
        best = informed.argmax(1)
        # The class helps only in a cell with a named image. Elsewhere errors would vouch for each other.
        helped = np.isin(classes * len(self._values) + best, self._named_cells)
        sureness = np.where(helped, informed.max(1), blind[np.arange(len(best)), best])
        sure = sureness >= np.where(classes < 0, self._sure_without_class, self._sure)
        return np.where(sure & self._is_familiar(features), self._values[best], -1)

    def _is_familiar(self, features: np.ndarray) -> np.ndarray:
        return (cdist(features, self._named) <= self._reach).any(1)


def _reaches(named: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(N,) how far from each named image another may lie, and still be of a named value."""
    distances, same = cdist(named, named), codes[:, None] == codes
    nearest = np.where(same & (distances > 0), distances, np.inf).min(1)
    known = np.isfinite(nearest)
    reaches = np.where(same, np.inf, distances).min(1) / 2
    for code in np.unique(codes) if known.any() else ():
        own = known & (codes == code)
        usual = np.quantile(nearest[own if own.sum() > 2 else known], 0.9)
        reaches[codes == code] = reaches[codes == code].clip(_STRANGE * usual)
    return reaches


def _threshold(shares: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The least sureness above which held-out readings are precise enough; infinite if few reach it."""
    right, sureness = shares.argmax(1) == truth.argmax(1), shares.max(1)
    for level in 1 - np.geomspace(1 - _LEAST_SURE, 1e-4, 10):
        taken = weights * (sureness >= level)
        if taken.sum() > weights.sum() / 4 and taken @ right >= _PRECISION * taken.sum():
            return level
    return np.inf
