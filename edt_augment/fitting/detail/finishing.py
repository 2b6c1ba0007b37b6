"""Adding detail to what the other families have found. Their judges see small copies, which lack it."""

from collections.abc import Iterator

import numpy as np

from edt_augment.families.base import Stage
from edt_augment.families.detail import DetailFamily
from edt_augment.fitting.chains import chained
from edt_augment.fitting.detail import judge, prospects
from edt_augment.fitting.detail.fitting import PATCHES, fit_detail
from edt_augment.fitting.detail.links import evenly, glance
from edt_augment.fitting.detail.spectra import ALIKE, aligned, likeness
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.search import Attempt, DetailScore, Finisher, Search

# Detail is applied if it leaves at most this share of its difference.
USELESS = 0.8
# Cells whose small copies are within this energy distance look alike but for their detail.
CLOSE = 0.1


class DetailFitter(Finisher[DetailFamily]):
    def forms(self, evidence: Evidence) -> Iterator[DetailFamily]:
        if evidence.patches is not None:
            yield fit_detail(evidence, None)

    def most_forms(self, evidence: Evidence) -> dict[str, int]:
        return prospects.most_forms(evidence)

    def finish(self, search: Search) -> Attempt | None:
        evidence, train, coarse, earlier = search.evidence, search.train, search.judge, search.chosen
        exact, parts = evidence.exact, earlier.parts if earlier else ()
        # A network draws its own detail.
        if (earlier and earlier.stage is Stage.CONTENT) or not judge.differ(glance(evidence, earlier), exact):
            return None
        detail = fit_detail(train, earlier)
        links = glance(search.held_out or train, earlier) or glance(train, earlier)
        native = detail.at_native_scale()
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
        if search.held_out and len(train) < 2 * PATCHES:
            family = chained([*parts, fit_detail(evidence, earlier)])
        family.requires_grad_(False).eval()
        return Attempt(family, score, family, DetailScore(error, baseline, not earlier, bool(settles)))
