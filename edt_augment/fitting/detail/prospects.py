"""What is worth trying on pairs that differ in detail.

No other family can explain those to its judge's satisfaction, so each would try all its forms in vain.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.fitting.detail import judge
from edt_augment.fitting.detail.links import glance
from edt_augment.fitting.detail.spectra import ALIKE, aligned, likeness
from edt_augment.fitting.evidence import Evidence

# Images are compared at this side, where little of their detail is left.
SIDE = 6
MOST_PAIRS = 256
# A richer regression must leave at most this share of the error, and gain half a level in 255.
CLEARLY_LESS, NOTICEABLE = 0.85, 0.5 / 255
# A matrix, curves, and curves after levelling, whose gain no regression here would show.
PLAIN_FORMS = 3


def most_forms(evidence: Evidence) -> dict[str, int]:
    """For the families that need not try all their forms, how many. Quick regressions stand in for them."""
    links = glance(evidence, None) if evidence.exact else []
    if not judge.differ(links, exact=True):
        return {}
    if min(likeness(link.arrived, aligned(link.real, link.arrived)) for link in links[::2]) < ALIKE:
        return {}
    errors = []
    for link in links:
        matches = evidence.matches_between(link.source, link.target)[:MOST_PAIRS]
        rows = torch.tensor([[evidence.bags[bag][0] for bag in pair] for pair in matches.tolist()])
        errors.append(_errors(*(F.adaptive_avg_pool2d(evidence.images[r].float(), SIDE) for r in rows.T)))
    none, plain, rich, lit = torch.tensor(errors).T

    def gains(new: Tensor, old: Tensor) -> bool:
        return bool(((new < CLEARLY_LESS * old) & (new < old - NOTICEABLE)).any())

    if gains(lit, rich):
        return {"warp": 0}
    colour = {} if gains(rich, plain) else {"colour": PLAIN_FORMS * gains(plain, none)}
    return {"warp": 0, "gain": 0} | colour


def _errors(before: Tensor, after: Tensor) -> tuple[float, ...]:
    """What is left by nothing, by a matrix or curves, by a mix of curves, and by that with a gain field."""
    count, channels = before.shape[:2]
    x, y = (each.movedim(1, -1).flatten(0, 2).double() for each in (before, after))

    def left(inputs: Tensor, wanted: Tensor) -> Tensor:
        inputs = F.pad(inputs, (0, 1), value=1)
        normal = inputs.T @ inputs + 1e-6 * torch.eye(inputs.shape[1])
        return wanted - inputs @ torch.linalg.solve(normal, inputs.T @ wanted)

    bends = torch.stack([x, x.sqrt(), x.square()], 2)
    curves = torch.cat([left(bends[:, c], y[:, c, None]) for c in range(channels)], 1)
    rich = left(torch.cat([bends.flatten(1), x * x.roll(1, 1)], 1), y)
    fitted, residue = (each.view(count, -1, channels) for each in (y - rich, rich))
    field = (fitted * residue).sum((0, 2), keepdim=True) / (fitted.square().sum((0, 2), keepdim=True) + 1e-9)
    none, matrix, by_curves, by_mix, lit = (
        float(each.abs().mean()) for each in (y - x, left(x, y), curves, rich, residue - field * fitted)
    )
    return none, min(matrix, by_curves), by_mix, lit
