"""The few features that looks are told apart by, for a sample at once and for the other images in turn."""

from collections.abc import Iterator

import numpy as np

from edt_augment._support.progress import Progress
from edt_augment.data.images import ImageSource
from edt_augment.discovery.encoder import Encoder

# Looks are learned from at most this many images, so that more images cost only the time to read them.
SAMPLE = 4000
_MOST_FEATURES = 64
_ROWS_AT_ONCE = 4096


class Space:
    """An encoder's look features, on the main axes of a sample.

    Attributes:
        sample: (N, F) the features of `rows`.
    """

    def __init__(self, source: ImageSource, rows: np.ndarray, encoder: Encoder, progress: Progress) -> None:
        self.encoder = encoder
        features = encoder.looks(source, rows, progress).astype(np.float64)
        self._origin = features.mean(0)
        features -= self._origin
        self._axes = np.linalg.eigh(features.T @ features)[1][:, -_MOST_FEATURES:]
        self.sample = features @ self._axes

    def parts(
        self, source: ImageSource, rows: np.ndarray, progress: Progress
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of `rows`, with their features."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            yield part, (self.encoder.looks(source, rows[part]) - self._origin) @ self._axes
            progress("Reading the other images", min(part.stop, len(rows)), len(rows))
