"""Fitting a chain. Its parts commute well enough that each can be fitted with the others undone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from edt_augment.families import Family
from edt_augment.families.base import Stage
from edt_augment.families.chain import Chain
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import fitter_for


def chained(parts: Iterable[Family]) -> Family:
    first, *others = sorted(parts, key=lambda part: part.stage)
    return Chain([first, *others]) if others else first


def without_detail(families: Mapping[int, Family]) -> dict[int, Family]:
    """What can be seen of these families in small copies of images."""
    kept = {axis: [p for p in it.parts if p.stage is not Stage.DETAIL] for axis, it in families.items()}
    whole = {axis: it for axis, it in families.items() if len(kept[axis]) == len(it.parts)}
    return {axis: whole.get(axis) or chained(parts) for axis, parts in kept.items() if parts}


def extended(fixed: Sequence[Family], name: str, evidence: Evidence, context: FitContext) -> Iterator[Family]:
    """Chains of the `fixed` parts and each form of the named family, fitted to what those leave."""
    for form in fitter_for(name, context).forms(_without(fixed, evidence)):
        yield chained([*fixed, form])


def refitted(family: Family, evidence: Evidence, context: FitContext) -> Family:
    """A family or chain of the same form, each part fitted again in turn. Detail stays as it is."""
    parts = list(family.parts)
    for place, part in enumerate(parts):
        if part.stage is Stage.DETAIL:
            continue
        others = [it for it in parts if it is not part and it.stage is not Stage.DETAIL]
        remainder = _without(others, evidence)
        parts[place] = fitter_for(part.name, context).refit(part, remainder)
    return chained(parts).requires_grad_(False)


@torch.no_grad()
def _without(parts: Sequence[Family], evidence: Evidence) -> Evidence:
    """The evidence with these parts of the change undone: every image is moved to one value."""
    if not parts:
        return evidence
    family = chained(parts)
    # The darkest outcome clips the fewest highlights.
    rows = torch.randint(len(evidence), (16,))
    probes, values = evidence.images[rows].float(), evidence.values[rows]
    options = torch.linspace(0, len(evidence.factor) - 1, min(len(evidence.factor), 16)).round().long()
    reference = options[len(options) // 2]
    if family.pointwise:
        peaks = [family(probes, values, option.expand(16)).pow(4).mean() for option in options]
        reference = options[torch.stack(peaks).argmin()]

    def moved(images: Tensor) -> Tensor:
        chunks = zip(images.split(256), evidence.values.split(256), strict=True)
        return torch.cat([family(x.float(), codes, reference.expand(len(x))).half() for x, codes in chunks])

    images = moved(evidence.images)
    same = evidence.points is evidence.images or not family.pointwise
    return replace(evidence, images=images, points=images if same else moved(evidence.points))
