"""Choosing each factor's family: the cheapest that explains held-out data about as well as any."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import torch

from edt_augment.families import FAMILIES, Family
from edt_augment.families.base import Stage
from edt_augment.fitting.chains import chained, extended, refitted
from edt_augment.fitting.content import Content, SharedColourJudge, compare_content
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.detail import Finish, finished, most_forms
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import fitter_for
from edt_augment.fitting.judge import Score
from edt_augment.fitting.look import fit_looks
from edt_augment.fitting.sampling import Sample
from edt_augment.fitting.shortcut import LITTLE, TraceProbe, Traces

# Families that cost this much get a round of their own, for the factors that the others explain poorly.
SLOW = 60
# The share of a weak fit's gain that must be lost when source and target are swapped.
DIRECTED_SHARE = 0.25
FEWEST_JUDGED = 4
# A family that leaves more than this share of the change starts no chain.
NO_START = 0.97


def choose_families(
    evidence: Mapping[str, Evidence], names: Iterable[str], context: FitContext
) -> dict[str, "Ladder"]:
    """Each factor's finished search among the named families."""
    by_cost = sorted(names, key=lambda name: FAMILIES[name].cost)
    ladders = {
        factor: Ladder(part, context, compare_content(part) if "colour" in by_cost else Content.ALIKE)
        for factor, part in evidence.items()
    }
    # Beside other families, a look is not a rival for the typical image, but adds the spread around it.
    adds_look = "look" in by_cost and len(by_cost) > 1
    if adds_look:
        by_cost.remove("look")
    cheap = [name for name in by_cost if FAMILIES[name].cost < SLOW and name != "detail"]
    slow = [name for name in by_cost if FAMILIES[name].cost >= SLOW]

    def one_round(names: list[str]) -> None:
        unsettled = {factor: ladder.train for factor, ladder in ladders.items() if ladder.wants_more}
        fitted = {
            factor: it.chosen for factor, it in ladders.items() if it.chosen and factor not in unsettled
        }
        fitters = {name: fitter_for(name, replace(context, fitted=fitted)) for name in names}
        forms = {name: fitter.forms_by_factor(unsettled) for name, fitter in fitters.items()}
        for factor in unsettled:
            most = most_forms(evidence[factor]) if "detail" in by_cost and names and names is cheap else {}
            tried = [name for name in forms if most.get(name) != 0]
            ladders[factor].climb({name: islice(forms[name][factor], most.get(name)) for name in tried})

    one_round(cheap)
    for ladder in ladders.values():
        if "detail" in by_cost:
            ladder.add_detail()
        ladder.weigh(adds_look)
    one_round(slow)
    for ladder in ladders.values():
        ladder.weigh(adds_look)
    return ladders


@dataclass(frozen=True)
class Attempt:
    family: Family
    score: Score


