"""Fitting a continuous factor with the fitters of any other.

Fitters see only bins. Cells can be matched as they are, but in exact pairs the spread of the numbers within
a bin would pass for an error. So a rough first fit moves each image the short way to its bin's centre.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from edt_augment._support.errors import EdtError, listing
from edt_augment.families import FAMILIES, Family
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import fitter_for
from edt_augment.fitting.judge import Judge
from edt_augment.fitting.ladder import Ladder, choose_families
from edt_augment.model.actions import Actions

# The spread within bins leaves an error that no family removes, so this share of the change counts as solved.
SOLVED = 0.06


def choose_all_families(
    evidence: Mapping[str, Evidence], names: Iterable[str], context: FitContext
) -> dict[str, Ladder]:
    """`choose_families`, where some factors may be continuous. Their families hold the bins' centres."""
    names = sorted(names, key=lambda name: FAMILIES[name].cost)
    continuous = {factor: part for factor, part in evidence.items() if part.factor.scale}
    blending = [name for name in names if FAMILIES[name].blends]
    if continuous and not blending:
        raise EdtError(
            f"The family {listing(names)} cannot learn the continuous {listing(continuous)}. "
            "Choose another family, or round the numbers to a few values and call the factor 'ordered'."
        )
    rough = {part.axis: _rough_fit(part, blending, context) for part in continuous.values()}
    lenient = replace(context, judge=partial(_lenient, context))
    ladders = choose_families({f: _centred(it, rough) for f, it in continuous.items()}, blending, lenient)
    found = {ladder.evidence.axis: ladder.chosen for ladder in ladders.values()}
    for factor, ladder in ladders.items():
        if ladder.chosen and rough[ladder.evidence.axis]:
            # What the rough fit missed was still spread over each bin.
            ladder.refit(_centred(evidence[factor], found))
    others = {factor: _centred(part, found) for factor, part in evidence.items() if factor not in ladders}
    ladders |= choose_families(others, names, context)
    return {factor: ladders[factor] for factor in evidence}


def _lenient(context: FitContext, evidence: Evidence) -> Judge:
    judge = context.judge(evidence)
    judge.solved = max(judge.solved, SOLVED)
    return judge


def _rough_fit(evidence: Evidence, names: Sequence[str], context: FitContext) -> Family | None:
    """The best of the families' first forms, stopping at one that explains most of the change."""
    if not evidence.exact or len(evidence.exact_cells[:, evidence.axis].unique()) <= len(evidence.factor):
        return None
    judge = context.judge(evidence)
    best, least = None, judge.useless
    for name in names:
        if family := next(fitter_for(name, context).forms(evidence), None):
            left = judge.remaining(judge.score(family.requires_grad_(False), family.pointwise))
            best, least = (family, left) if left < least else (best, least)
        if least <= judge.poor:
            break
    return best


def _centred(evidence: Evidence, by_axis: Mapping[int, Family | None]) -> Evidence:
    """Exact pairs, with each image moved from its numbers to the centres of its bins."""
    families = {axis: family for axis, family in by_axis.items() if family}
    if not (families and evidence.exact):
        return evidence
    pointwise = all(family.pointwise for family in families.values())
    return evidence.moved(Actions(families, {}), evidence.exact_cells, evidence.cells, pointwise)
