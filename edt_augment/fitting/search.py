"""What the search for one factor's family has found so far. `ladder.py` moves it on."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

from edt_augment.families import Family
from edt_augment.fitting.content import Content, SharedColourJudge
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import F, Fitter
from edt_augment.fitting.judge import Score
from edt_augment.fitting.shortcut import TraceProbe, Traces


@dataclass(frozen=True)
class DetailScore:
    """
    Attributes:
        error, baseline: the held-out gap in log amplitude of detail, with the detail family and without.
        alone: whether no other family came before it.
        settles: whether the values differ in little but tone and detail, which leaves a network no work.
    """

    error: float
    baseline: float
    alone: bool
    settles: bool


@dataclass(frozen=True)
class Attempt:
    """
    Attributes:
        final: None unless it is to be applied. Then `family`, which may since have learned the held-out data.
    """

    family: Family
    score: Score
    final: Family | None = None
    detail: DetailScore | None = None


class Search:
    """
    Attributes:
        content: whether matched cells show the same things.
        changes_images: whether the values differ by more than chance.
        attempts: everything tried so far, in order.
        best: the one to keep among them, if any.
        traces: what `chosen` leaves of the source, and keeps of the class.
    """

    def __init__(self, evidence: Evidence, context: FitContext, content: Content) -> None:
        if content is Content.IN_OTHER_SHARES:
            context = replace(context, judge=SharedColourJudge)
        self.evidence, self.context, self.content = evidence, context, content
        self.train, self.held_out = evidence.split()
        self.judge = context.judge(self.held_out or self.train)
        # Doing nothing fits nothing, so all the data may also say whether there is a change at all.
        judges = [self.judge, context.judge(evidence)] if self.judge.unbiased else [self.judge]
        self.changes_images = any(judge.sees_change() for judge in judges)
        self.attempts: list[Attempt] = []
        self.best: Attempt | None = None
        self.traces = Traces(None, None)

    @property
    def chosen(self) -> Family | None:
        """The family to apply, if any."""
        return self.best.final if self.best else None

    @property
    def remaining(self) -> float:
        """The share of the change that `best` leaves."""
        return self.judge.remaining(self.best.score) if self.best else 1.0

    @property
    def unexplained(self) -> float:
        """As `remaining`, but in a useful fit the images' noise does not count."""
        if self.best is None or self.remaining > self.judge.useless:
            return self.remaining
        return self.judge.remaining_beyond_grain(self.best.score)

    def traces_of(self, family: Family | None) -> Traces:
        return self._probe.traces(family) if self._probe else Traces(None, None)

    @cached_property
    def _probe(self) -> TraceProbe | None:
        return TraceProbe(self.evidence, self.context.sample) if self.context.sample else None


class Finisher(Fitter[F]):
    """The fitter of a family that is no rival to the others, but ends the chain that they have found."""

    @abstractmethod
    def finish(self, search: Search) -> Attempt | None:
        """`search.chosen`, which may be nothing, with this family added; None if that does not help."""

    def most_forms(self, evidence: Evidence) -> dict[str, int]:
        """How many forms of other families are worth trying, by name, if this one explains the rest."""
        return {}
