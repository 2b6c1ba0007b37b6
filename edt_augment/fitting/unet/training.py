"""Fitting the U-Nets of several factors side by side, so that their actions commute."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy

import torch

from edt_augment._support.processes import Processes
from edt_augment.families.unet.family import UNetFamily
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.unet.checkpoints import Checkpoint
from edt_augment.fitting.unet.learner import Learner
from edt_augment.fitting.unet.objective import Peer
from edt_augment.fitting.unet.settings import UNetSettings

# Default steps for one factor, and on a CPU for all of them together.
GPU_STEPS, CPU_STEPS, CPU_STEPS_IN_ALL = 10_000, 1200, 3600
STEPS_BETWEEN_CHECKPOINTS = 50
SIMPLE_PEER_CHANCE = 0.7


class UNetFitter(Fitter[UNetFamily]):
    def forms(self, evidence: Evidence) -> Iterator[UNetFamily]:
        return self.forms_by_factor({evidence.factor.name: evidence})[evidence.factor.name]

    def forms_by_factor(self, evidence: Mapping[str, Evidence]) -> dict[str, Iterator[UNetFamily]]:
        return {name: iter([network]) for name, network in fit_unets(evidence, self.context).items()}


def fit_unets(evidence: Mapping[str, Evidence], context: FitContext) -> dict[str, UNetFamily]:
    """A family for each named factor, on the CPU. It leaves torch's random stream as it was."""
    settings = UNetSettings.parse(context.unet)
    if not evidence:
        return {}
    processes = Processes.join(context.device) if settings.processes == "all" else Processes(context.device)
    on_cpu = processes.device.type == "cpu"
    steps = settings.steps or (min(CPU_STEPS, CPU_STEPS_IN_ALL // len(evidence)) if on_cpu else GPU_STEPS)
    names = [factor.name for factor in next(iter(evidence.values())).factors]
    simple = [
        Peer(names.index(name), deepcopy(family).to(processes.device), SIMPLE_PEER_CHANCE)
        for name, family in context.fitted.items()
        if name not in evidence
    ]
    task = f"U-Net for {', '.join(evidence)}"
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        learners = [Learner(part, settings, steps, context.seed, processes) for part in evidence.values()]
        checkpoint = Checkpoint(context.checkpoints, learners, processes)
        checkpoint.resume()
        while running := [learner for learner in learners if not learner.course.over]:
            for learner in running:
                learner.step(_network_peers(learner, learners) + simple)
            if running[0].course.step % STEPS_BETWEEN_CHECKPOINTS == 0:
                checkpoint.save()
            courses = [learner.course for learner in learners]
            context.progress(
                task, sum(course.step for course in courses), sum(course.end for course in courses)
            )
        checkpoint.save()
    return {name: learner.result() for name, learner in zip(evidence, learners, strict=True)}


def _network_peers(learner: Learner, learners: Sequence[Learner]) -> list[Peer]:
    """The other networks, used the more often the better they are; an image meets about one of them."""
    others = [other for other in learners if other is not learner and other.reliability]
    weights = [other.reliability**2 for other in others]
    return [
        Peer(other.evidence.axis, other.average, weight / max(sum(weights), 1))
        for other, weight in zip(others, weights, strict=True)
    ]
