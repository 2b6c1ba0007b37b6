"""Collecting each value's looks, with the share of the class and of the other factors taken out."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.algebra import Factor, row_ids
from edt_augment.families.look import LookFamily
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter
from edt_augment.kernels.look import looks_of

# Donors for each value, and the most for all of them together.
DONORS, ALL_DONORS = 128, 16384
# A class's share is shrunk as if it had this many more images that showed none.
PRIOR_IMAGES = 2.0
ROUNDS = 300
# Looks that differ by less than this are the same to the eye.
LEAST_SPREAD = 0.01


class LookFitter(Fitter[LookFamily]):
    def forms(self, evidence: Evidence) -> Iterator[LookFamily]:
        yield fit_looks(evidence.factors, evidence.axis, evidence.points, evidence.cells, alone=True)

    def refit(self, family: LookFamily, evidence: Evidence) -> LookFamily:
        return next(self.forms(evidence))


def fit_looks(factors: Sequence[Factor], axis: int, images: Tensor, cells: Tensor, alone: bool) -> LookFamily:
    """From (N, C, h, w) images of true colours, among which every value of the factor at `axis` occurs."""
    looks = torch.cat([looks_of(part.float()) for part in images.split(512)])
    values, count = cells[:, axis], len(factors[axis])
    others = [torch.from_numpy(row_ids(column[:, None].numpy())) for column in cells.T]
    own, rest = _parts(looks, values, others[:axis] + others[axis + 1 :])
    # The best linear guess at the other factors' share of a new image's look, whose class is not known.
    between, within = rest.T.cov(correction=0), (looks - rest - own).T.cov(correction=0)
    keep = torch.linalg.solve(between + within + LEAST_SPREAD**2 * torch.eye(len(within)), between)
    donors = max(min(DONORS, ALL_DONORS // count), 8)
    family = LookFamily(factors[axis], images.shape[1], donors=donors, alone=alone)
    family.keep.copy_(keep)
    for value in range(count):
        rows = (values == value).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows))].repeat(-(-donors // len(rows)))[:donors]
        family.looks[value] = (looks - rest)[rows]
    return family


def _parts(looks: Tensor, values: Tensor, others: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each look's share from its value, and from the other columns, by least squares, a column at a time."""
    columns = [values, *others]
    shares, left = [torch.zeros_like(looks) for _ in columns], looks.clone()
    sizes = [codes.bincount()[:, None] + PRIOR_IMAGES * (codes is not values) for codes in columns]
    for _ in range(ROUNDS if others else 1):
        before = left.clone()
        for codes, share, size in zip(columns, shares, sizes, strict=True):
            left += share
            share.copy_((looks.new_zeros(len(size), looks.shape[1]).index_add_(0, codes, left) / size)[codes])
            left -= share
        if F.l1_loss(left, before) < 1e-5:
            break
    rest = looks - left - shares[0]
    return shares[0] + rest.mean(0), rest - rest.mean(0)
