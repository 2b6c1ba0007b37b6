"""One grey picture for each bag of evidence: the image itself, or the mean of a cell's images.

A warp commutes with taking the mean, so cells that are only alike as distributions align like exact pairs.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from edt_augment.families.warp.alignment import FINE_SIDE, FULL_SIDE
from edt_augment.kernels.subject import WINDOW_REACH, Subject, locate

if TYPE_CHECKING:
    from edt_augment.fitting.evidence import Evidence

IMAGES_IN_ALL, LEAST_IMAGES_PER_BAG, IMAGES_AT_ONCE = 4096, 16, 256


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
    subject = Subject(*(torch.cat(part) for part in zip(*found, strict=True)))
    group = evidence.groups[torch.stack([rows[0] for rows in members])].unique(return_inverse=True)[1]
    largest = torch.ones(len(bags)).scatter_reduce(0, group, bag_means(subject.radius), "amax")
    reach = WINDOW_REACH * largest[group]
    windows = subject.windows(reach[owner], FULL_SIDE if evidence.exact else FINE_SIDE)
    centre = bag_means(subject.centre)
    doubt = (bag_means((subject.centre - centre[owner]).square().sum(1)) / (counts - 1).clamp_min(1)).sqrt()
    return bag_means(windows), Landmarks(centre, bag_means(subject.lean), doubt, reach)


def _rows(evidence: "Evidence", bags: Tensor) -> list[Tensor]:
    most = 1 if evidence.exact else max(LEAST_IMAGES_PER_BAG, IMAGES_IN_ALL // len(bags))
    members = (evidence.bags[bag] for bag in bags.tolist())
    return [rows if len(rows) <= most else rows[torch.randperm(len(rows))[:most]] for rows in members]
