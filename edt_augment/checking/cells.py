"""Classes against one domain: which cells are rare, and figures by class."""

import numpy as np

from edt_augment._support import limits

# A cell is rare if it has under this share of the images that it would have, were class and domain unrelated.
RARE = 0.3


def cell_counts(
    classes: np.ndarray, domains: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None = None
) -> np.ndarray:
    size, fix = shape[0] * shape[1], "Group the domain's values into fewer."
    limits.require_at_most(limits.MAX_WEIGHTED_CELLS, size, "The map of classes by domains", "cells", fix)
    return np.bincount(classes * shape[1] + domains, weights, size).reshape(shape).astype(np.int64)


def presence(counts: np.ndarray) -> np.ndarray:
    """(classes, domains) from 0, for a missing cell, to 1, for one with its fair share of images or more."""
    fair = counts.sum(1, keepdims=True) * (counts.sum(0) / max(counts.sum(), 1))
    return np.minimum(counts / np.maximum(fair, 1e-9), 1)


def class_accuracy(right: np.ndarray, classes: np.ndarray) -> float:
    """The mean over the classes that occur."""
    counts = np.bincount(classes)
    return float((np.bincount(classes, right)[counts > 0] / counts[counts > 0]).mean())


def beats_chance(right: np.ndarray, classes: np.ndarray, outputs: int) -> bool:
    """Whether a model does plainly better than one that always gives the same class."""
    count = len(np.unique(classes))
    chance = 1 / (count if count > 1 else outputs)
    return class_accuracy(right, classes) > chance + 0.15 * (1 - chance)


def less_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(N, F) `values`, each row less the mean of its group."""
    sums = np.stack([np.bincount(groups, column) for column in values.T], 1)
    return values - (sums / np.maximum(np.bincount(groups), 1)[:, None])[groups]
