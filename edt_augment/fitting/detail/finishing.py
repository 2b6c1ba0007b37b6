"""Adding detail to what the other families have found. Their judges see small copies, which lack it."""

from dataclasses import dataclass

import numpy as np

from edt_augment.families import Family
from edt_augment.fitting.chains import chained
from edt_augment.fitting.detail import judge
from edt_augment.fitting.detail.fitting import PATCHES, fit_detail
from edt_augment.fitting.detail.links import Link, evenly, links_of
from edt_augment.fitting.detail.spectra import aligned, likeness
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.judge import Judge, Score

# The patches of each side, and the pairs of values, that a look for a difference takes.
GLANCE, GLANCED_LINKS = 128, 24
SMALLEST_SIDE = 12
# Detail is applied if it leaves at most this share of its difference.
USELESS = 0.8
# Pairs that correlate this well show the same things in the same places.
ALIKE = 0.85
# Cells whose small copies are within this energy distance look alike but for their detail.
CLOSE = 0.1


@dataclass(frozen=True)
class Finish:
    """
    Attributes:
        family: the earlier parts and the detail, fitted on all the evidence.
        score: the other families' judge's.
        error, baseline: the held-out gap in log amplitude of detail, with the new part and without.
        settles: whether the values differ in little but tone and detail, so that a network has nothing to
            redraw.
    """

    family: Family
    score: Score
    error: float
    baseline: float
    settles: bool


def glance(evidence: Evidence, earlier: Family | None) -> list[Link]:
    """A few patches of a few pairs of values; none if the images are too small to have detail."""
    if evidence.patches is None or min(evidence.patches.shape) < SMALLEST_SIDE:
        return []
    return links_of(evidence, earlier, GLANCE, GLANCED_LINKS)


def finished(
    earlier: Family | None, evidence: Evidence, train: Evidence, held_out: Evidence | None, coarse: Judge
) -> Finish | None:
    """None if the values do not differ in detail after `earlier`, or if a filter and noise do not help."""
    exact, parts = evidence.exact, earlier.parts if earlier else ()
    if not judge.differ(glance(evidence, earlier), exact):
        return None
    detail = fit_detail(train, earlier)
    links, native = glance(held_out or train, earlier) or glance(train, earlier), detail.at_native_scale()
    error, baseline = judge.error(links, exact, native), judge.error(links, exact)
    if error >= USELESS * baseline:
        return None
    family = chained([*parts, detail])
    if exact:
        score, results = coarse.score(family), ((it.moved(native, drawn=False), it.real) for it in links)
        settles = detail.paired and np.median([likeness(x, aligned(y, x)) for x, y in results]) > ALIKE
    else:
        score = coarse.score(lambda images, old, new: family(images, old, new, evenly(len(images))))
        settles = score.value < CLOSE or not score.exceeds_noise(2)
    # Other things have other detail too, and a filter does not turn one thing into another.
    if not (earlier or settles or coarse.remaining(score) <= coarse.useless):
        return None
    if held_out and len(train) < 2 * PATCHES:
        family = chained([*parts, fit_detail(evidence, earlier)])
    return Finish(family.requires_grad_(False).eval(), score, error, baseline, bool(settles))
