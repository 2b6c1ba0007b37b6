"""Choosing a factor's family: the simplest that explains held-out data about as well as any."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor

from edt_augment.families import FAMILIES, Family
from edt_augment.families.chain import Chain, without
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.judge import Score, judge_for

NETWORK = "unet"


@dataclass(frozen=True)
class Thresholds:
    """Shares of the error of doing nothing.

    Attributes:
        solved: at or below this, nothing costlier is tried.
        negligible: a costlier form must gain more than this.
        network: above this, a network is tried.
        useless: above this, the factor is not applied.
    """

    solved: float
    negligible: float
    network: float
    useless: float


PAIRS = Thresholds(solved=0.03, negligible=0.02, network=0.35, useless=0.9)
# An energy distance grows with the square of a small difference.
CELLS = Thresholds(solved=0.003, negligible=0.001, network=0.25, useless=0.7)
# The share of a cheaper one's error that a costlier family must get below, and a costlier form of one family.
FAMILY_GAIN = 0.75
FORM_GAIN = 0.93
# The share of a weak fit's gain that must be lost when it is asked to go the wrong way.
DIRECTED_SHARE = 0.25
FEWEST_JUDGED = 4
WRONG_KIND = 0.6
# Above this share of the change, a map of colours is altering regions that it should not.
MOST_SPILL = 0.02


@dataclass(frozen=True)
class Attempt:
    family: Family
    score: Score


class Ladder:
    """One factor's search.

    Attributes:
        attempts: everything tried so far, in order.
        best: the one to keep among them, if any.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.train, self.held_out = evidence.split()
        self.judge = judge_for(self.held_out or self.train)
        self.limits = PAIRS if evidence.exact else CELLS
        self.attempts: list[Attempt] = []
        self.best: Attempt | None = None
        # Doing nothing fits nothing, so all the data may also say whether there is a change at all.
        judges = [self.judge] if evidence.exact else [self.judge, judge_for(evidence)]
        self.changes_images = any(
            judge.baseline.value > 1e-4 and (evidence.exact or judge.baseline.exceeds_noise(2.5))
            for judge in judges
        )

    def climb(self, names: Iterable[str], context: FitContext) -> None:
        """Try the named families that need no network, then chains of two of them."""
        names = [name for name in names if name != NETWORK]
        searches = [FAMILIES[name].candidates(self.train, context) for name in names]
        for forms in searches:
            if self._leaves_something():
                self._offer(self._best_form(forms, context))
        # Forms that were passed over are still far cheaper than a network.
        for forms in searches:
            if self._leaves_something() and self._remaining() > self.limits.network:
                self._offer(self._best_form(forms, context, bar=math.inf))
        # A chain starts from a family's first form: a richer one has absorbed part of the other change.
        firsts = {attempt.family.name: attempt for attempt in reversed(self.attempts)}.values()
        start = min(firsts, key=lambda attempt: attempt.score.value, default=None)
        if start and self.judge.remaining(start.score) < 0.97:
            self._extend(start, names, context)

    def accepts(self, family: Family) -> bool:
        """Whether a family fitted elsewhere on `train` is good enough to become `best`, and be applied."""
        before, attempt = self.best, self._attempt(family)
        self._offer(attempt)
        if self.best is attempt and self.explained():
            return True
        self.best = before or attempt
        return False

    @property
    def wants_network(self) -> bool:
        """Without held-out data, a good network cannot be told from one that knows its images by heart."""
        spills = self.best is not None and self.best.score.spill > MOST_SPILL * self.judge.baseline.value
        unexplained = spills or self.unexplained() > self.limits.network
        return bool(self.held_out) and self._leaves_something() and unexplained

    def unexplained(self) -> float:
        """The share of the change that `best` leaves. In a useful fit, the images' noise does not count."""
        if self.best is None or self._remaining() > self.limits.useless:
            return self._remaining()
        return self.judge.remaining_beyond_grain(self.best.score)

    def explained(self) -> bool:
        """Whether `best` is really better than doing nothing."""
        if not self.best or self._remaining() > self.limits.useless:
            return False
        gain = self.judge.baseline - self.best.score
        if not (self.held_out and len(gain.influence) >= FEWEST_JUDGED and gain.exceeds_noise(2)):
            # With too little to judge by, only a plain success counts.
            return self._remaining() <= self.limits.network
        if self._remaining() < 0.4:
            return True
        # Blurring also beats doing nothing on unrelated images, but it does so in either direction.
        family = self.best.family

        def backwards(images: Tensor, source: Tensor, target: Tensor) -> Tensor:
            return family(images, target, source)

        directed = self.judge.score(backwards, family.pointwise) - self.best.score
        return directed.exceeds_noise(2) and directed.value > DIRECTED_SHARE * gain.value

    def final(self, context: FitContext) -> Family:
        """`best`, fitted again with the held-out data where that adds to what it knows."""
        assert self.best is not None
        if not self.held_out or (self.evidence.exact and self._solves(self.best)):
            return self.best.family
        family = copy.deepcopy(self.best.family).refit(self.evidence, context).requires_grad_(False)
        # It has now seen the held-out data, so a worse score there means that the descent went astray.
        worse = self.judge.score(family, family.pointwise) - self.best.score
        astray = worse.exceeds_noise(2) and self.judge.remaining(worse) > self.limits.negligible
        return self.best.family if astray else family

    def _remaining(self) -> float:
        return self.judge.remaining(self.best.score) if self.best else 1.0

    def _leaves_something(self) -> bool:
        if self.best is None:
            return self.changes_images
        return not (self._solves(self.best) or self._within_noise(self.best))

    def _solves(self, attempt: Attempt) -> bool:
        # A noisy score can be near zero by luck.
        return attempt.score.value + attempt.score.noise <= self.limits.solved * self.judge.baseline.value

    def _within_noise(self, attempt: Attempt) -> bool:
        small = self.judge.remaining(attempt.score) <= self.limits.network
        return small and not (self.evidence.exact or attempt.score.exceeds_noise(1.5))

    def _attempt(self, family: Family) -> Attempt:
        self.attempts.append(
            Attempt(family.requires_grad_(False).eval(), self.judge.score(family, family.pointwise))
        )
        return self.attempts[-1]

    def _beats(self, new: Attempt, old: Attempt | None, share: float) -> bool:
        if old is None:
            return True
        gain = old.score - new.score
        if self.judge.remaining(old.score) > self.limits.useless:
            return gain.value > 0
        return (
            new.score.value < share * old.score.value
            and self.judge.remaining(gain) > self.limits.negligible
            and gain.exceeds_noise(2)
        )

    def _offer(self, attempt: Attempt | None) -> None:
        # Being cheap is no merit in a family that misses most of the change, as shading does a camera's move.
        share = FORM_GAIN if self._remaining() > WRONG_KIND else FAMILY_GAIN
        if attempt and self._beats(attempt, self.best, share):
            self.best = attempt

    def _best_form(self, forms: Iterator[Family], context: FitContext, bar: float = 1.0) -> Attempt | None:
        """The simplest good form of one family. Gives up if two hardly get below the share `bar`."""
        best = None
        for count, family in enumerate(forms, 1):
            attempt = self._attempt(family)
            context.progress(
                f"Fitting {self.evidence.factor.name}", len(self.attempts), len(self.attempts) + 1
            )
            if self._beats(attempt, best, FORM_GAIN):
                best = attempt
            assert best is not None
            hopeless = self.judge.remaining(best.score) > FORM_GAIN * bar
            if self._solves(best) or (count >= 2 and (hopeless or self._within_noise(best))):
                break
        return best

    def _extend(self, start: Attempt, names: list[str], context: FitContext) -> None:
        """Fit another family to what `start` leaves, then choose the first again with that one undone."""
        first, bar = start.family, self.judge.remaining(start.score)
        for name in names:
            if name == first.name or not self._leaves_something():
                continue
            linked = self._best_link(first, name, context, bar)
            if linked and self.judge.remaining(linked.score) < FORM_GAIN * bar:
                second = next(part for part in linked.family.parts if part is not first)
                again = self._best_link(second, first.name, context, bar) or linked
                polished = self._attempt(copy.deepcopy(again.family).refit(self.train, context))
                self._offer(min(linked, again, polished, key=lambda attempt: attempt.score.value))

    def _best_link(self, fixed: Family, name: str, context: FitContext, bar: float) -> Attempt | None:
        forms = FAMILIES[name].candidates(without(fixed, self.train), context)
        rungs = list(FAMILIES)
        chains = (Chain(sorted([fixed, form], key=lambda part: rungs.index(part.name))) for form in forms)
        return self._best_form(chains, context, bar)
