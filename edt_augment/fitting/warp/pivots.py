"""Given how objects turn and grow, finding what they turn about and how far they shift."""

from dataclasses import dataclass

import torch
from torch import Tensor

from edt_augment.fitting.warp.portraits import Landmarks

# Pixels by which a centroid wanders when a shape is drawn on the pixel grid.
CENTROID_NOISE = 0.12
# A simpler model may err this many times as much as the best.
TOLERANCE = 1.15
# The pixel grid gives a symmetric shape a lean of up to this many pixels.
LEAN_NOISE = 0.04


@dataclass(frozen=True)
class Pivot:
    """
    Attributes:
        lean: None for the image's centre; see `warp_maps`.
        shifts: (V, 2) pixels, or None.
        travel: (P, 2) how far this moves the centroid of each pair's source.
        error: the typical distance from there to the target's centroid.
    """

    lean: float | None
    shifts: Tensor | None
    travel: Tensor
    error: float


def find_pivot(landmarks: Landmarks, pairs: Tensor, values: Tensor, linear: Tensor, exact: bool) -> Pivot:
    """The simplest model of where the centroids go, for (P, 2) pairs and (V, 2, 2) linear poses.

    In a tie the object's centre wins over the image's: only it commutes with a change of position.
    """
    (source, target), (old, new) = pairs.T, values[pairs].T
    turn = linear[new] @ linear.inverse()[old]
    centre, observed = landmarks.centre[source], landmarks.centre[target] - landmarks.centre[source]
    swing = turn - torch.eye(2)
    leans = landmarks.lean[source]
    leans = leans * (leans.norm(dim=1, keepdim=True) > LEAN_NOISE)
    floor = CENTROID_NOISE + 2 * landmarks.doubt[pairs].norm(dim=1)

    def fitted(shifting: bool, about_object: bool, leaning: bool = False) -> Pivot:
        known = torch.zeros_like(centre) if about_object else (swing @ centre[..., None])[..., 0]
        # One column for the pivot's lean, then two for each value's shift.
        columns = [-(swing @ leans[..., None]) * leaning]
        if shifting:
            by_value, rows = torch.zeros(len(pairs), len(linear), 2, 2), torch.arange(len(pairs))
            by_value[rows, new], by_value[rows, old] = torch.eye(2), -torch.eye(2) if about_object else -turn
            columns.append(by_value.transpose(1, 2).flatten(2))
        design = torch.cat(columns, 2)
        solution = _robust_solution(design, observed - known, floor)
        travel = known + design @ solution
        error = (travel - observed).norm(dim=1).maximum(floor).log().mean().exp().item()
        lean = solution[0].item() if about_object else None
        return Pivot(lean, solution[1:].view(-1, 2) if shifting else None, travel, error)

    def about_objects(shifting: bool) -> Pivot:
        plain = fitted(shifting, about_object=True)
        # Unpaired cells only give a mean lean, which says nothing about any one image.
        leaning = fitted(shifting, about_object=True, leaning=True) if exact else plain
        return leaning if leaning.error < 0.99 * plain.error else plain

    def predicts_travel(option: Pivot) -> bool:
        """Whether the shifts predict each pair, and are not just the mean of randomly placed objects."""
        moved = option.travel.norm(dim=1) > floor
        misses = (option.travel - observed).norm(dim=1) / option.travel.norm(dim=1)
        return bool(misses[moved].median() < 0.5)

    options = [about_objects(shifting=False), fitted(shifting=False, about_object=False)]
    with_shifts = about_objects(shifting=True), fitted(shifting=True, about_object=False)
    options += filter(predicts_travel, with_shifts)
    limit = TOLERANCE * min(option.error for option in options)
    return next(option for option in options if option.error <= limit)


def _robust_solution(design: Tensor, wanted: Tensor, floor: Tensor) -> Tensor:
    """Least squares on (P, 2, K) rows, reweighted until wrong pairs count for next to nothing."""
    design, wanted = design.double(), wanted.double()
    ridge = 1e-7 * torch.eye(design.shape[2])
    weights = torch.ones(len(design)).double()
    for power in (1, 1, 1, 1, 1, 1, 2, 2, 2, 2):
        weighted = (design * weights[:, None, None]).flatten(0, 1).T
        solution = torch.linalg.solve(weighted @ design.flatten(0, 1) + ridge, weighted @ wanted.flatten())
        weights = (floor / (design @ solution - wanted).norm(dim=1).maximum(floor)) ** power
    return solution.float()
