"""Fitting the gain family."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.gain import FIELD_SIDE, GainFamily
from edt_augment.fitting.alignment import Pairs
from edt_augment.fitting.descent import descend
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter

QUANTILES = 6
# An offset moves this much more slowly than a field.
OFFSET_STEP = 0.2


class GainFitter(Fitter[GainFamily]):
    def forms(self, evidence: Evidence) -> Iterator[GainFamily]:
        pairs = _pairs(evidence)
        for detailed, offset in ((False, False), (True, False), (True, True)):
            yield _fit(
                GainFamily(evidence.factor, evidence.channels, detailed=detailed, offset=offset), pairs
            )

    def refit(self, family: GainFamily, evidence: Evidence) -> GainFamily:
        return _fit(GainFamily(family.factor, family.channels, **family.settings), _pairs(evidence))


def _fit(family: GainFamily, pairs: Pairs) -> GainFamily:
    values, size = len(family.factor), pairs.before.shape[2:]
    basis = _basis(family.settings["detailed"]).view(-1, 1, FIELD_SIDE, FIELD_SIDE)
    # The fields are smooth, so their logarithms can be brought to the pairs' size once, not at every step.
    resized = F.interpolate(basis, size, mode="bilinear").flatten(1)
    weights = torch.zeros(values, len(basis), requires_grad=True)
    offsets = torch.zeros(values, 1, 1, 1, requires_grad=True)

    def gradients() -> tuple[Tensor, ...]:
        batch = pairs.draw(40)
        changes = weights.index_select(0, batch.target) - weights.index_select(0, batch.source)
        field = (changes @ resized).exp().view(-1, 1, *size)
        moved = batch.before * field
        if family.offsets is not None:
            moved = moved + OFFSET_STEP * (offsets[batch.target] - offsets[batch.source] * field)
        # Hardtanh is a clamp with a quicker gradient. The prior keeps the field flat where images are black.
        loss = F.l1_loss(F.hardtanh(moved, 0, 1), batch.after) + 2e-4 / values * weights.square().sum()
        return torch.autograd.grad(loss, [weights, offsets], materialize_grads=True)

    descend([weights, offsets], gradients, steps=min(200 + 10 * values, 2000), rate=0.05)
    state = {"log_fields": torch.tensordot(weights, basis, 1), "offsets": OFFSET_STEP * offsets.flatten()}
    family.load_state_dict(state, strict=False)
    return family


def _basis(detailed: bool) -> Tensor:
    """(K, FIELD_SIDE ** 2) fields: the quadratics, then bumps that get narrower and fainter."""
    y, x = torch.cartesian_prod(*[(torch.arange(FIELD_SIDE) + 0.5) * 2 / FIELD_SIDE - 1] * 2).unbind(1)
    fields = [torch.stack([torch.ones_like(x), x, y, x * x - 1 / 3, x * y, y * y - 1 / 3])]
    for side, strength in ((4, 0.7), (7, 0.35), (13, 0.15)) if detailed else ():
        knots = torch.eye(side * side).view(-1, 1, side, side)
        fields.append(
            strength * F.interpolate(knots, FIELD_SIDE, mode="bicubic", align_corners=True).flatten(1)
        )
    return torch.cat(fields)


def _shrunk(images: Tensor, side: int) -> Tensor:
    return F.adaptive_avg_pool2d(images.float(), (min(side, images.shape[2]), min(side, images.shape[3])))


def _pairs(evidence: Evidence) -> Pairs:
    if evidence.exact:
        pairs = Pairs.aligned(evidence)
        return Pairs(
            _shrunk(pairs.before, FIELD_SIDE), _shrunk(pairs.after, FIELD_SIDE), pairs.source, pairs.target
        )
    # A gain keeps the order of the images at each pixel, so two cells' quantiles there are exact pairs.
    shares = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    quantiles = torch.stack(
        [_shrunk(evidence.images[rows], 16).quantile(shares, dim=0) for rows in evidence.bags]
    )
    first, second = evidence.draw_matches(4096).unbind(1)
    which = torch.randint(QUANTILES, first.shape)
    values = evidence.bag_values
    return Pairs(quantiles[first, which], quantiles[second, which], values[first], values[second])
