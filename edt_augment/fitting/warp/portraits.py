"""One grey picture for each bag of evidence: the image itself, or the mean of a cell's images.

A warp commutes with taking the mean, so cells that are only alike as distributions align like exact pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.warp.alignment import FINE_SIDE, FULL_SIDE, Pictures
from edt_augment.kernels.subject import WINDOW_REACH, Subject, locate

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


@dataclass(frozen=True)
class Portraits:
    """(N, 1, H, W) pictures, and the mismatch that sampling alone puts between two of them."""

    pictures: Tensor
    noise: float


class BagImages:
    """The images that stand for each of some bags."""

    def __init__(self, evidence: Evidence, bags: Tensor) -> None:
        most = 1 if evidence.exact else max(LEAST_IMAGES_PER_BAG, IMAGES_IN_ALL // len(bags))
        members = [evidence.bags[bag] for bag in bags.tolist()]
        members = [rows if len(rows) <= most else rows[torch.randperm(len(rows))[:most]] for rows in members]
        self.evidence, self.rows = evidence, torch.cat(members)
        self.counts = torch.tensor([len(rows) for rows in members])
        self.owner = torch.arange(len(bags)).repeat_interleave(self.counts)

    def scenes(self) -> Portraits:
        """Whole frames."""
        return self._portraits(torch.cat([images.mean(1, keepdim=True) for images in self._batches()]))

    def objects(self) -> tuple[Portraits, Landmarks]:
        """Windows centred on the objects. A group shares one magnification."""
        subject = Subject(*(torch.cat(part) for part in zip(*map(locate, self._batches()), strict=True)))
        group = self.evidence.groups[self.rows[self.counts.cumsum(0) - 1]].unique(return_inverse=True)[1]
        largest = torch.ones(len(group)).scatter_reduce(0, group, self._means(subject.radius), "amax")
        reach = WINDOW_REACH * largest[group]
        windows = subject.windows(reach[self.owner], FULL_SIDE if self.evidence.exact else FINE_SIDE)
        doubt = self._variance_of_means(subject.centre).sqrt()
        landmarks = Landmarks(self._means(subject.centre), self._means(subject.lean), doubt, reach)
        return self._portraits(windows), landmarks

    def _batches(self) -> Iterator[Tensor]:
        return (self.evidence.images[rows].float() for rows in self.rows.split(IMAGES_AT_ONCE))

    def _portraits(self, pictures: Tensor) -> Portraits:
        if self.evidence.exact:
            return Portraits(pictures, 0.0)
        pixels = Pictures(pictures, FINE_SIDE).pixels.flatten(1)
        pixels = pixels - pixels.mean(1, keepdim=True)
        noise = self._variance_of_means(pixels) / (self._means(pixels).square().sum(1) + 1e-9)
        return Portraits(self._means(pictures), min(noise.median().item(), 1.0))

    def _means(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(len(self.counts), *values.shape[1:]).index_add_(0, self.owner, values)
        return (totals.movedim(0, -1) / self.counts).movedim(-1, 0)

    def _variance_of_means(self, vectors: Tensor) -> Tensor:
        spread = self._means((vectors - self._means(vectors)[self.owner]).square().sum(1))
        return spread / (self.counts - 1).clamp_min(1)
