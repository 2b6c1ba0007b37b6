"""Judging a fit on held-out data, and deciding from that how long it goes on."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from edt_augment._support.schedule import rate_share
from edt_augment.families.unet.family import UNetFamily
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.unet.distances import SAMPLE, l1, wasserstein
from edt_augment.fitting.unet.objective import load_comparisons

CHECK_IMAGES = 96
# Held-out error must fall by this share to count as progress.
PROGRESS = 0.02
# The values matter once swapping source and target raises the error by this many standard errors.
CERTAINTY = 3.0
# The last part of a fit lowers the learning rate to nothing, and takes in the held-out data.
COOLING_SHARE = 0.3


@dataclass(frozen=True)
class Check:
    """Mean held-out errors: of the action, of the action without its flow, and of doing nothing."""

    error: float
    unmoved: float
    nothing: float
    values_matter: bool

    @property
    def share(self) -> float:
        return self.error / max(self.nothing, 1e-8)


@torch.no_grad()
def check(family: UNetFamily, evidence: Evidence, device: torch.device) -> Check:
    sample, distance = (1, l1) if evidence.exact else (SAMPLE, wasserstein)
    images, source, target, real = load_comparisons(evidence, CHECK_IMAGES, sample, device)

    def errors(made: Tensor) -> Tensor:
        # The same random projections for every candidate.
        with torch.random.fork_rng(devices=[]):
            return distance(made.view_as(real), real)

    action = family.one_pass(source, target)
    right = errors(action(images))
    unmoved = errors(replace(action, moves=False)(images)) if action.moves else right
    # Blur brings any image nearer to any other, so doing nothing is too weak a rival.
    lead = errors(family(images, target, source)) - right
    nothing = errors(images).mean()
    matter = lead.mean() > max(CERTAINTY * lead.std() / math.sqrt(len(lead)), PROGRESS * nothing)
    return Check(right.mean().item(), unmoved.mean().item(), nothing.item(), bool(matter))


@dataclass
class Course:
    """Where a fit stands. It is JSON data, so that a checkpoint can hold it.

    Attributes:
        end: the step at which the fit is over.
        cooling_from: the step at which the learning rate starts to fall.
        errors: each check's held-out error, as a share of the error of doing nothing.
        values_matter: whether any check has shown that the network tells the values apart.
    """

    end: int
    cooling_from: int
    step: int = 0
    errors: list[float] = field(default_factory=list)
    values_matter: bool = False
    abandoned: bool = False

    @classmethod
    def of(cls, steps: int) -> "Course":
        return cls(steps, steps - int(COOLING_SHARE * steps))

    @property
    def over(self) -> bool:
        return self.step >= self.end

    @property
    def cooling(self) -> bool:
        return self.step >= self.cooling_from

    @property
    def rate(self) -> float:
        """The share of the full learning rate for this step."""
        return rate_share(self.step, self.end, min(20, self.end / 10), self.end - self.cooling_from)

    def record(self, result: Check, patience: int, trial_checks: int) -> None:
        """Cut the fit short if it levels off, or if `trial_checks` do not show that the values matter."""
        self.errors.append(result.share)
        self.values_matter |= result.values_matter
        if not patience:
            return
        if not self.values_matter and len(self.errors) >= trial_checks:
            self.end, self.abandoned = self.step, True
        elif len(self.errors) > patience:
            earlier, recent = self.errors[:-patience], self.errors[-patience:]
            if min(recent) > (1 - PROGRESS) * min(earlier):
                self.cooling_from = self.step
                self.end = min(self.end, round(self.step / (1 - COOLING_SHARE)))
