"""Fitting a chain. Its parts commute well enough that each can be fitted with the others undone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch

from edt_augment.families import Family
from edt_augment.families.base import Stage
from edt_augment.families.chain import Chain
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import fitter_for


def chained(parts: Iterable[Family]) -> Family:
    """In the order of their stages."""
    return Chain.of(sorted(parts, key=lambda part: part.stage))


def without_detail(families: Mapping[int, Family]) -> dict[int, Family]:
    """What can be seen of these families in small copies of images."""
    kept = {axis: _coarse(family.parts) for axis, family in families.items()}
    return {axis: chained(parts) for axis, parts in kept.items() if parts}


def _coarse(parts: Iterable[Family]) -> list[Family]:
    return [part for part in parts if part.stage is not Stage.DETAIL]


def extended(fixed: Sequence[Family], name: str, evidence: Evidence, context: FitContext) -> Iterator[Family]:
    """Chains of the `fixed` parts and each form of the named family, fitted to what those leave."""
    for form in fitter_for(name, context).forms(_without(fixed, evidence)):
        yield chained([*fixed, form])


def refitted(family: Family, evidence: Evidence, context: FitContext) -> Family:
    """A family or chain of the same form, each part fitted again in turn. Detail stays as it is."""
    parts = list(family.parts)
    for part in _coarse(parts):
        remainder = _without([other for other in _coarse(parts) if other is not part], evidence)
        parts[parts.index(part)] = fitter_for(part.name, context).refit(part, remainder)
    return chained(parts).requires_grad_(False)


@torch.no_grad()
def _without(parts: Sequence[Family], evidence: Evidence) -> Evidence:
    """The evidence with these parts of the change undone: every image is moved to one value."""
    if not parts:
        return evidence
    family = chained(parts)
    rows = torch.randint(len(evidence), (16,))
    probes, values = evidence.images[rows].float(), evidence.values[rows]
    options = torch.linspace(0, len(evidence.factor) - 1, min(len(evidence.factor), 16)).round().long()
    reference = options[len(options) // 2]
    if family.pointwise:
        # The darkest outcome clips the fewest highlights.
        peaks = [family(probes, values, option.expand(16)).pow(4).mean() for option in options]
        reference = options[torch.stack(peaks).argmin()]
    return evidence.moved(family, evidence.values, reference.expand(len(evidence)), family.pointwise)
