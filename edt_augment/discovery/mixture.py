"""A model of features as class part + look part + noise, which reads an image's look."""

import numpy as np
from scipy import linalg, sparse, special
from scipy.spatial.distance import pdist

from edt_augment.discovery.modes import RESOLUTION

_MOST_DIRECTIONS = 12
# A class part is drawn to nothing, and a look's spread to the common one, as by this many images.
_PRIOR_IMAGES = 5
# The images that a cell is credited with before any is seen.
_UNSEEN_CELL = 0.05
# Student's t has long tails, so that an odd image does not count as proof.
_DEGREES_OF_FREEDOM = 6


def class_sums(classes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """(count, F) the sum of `values` in each class. Class -1 is left out."""
    rows = np.flatnonzero(classes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (classes[rows], rows)), (count, len(classes))) @ values


def covariance(residuals: np.ndarray) -> np.ndarray:
    """Widened a little, since few images leave the narrow directions narrower than they are."""
    plain = residuals.T @ residuals / len(residuals)
    return plain + np.eye(len(plain)) * (RESOLUTION**2 + plain.trace() / len(residuals) / 2)


class Mixture:
    """Fitted to (N, F) features, (N,) classes or -1, and (N, K) shares of each image in each look.

    Within seen cells the class gives the look away, and so do the features that show the class. That would
    misread images of missing cells. So the looks' means are net of the class parts, which count as noise.
    """

    def __init__(self, features: np.ndarray, classes: np.ndarray, shares: np.ndarray) -> None:
        self._origin = features.mean(0)
        features = features - self._origin
        count, looks = classes.max() + 1, shares.shape[1]
        self.cells = class_sums(classes, shares, count)
        self.sizes = shares.sum(0) + _UNSEEN_CELL

        weights = self.cells.T / (self.cells.sum(1) + _PRIOR_IMAGES)
        means = np.linalg.solve(
            np.diag(self.sizes) - weights @ self.cells,
            shares.T @ features - weights @ class_sums(classes, features, count),
        )
        noise = covariance(features - shares @ means)
        directions = min(max(looks - 1, 1), _MOST_DIRECTIONS, len(noise))
        apart = means - means.mean(0)
        self._projection = linalg.eigh(apart.T @ apart, noise)[1][:, -directions:]

        self._centres, points = means @ self._projection, features @ self._projection
        self._whiteners = []
        for centre, share, size in zip(self._centres, shares.T, self.sizes, strict=True):
            scatter = (points - centre).T * share @ (points - centre) + _PRIOR_IMAGES * np.eye(directions)
            self._whiteners.append(np.linalg.cholesky(np.linalg.inv(scatter / (size + _PRIOR_IMAGES))))

    @property
    def separation(self) -> float:
        """The distance between the two nearest looks, in standard deviations of the noise."""
        return pdist(self._centres).min()

    def shares(self, features: np.ndarray, classes: np.ndarray, own: np.ndarray | float = 0) -> np.ndarray:
        """(N, K) the probability of each look. Without a class, all looks are as likely beforehand.

        Args:
            own: the shares that these images had in the fit, so that no image vouches for its own cell.
        """
        points = (features - self._origin) @ self._projection
        power = (_DEGREES_OF_FREEDOM + points.shape[1]) / 2
        scores = np.empty((len(points), len(self._centres)))
        for look, (centre, whitener) in enumerate(zip(self._centres, self._whiteners, strict=True)):
            squares = (((points - centre) @ whitener) ** 2).sum(1)
            scores[:, look] = np.log(whitener.diagonal()).sum() - power * np.log1p(
                squares / _DEGREES_OF_FREEDOM
            )
        known = (classes >= 0) & (classes < len(self.cells))
        others = self.cells[classes[known]] - np.broadcast_to(own, scores.shape)[known]
        scores[known] += np.log(others.clip(0) + _UNSEEN_CELL)
        return special.softmax(scores, 1)


def settle(
    features: np.ndarray, classes: np.ndarray, shares: np.ndarray, free: np.ndarray, rounds: int
) -> tuple[Mixture, np.ndarray]:
    """Fit the mixture and read the `free` images, in turn. An image whose shares are all 0 starts unread."""
    shares = shares.copy()
    for _ in range(rounds):
        read = shares.any(1)
        mixture = Mixture(features[read], classes[read], shares[read])
        shares[free] = mixture.shares(features[free], classes[free], shares[free])
    return mixture, shares
