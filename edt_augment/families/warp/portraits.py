"""One grey picture for each bag of evidence: the image itself, or the mean of a cell's images.

A warp commutes with taking the mean, so cells that are only alike as distributions align like exact pairs.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.warp.alignment import FINE_SIDE, FULL_SIDE
from edt_augment.kernels.subject import locate

if TYPE_CHECKING:
    from edt_augment.fitting.evidence import Evidence

IMAGES_IN_ALL, LEAST_IMAGES_PER_BAG, IMAGES_AT_ONCE = 4096, 16, 256
# Half a window, in radii of the largest object that it must hold.
WINDOW_REACH = 2.4


@dataclass(frozen=True)
class Landmarks:
    """Where each portrait's objects were, in pixels from the image's centre.

    Attributes:
        centre, lean: (N, 2) means; see `Subject`.
        doubt: (N,) standard errors of the centres.
        reach: (N,) half the side of each window.
    """

    centre: Tensor
    lean: Tensor
    doubt: Tensor
    reach: Tensor


def scene_portraits(evidence: "Evidence", bags: Tensor) -> Tensor:
    """(N, 1, H, W) whole frames."""
    return torch.stack([evidence.images[rows].float().mean((0, 1))[None] for rows in _rows(evidence, bags)])


def object_portraits(evidence: "Evidence", bags: Tensor) -> tuple[Tensor, Landmarks]:
    """(N, 1, S, S) windows centred on the objects. A group shares one magnification."""
    members = _rows(evidence, bags)
    counts = torch.tensor([len(rows) for rows in members])
    owner = torch.arange(len(bags)).repeat_interleave(counts)

    def bag_means(values: Tensor) -> Tensor:
        totals = values.new_zeros(len(bags), *values.shape[1:]).index_add_(0, owner, values)
        return (totals.movedim(0, -1) / counts).movedim(-1, 0)

    found = [locate(evidence.images[rows]) for rows in torch.cat(members).split(IMAGES_AT_ONCE)]
    _, weights, centre, lean, radius = (torch.cat(part) for part in zip(*found, strict=True))
    group = evidence.groups[torch.stack([rows[0] for rows in members])].unique(return_inverse=True)[1]
    largest = torch.ones(len(bags)).scatter_reduce(0, group, bag_means(radius), "amax")
    reach = WINDOW_REACH * largest[group]

    half_size = torch.tensor(weights.shape[:0:-1]) / 2
    views = torch.cat([reach[owner, None, None] * torch.eye(2), centre[..., None]], 2) / half_size[:, None]
    side = FULL_SIDE if evidence.exact else FINE_SIDE
    grid = F.affine_grid(views, [len(views), 1, side, side], align_corners=False)
    windows = F.grid_sample(weights[:, None], grid, align_corners=False)
    windows = windows / windows.amax((2, 3), keepdim=True).clamp_min(1e-6)

    mean_centre = bag_means(centre)
    doubt = (bag_means((centre - mean_centre[owner]).square().sum(1)) / (counts - 1).clamp_min(1)).sqrt()
    return bag_means(windows), Landmarks(mean_centre, bag_means(lean), doubt, reach)


def _rows(evidence: "Evidence", bags: Tensor) -> list[Tensor]:
    most = 1 if evidence.exact else max(LEAST_IMAGES_PER_BAG, IMAGES_IN_ALL // len(bags))
    members = (evidence.bags[bag] for bag in bags.tolist())
    return [rows if len(rows) <= most else rows[torch.randperm(len(rows))[:most]] for rows in members]
