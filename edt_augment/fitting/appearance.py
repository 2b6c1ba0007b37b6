"""Recording what the images look like, so that a transform can tell when it is given something else."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edt_augment.families import Family
from edt_augment.fitting.chains import without_detail
from edt_augment.fitting.examples import allowance, filled, split
from edt_augment.fitting.sampling import Sample
from edt_augment.model.appearance import Appearance, profile

EXAMPLES = 768
ELLIPSOIDS = 16
# No ellipsoid is thinner than this, or rounding and JPEG would take an image out of it.
LEAST_SPREAD = 0.008
# The ellipsoids grow until they hold this share of the held-out images.
COVERAGE = 0.98


def fit_appearance(sample: Sample, families: Mapping[int, Family]) -> Appearance | None:
    """Generated images count too, since one transform may follow another. None if all are black."""
    seen, spare = split(sample, families)
    families = without_detail(families)
    train, held_out = _profiles(sample, seen, families), _profiles(sample, spare, families)
    if not (len(train) and len(held_out)):
        return None
    points = torch.from_numpy(train).sqrt().flatten(1)
    # Ten rounds of k-means, which drop any cluster that runs empty.
    centres = points[torch.randperm(len(points))[:ELLIPSOIDS]]
    for _ in range(10):
        nearest = torch.cdist(points, centres).argmin(1)
        clusters = [points[nearest == number] for number in nearest.unique()]
        centres = torch.stack([cluster.mean(0) for cluster in clusters])
    variances, directions = torch.linalg.eigh(torch.stack([each.T.cov(correction=0) for each in clusters]))
    axes = directions / (variances[:, None] + LEAST_SPREAD**2).sqrt()
    dimmest = min(float(np.quantile(train.max((1, 2)), 1 - COVERAGE)) / 2, 1.01 / 255)
    unit = Appearance(centres.view(-1, *train.shape[1:]).float().numpy(), axes.float().numpy(), dimmest)
    radius = max(3.0, *(np.quantile(unit.distances(part).min(0), COVERAGE) for part in (train, held_out)))
    return replace(unit, axes=unit.axes / (float(radius) * allowance(spare)))


def _profiles(sample: Sample, rows: Tensor, families: Mapping[int, Family]) -> np.ndarray:
    profiles: list[np.ndarray | None] = []
    for view in (sample.images, sample.points):
        examples = filled(view, sample.cells, rows, families, EXAMPLES, real=0.8).cropped(0.5)
        profiles += map(profile, examples.images.permute(0, 2, 3, 1).numpy())
    return np.array([each for each in profiles if each is not None])
