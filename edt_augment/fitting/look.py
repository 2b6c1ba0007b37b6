"""Collecting each value's looks, with the share of the class and of the other factors taken out."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.algebra import Factor, row_ids
from edt_augment.families.base import Stage
from edt_augment.families.look import LookFamily
from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.chains import chained
from edt_augment.fitting.content import Content
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.search import Attempt, Finisher, Search
from edt_augment.fitting.shortcut import LITTLE
from edt_augment.kernels.look import looks_of

# Donors for each value, and the most for all of them together.
DONORS, ALL_DONORS = 128, 16384
# A class's share is shrunk as if it had this many more images that showed none.
PRIOR_IMAGES = 2.0
ROUNDS = 300
# Looks that differ by less than this are the same to the eye.
LEAST_SPREAD = 0.01


class LookFitter(Finisher[LookFamily]):
    """Beside other families, a look adds the spread around their typical image."""

    def forms(self, evidence: Evidence) -> Iterator[LookFamily]:
        yield fit_looks(evidence.factors, evidence.axis, evidence.points, evidence.cells, alone=True)

    def refit(self, family: LookFamily, evidence: Evidence) -> LookFamily:
        return next(self.forms(evidence))

    def finish(self, search: Search) -> Attempt | None:
        evidence, judge, sample = search.evidence, search.judge, self.context.sample
        if sample is None or not _may_need_look(search):
            return None
        parts = search.chosen.parts if search.chosen else ()
        alone = not any(part.stage in (Stage.CONTENT, Stage.CAMERA) for part in parts)
        look = fit_looks(evidence.factors, evidence.axis, sample.points, sample.cells, alone)
        family = chained([*parts, look]).eval()
        drawn = judge.score(lambda x, old, new: family(x, old, new, torch.rand(len(x))), family.pointwise)
        without = search.traces_of(search.chosen)
        if drawn.erases or search.traces_of(family).is_worse_than(without):
            return None
        so_far = search.best.score if search.chosen and search.best else judge.baseline
        is_closer = drawn.value < judge.family_gain * so_far.value and judge.is_clear(so_far - drawn)
        # Around a colour map between like scenes, the spread is wanted. Otherwise the look must help.
        is_wanted = not alone and search.content is Content.ALIKE
        if not (is_wanted or is_closer or search.traces_of(family).beats(without)):
            return None
        return Attempt(family, drawn, family, search.best.detail if search.best else None)


def _may_need_look(search: Search) -> bool:
    evidence = search.evidence
    if evidence.exact or evidence.factor.scale:
        return False
    # With nothing to match images on, a difference in looks may be one of content.
    is_real = search.chosen or (search.changes_images and len(evidence.factors) > 1)
    return bool(is_real and (search.traces_of(search.chosen).shortcut_left or 0.0) > LITTLE)


def fit_looks(factors: Sequence[Factor], axis: int, images: Tensor, cells: Tensor, alone: bool) -> LookFamily:
    """From (N, C, h, w) images of true colours, among which every value of the factor at `axis` occurs."""
    looks = in_batches(looks_of, images, size=512)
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
