"""Choosing each factor's family: the cheapest that explains held-out data about as well as any."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import torch

from edt_augment.families import FAMILIES, Family
from edt_augment.families.base import Stage
from edt_augment.fitting.chains import extended, refitted
from edt_augment.fitting.content import Content, compare_content
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import fitter_for
from edt_augment.fitting.judge import Score
from edt_augment.fitting.search import Attempt, Finisher, Search

# A family that costs this much gets a round of its own, for the factors that cheaper ones explain poorly.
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
    names = sorted(names, key=lambda name: FAMILIES[name].cost)
    ladders = {factor: Ladder(part, context, names) for factor, part in evidence.items()}
    slow = [name for name in names if FAMILIES[name].cost >= SLOW]
    _one_round(ladders, [name for name in names if name not in slow], context)
    for ladder in ladders.values():
        ladder.finish()
    for name in slow:
        cheaper = {ladder: ladder.best for ladder in ladders.values()}
        _one_round(ladders, [name], context)
        for ladder, attempt in cheaper.items():
            if ladder.chosen and ladder.best is not attempt:
                ladder.finish_or_return_to(attempt)
    return ladders


def _one_round(ladders: Mapping[str, "Ladder"], names: list[str], context: FitContext) -> None:
    """Each fitter is given all its factors at once, since networks learn side by side."""
    climbing = {factor: it for factor, it in ladders.items() if it.rivals & {*names} and it.wants_more}
    fitted = {factor: it.chosen for factor, it in ladders.items() if it.chosen and factor not in climbing}
    forms = {}
    for name in names:
        train = {factor: it.train for factor, it in climbing.items() if it.tries(name)}
        forms[name] = fitter_for(name, replace(context, fitted=fitted)).forms_by_factor(train)
    for factor, ladder in climbing.items():
        ladder.climb({name: forms[name][factor] for name in names if ladder.tries(name)})


class Ladder(Search):
    """One factor's search among the named families.

    Attributes:
        rivals: the families that compete to explain the change.
        finishers: the fitters of those that are added to the winner.
    """

    def __init__(self, evidence: Evidence, context: FitContext, names: Iterable[str] = FAMILIES) -> None:
        fitters = {name: fitter_for(name, context) for name in names}
        stages = {name: FAMILIES[name].stage for name in fitters}
        finishers = {name: fitter for name, fitter in fitters.items() if isinstance(fitter, Finisher)}
        # Content is told from colour by fitting maps of colour, so only a search for those compares it.
        recolours = any(stages[name] is Stage.CAMERA for name in fitters.keys() - finishers.keys())
        super().__init__(evidence, context, compare_content(evidence) if recolours else Content.ALIKE)
        if len(fitters) == 1 and Stage.DETAIL not in stages.values():
            # With nothing to finish, a family that the judge can see is tried like any other.
            finishers = {}
        usable = [name for name in fitters if self.content.allows(stages[name])]
        self.rivals = {name for name in usable if name not in finishers}
        # The last stage first: a look is wanted only for the shortcut that detail leaves.
        by_stage = sorted(usable, key=stages.__getitem__, reverse=True)
        self.finishers = [finishers[name] for name in by_stage if name in finishers]

    def tries(self, name: str) -> bool:
        return name in self.rivals and self._most_forms.get(name) != 0

    @cached_property
    def _most_forms(self) -> dict[str, int]:
        return {name: most for it in self.finishers for name, most in it.most_forms(self.evidence).items()}

    @property
    def wants_more(self) -> bool:
        """Whether another round is worth its time."""
        best, judge = self.best, self.judge
        if best is None:
            return self.changes_images
        if (best.detail and best.detail.settles) or (self.traces.are_mild and not self.evidence.exact):
            return False
        poor = best.score.spill > judge.most_spill * judge.baseline.value or self.unexplained > judge.poor
        # Without held-out data, a good network cannot be told from one that has memorised its images.
        return bool(self.held_out) and self._leaves_something() and poor

    def climb(self, families: Mapping[str, Iterator[Family]]) -> None:
        """One round: try each named family's forms, then chains of those families."""
        before, earlier = self.best, len(self.attempts)
        searches = [islice(forms, self._most_forms.get(name)) for name, forms in families.items()]
        for forms in searches:
            if self._leaves_something():
                self._offer(self._best_form(forms))
        # Forms that were passed over are still far cheaper than another round.
        for forms in searches:
            if self._leaves_something() and self.remaining > self.judge.poor:
                self._offer(self._best_form(forms, bar=math.inf))
        # A chain starts from a family's first form: a richer one has absorbed part of the other change.
        firsts = {attempt.family.name: attempt for attempt in reversed(self.attempts[earlier:])}.values()
        start = min(firsts, key=lambda attempt: attempt.score.value, default=None)
        if start and self.judge.remaining(start.score) < NO_START:
            self._extend(start, list(families))
        if self.best and self.best is not before and self._really_helps(self.best):
            self.best = replace(self.best, final=self.best.family)
            # A slow family may be one model for several factors, which is refitted for all or for none.
            is_quick = self.best.family.parts[0].cost < SLOW
            is_solved = self.evidence.exact and self.judge.solves(self.best.score)
            if self.held_out and not (is_solved and is_quick):
                self.refit(self.evidence)
        else:
            self.best = before or self.best
        self._report(left=0)

    def refit(self, evidence: Evidence) -> None:
        """Fit `chosen` again in the same form, on evidence that includes the held-out data."""
        if self.best and self.chosen:
            family = refitted(self.chosen, evidence, self.context)
            # Having seen the held-out data, it scores worse there only if the descent went astray.
            if family is not self.chosen and not self.judge.is_clear(self._score(family) - self.best.score):
                self.best = replace(self.best, final=family)

    def finish(self) -> None:
        """Add each finishing family that helps, and measure the shortcut that is left."""
        with torch.random.fork_rng(devices=[]):
            for finisher in self.finishers:
                if attempt := finisher.finish(self):
                    self.attempts.append(attempt)
                    self.best, self.changes_images = attempt, True
            self.traces = self.traces_of(self.chosen)

    def finish_or_return_to(self, earlier: Attempt | None) -> None:
        """Without exact pairs the judge sees little but colour, so the probe has the last word."""
        traces = self.traces
        self.finish()
        if not self.evidence.exact and self.traces.is_worse_than(traces):
            self.best, self.traces = earlier, traces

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

    def _leaves_something(self) -> bool:
        best, judge = self.best, self.judge
        return not (best and (judge.solves(best.score) or judge.within_noise(best.score)))

    def _score(self, family: Family) -> Score:
        return self.judge.score(family, family.pointwise)

    def _report(self, left: int) -> None:
        done = len(self.attempts)
        self.context.progress(f"Fitting {self.evidence.factor.name}", done, done + left)

    def _attempt(self, family: Family) -> Attempt:
        family.requires_grad_(False).eval()
        self.attempts.append(Attempt(family, self._score(family)))
        self._report(left=1)
        return self.attempts[-1]

    def _offer(self, attempt: Attempt | None) -> None:
        judge = self.judge
        share = judge.form_gain if self.remaining > judge.wrong_kind else judge.family_gain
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
        bar, before = self.judge.remaining(start.score), self.best
        for name in names:
            if self._leaves_something() and all(part.name != name for part in start.family.parts):
                self._offer(self._best_chain(start.family.parts, name, bar))
        if self.best and self.best is not before:
            self._extend(self.best, names)

    def _best_chain(self, parts: Sequence[Family], name: str, bar: float) -> Attempt | None:
        """`parts` and the named family together, if they leave clearly less than the share `bar`."""
        first = self._best_form(extended(parts, name, self.train, self.context), bar)
        if not first or self.judge.remaining(first.score) >= self.judge.form_gain * bar:
            return None
        # With the new part undone, the earlier ones may be better off in another form.
        again = first
        for old in parts:
            others = [part for part in again.family.parts if part.name != old.name]
            again = self._best_form(extended(others, old.name, self.train, self.context), bar) or again
        polished = self._attempt(refitted(again.family, self.train, self.context))
        return min(first, again, polished, key=lambda attempt: attempt.score.value)