class Ladder:
    """One factor's search.

    Attributes:
        content: whether matched cells show the same things. If not, only colour is tried, or nothing.
        attempts: everything tried so far, in order.
        best: the one to keep among them, if any.
        chosen: the family to apply, if any: `best`, after it has also learned from the held-out data.
        traces: what `chosen` leaves of the source, and keeps of the class.
        finish: the figures of the detail that ends `chosen`, if any does.
    """

    def __init__(self, evidence: Evidence, context: FitContext, content: Content = Content.ALIKE) -> None:
        if content is Content.IN_OTHER_SHARES:
            context = replace(context, judge=SharedColourJudge)
        self.evidence, self.context, self.content = evidence, context, content
        self.train, self.held_out = evidence.split()
        self.judge = context.judge(self.held_out or self.train)
        self.attempts: list[Attempt] = []
        self.best: Attempt | None = None
        self.chosen: Family | None = None
        self.traces = Traces(None, None)
        self._weighed: tuple[Family | None, Attempt | None, Finish | None] | None = None
        self.finish: Finish | None = None
        # Doing nothing fits nothing, so all the data may also say whether there is a change at all.
        judges = [self.judge, context.judge(evidence)] if self.judge.unbiased else [self.judge]
        self.changes_images = any(judge.sees_change() for judge in judges)

    def climb(self, searches: Mapping[str, Iterator[Family]]) -> None:
        """One round: try each named family's forms, then chains of those families."""
        before, earlier = self.best, len(self.attempts)
        if self.content is not Content.ALIKE:
            searches = {name: forms for name, forms in searches.items() if name == "colour"}
        for forms in searches.values():
            if self._leaves_something():
                self._offer(self._best_form(forms))
        # Forms that were passed over are still far cheaper than another round.
        for forms in searches.values():
            if self._leaves_something() and self._remaining() > self.judge.poor:
                self._offer(self._best_form(forms, bar=math.inf))
        # A chain starts from a family's first form: a richer one has absorbed part of the other change.
        firsts = {attempt.family.name: attempt for attempt in reversed(self.attempts[earlier:])}.values()
        start = min(firsts, key=lambda attempt: attempt.score.value, default=None)
        if start and self.judge.remaining(start.score) < NO_START:
            self._extend(start, list(searches))
        if self.best and self.best is not before and self._really_helps(self.best):
            self.chosen, self.finish = self._final(self.best), None
        else:
            self.best = before or self.best
        self._report(left=0)

    def weigh(self, adds_look: bool) -> None:
        """Measure the shortcut that a new `chosen` leaves. Without exact pairs, that decides what stays."""
        if self.context.sample is None or (self._weighed and self._weighed[0] is self.chosen):
            return
        with torch.random.fork_rng(devices=[]):
            traces = self._probe.traces(self.chosen)
            if adds_look and self._may_need_look(traces):
                traces = self._try_look(traces, self.context.sample)
        is_worse = self.traces.beats(traces) or not traces.keeps_class(self.traces)
        if self._weighed and is_worse and not self.evidence.exact:
            self.chosen, self.best, self.finish = self._weighed
        else:
            self._weighed, self.traces = (self.chosen, self.best, self.finish), traces

    @cached_property
    def _probe(self) -> TraceProbe:
        return TraceProbe(self.evidence, self.context.sample)  # type: ignore[arg-type]

    def _may_need_look(self, traces: Traces) -> bool:
        # With nothing to match images on, a difference in looks may be one of content.
        is_real = self.chosen or (self.changes_images and len(self.evidence.factors) > 1)
        suits = not (self.evidence.exact or self.evidence.factor.scale)
        suits = suits and self.content is not Content.UNLIKE
        return bool(is_real and suits and (traces.shortcut_left or 0.0) > LITTLE)

    def _try_look(self, without: Traces, sample: Sample) -> Traces:
        evidence, parts = self.evidence, self.chosen.parts if self.chosen else ()
        alone = not any(part.stage in (Stage.CONTENT, Stage.CAMERA) for part in parts)
        look = fit_looks(evidence.factors, evidence.axis, sample.points, sample.cells, alone)
        family = chained([*parts, look]).eval()
        traces = self._probe.traces(family)
        judge, so_far = self.judge, self.best.score if self.chosen and self.best else self.judge.baseline
        drawn = judge.score(lambda x, old, new: family(x, old, new, torch.rand(len(x))), family.pointwise)
        if drawn.erases or without.beats(traces) or not traces.keeps_class(without):
            return without
        # Around a colour map between like scenes, the spread is wanted. Otherwise the look must help.
        is_closer = drawn.value < judge.family_gain * so_far.value and judge.is_clear(so_far - drawn)
        if (alone or self.content is not Content.ALIKE) and not (traces.beats(without) or is_closer):
            return without
        self.attempts.append(Attempt(family, drawn))
        self.chosen, self.best = family, self.attempts[-1]
        return traces

    def add_detail(self) -> None:
        """End `chosen` with a change of sharpness and noise, if the values differ in those."""
        # Other content has other textures, which would pass for another sharpness.
        if self.content is not Content.ALIKE:
            return
        self.finish = finished(self.chosen, self.evidence, self.train, self.held_out, self.judge)
        if self.finish:
            self.attempts.append(Attempt(self.finish.family, self.finish.score))
            self.best, self.chosen, self.changes_images = self.attempts[-1], self.finish.family, True

    @property
    def wants_more(self) -> bool:
        """Whether another round is worth its time."""
        if self.content is not Content.ALIKE:
            return self.changes_images and self.content is Content.IN_OTHER_SHARES and not self.attempts
        if self.best is None:
            return self.changes_images
        if (self.finish and self.finish.settles) or (self.traces.are_mild and not self.evidence.exact):
            return False
        spills = self.best.score.spill > self.judge.most_spill * self.judge.baseline.value
        poor = spills or self.unexplained() > self.judge.poor
        # Without held-out data, a good network cannot be told from one that has memorised its images.
        return bool(self.held_out) and self._leaves_something() and poor

    def unexplained(self) -> float:
        """The share of the change that `best` leaves. In a useful fit, the images' noise does not count."""
        if self.best is None or self._remaining() > self.judge.useless:
            return self._remaining()
        return self.judge.remaining_beyond_grain(self.best.score)

    def _really_helps(self, attempt: Attempt) -> bool:
        judge, family = self.judge, attempt.family
        remaining, gain = judge.remaining(attempt.score), judge.baseline - attempt.score
        if remaining > judge.useless:
            return False
        if not (self.held_out and len(gain.influence) >= FEWEST_JUDGED and gain.exceeds_noise(2)):
            # With too little to judge by, only a plain success counts.
            return remaining <= judge.poor
        if remaining < judge.weak:
            return True
        # Blurring also beats doing nothing on unrelated images, but it does so in either direction.
        swapped = judge.score(lambda images, old, new: family(images, new, old), family.pointwise)
        directed = swapped - attempt.score
        return directed.exceeds_noise(2) and directed.value > DIRECTED_SHARE * gain.value

    def _final(self, best: Attempt) -> Family:
        if not self.held_out or (self.evidence.exact and self.judge.solves(best.score)):
            return best.family
        family = refitted(best.family, self.evidence, self.context)
        # It has now seen the held-out data, so a worse score there means that the descent went astray.
        if family is best.family or self.judge.is_clear(
            self.judge.score(family, family.pointwise) - best.score
        ):
            return best.family
        return family

    def _remaining(self) -> float:
        return self.judge.remaining(self.best.score) if self.best else 1.0

    def _leaves_something(self) -> bool:
        return not (
            self.best and (self.judge.solves(self.best.score) or self.judge.within_noise(self.best.score))
        )

    def _report(self, left: int) -> None:
        done = len(self.attempts)
        self.context.progress(f"Fitting {self.evidence.factor.name}", done, done + left)

    def _attempt(self, family: Family) -> Attempt:
        family.requires_grad_(False).eval()
        self.attempts.append(Attempt(family, self.judge.score(family, family.pointwise)))
        self._report(left=1)
        return self.attempts[-1]

    def _offer(self, attempt: Attempt | None) -> None:
        judge = self.judge
        share = judge.form_gain if self._remaining() > judge.wrong_kind else judge.family_gain
        if attempt and (not self.best or judge.prefers(attempt.score, self.best.score, share)):
            self.best = attempt

    def _best_form(self, forms: Iterator[Family], bar: float = 1.0) -> Attempt | None:
        """The simplest good form of one family. Gives up if two leave about as much as the share `bar`."""
        best, judge = None, self.judge
        for count, attempt in enumerate(map(self._attempt, forms), 1):
            if best is None or judge.prefers(attempt.score, best.score, judge.form_gain):
                best = attempt
            hopeless = judge.remaining(best.score) > judge.form_gain * bar
            if judge.solves(best.score) or (count >= 2 and (hopeless or judge.within_noise(best.score))):
                break
        return best

    def _extend(self, start: Attempt, names: list[str]) -> None:
        """Add one more family to `start`, and go on from the result for as long as that is the best."""
        parts, bar, before = start.family.parts, self.judge.remaining(start.score), self.best

        def link(fixed: Iterable[Family], name: str) -> Attempt | None:
            return self._best_form(extended(list(fixed), name, self.train, self.context), bar)

        for name in names:
            if any(part.name == name for part in parts) or not self._leaves_something():
                continue
            linked = again = link(parts, name)
            if linked and again and self.judge.remaining(linked.score) < self.judge.form_gain * bar:
                # With the new part undone, the earlier ones may be better off in another form.
                for old in parts:
                    again = link((it for it in again.family.parts if it.name != old.name), old.name) or again
                polished = self._attempt(refitted(again.family, self.train, self.context))
                self._offer(min(linked, again, polished, key=lambda attempt: attempt.score.value))
        if self.best and self.best is not before:
            self._extend(self.best, names)
