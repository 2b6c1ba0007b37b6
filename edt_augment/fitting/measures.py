"""How well fitted actions obey their laws, and whether they disturb other factors."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.examples import Examples
from edt_augment.fitting.readers import OUTLINE, train_reader
from edt_augment.fitting.sampling import Sample
from edt_augment.model.actions import Actions

PROBES = 64


def _random_codes(evidence: Evidence, axis: int) -> Tensor:
    return torch.randint(len(evidence.factors[axis]), (PROBES,))


def _probes(evidence: Evidence) -> tuple[Tensor, Tensor]:
    rows = torch.randint(len(evidence), (PROBES,))
    return evidence.images[rows].float(), evidence.cells[rows]


@torch.no_grad()
def composition_error(actions: Actions, evidence: Evidence) -> float:
    """The mean absolute difference between going through a second value and going straight to a third."""
    family, (images, cells) = actions.family(evidence.axis), _probes(evidence)
    first = cells[:, evidence.axis]
    second, third = (_random_codes(evidence, evidence.axis) for _ in range(2))
    onward = family(family(images, first, second), second, third)
    return float(F.l1_loss(onward, family(images, first, third)))


@torch.no_grad()
def commutation_error(actions: Actions, evidence: Evidence) -> float | None:
    """The largest mean absolute difference that the order of this factor and another makes."""
    images, cells = _probes(evidence)
    targets = {axis: _random_codes(evidence, axis) for axis in actions.axes}

    def both(first: int, second: int) -> Tensor:
        moved = actions.family(first)(images, cells[:, first], targets[first])
        return actions.family(second)(moved, cells[:, second], targets[second])

    others = [axis for axis in actions.axes if axis != evidence.axis]
    errors = (F.l1_loss(both(axis, evidence.axis), both(evidence.axis, axis)) for axis in others)
    return max(map(float, errors), default=None)


class Probe:
    """A classifier of one factor. It knows only the values in the sample, as a label may have far more."""

    def __init__(self, real: Examples, axis: int, sample: Sample) -> None:
        self.axis, self.codes = axis, sample.cells[:, axis].unique()
        self.reader = train_reader(self._renumbered(real), 0, len(self.codes), OUTLINE, steps=200)

    def accuracy(self, examples: Examples) -> float:
        return self._renumbered(examples).accuracy(self.reader, 0)

    def _renumbered(self, examples: Examples) -> Examples:
        return Examples(examples.images, torch.searchsorted(self.codes, examples.cells[:, [self.axis]]))


def leakage(actions: Actions, evidence: Evidence, probes: dict[int, Probe]) -> dict[str, float]:
    """For each other factor, how much less often it is recognised in generated images than in real ones.

    The moves end in seen cells, where `probes` trained on real images alone can be trusted.
    """
    first, second = evidence.draw_pairs(8 * PROBES)
    family = actions.family(evidence.axis)
    moved = in_batches(family, evidence.images[first], evidence.values[first], evidence.values[second])
    real = Examples(evidence.images[second], evidence.cells[second])
    generated = Examples(moved, real.cells)
    return {
        evidence.factors[axis].name: max(probe.accuracy(real) - probe.accuracy(generated), 0.0)
        for axis, probe in probes.items()
        if axis != evidence.axis
    }


def measure(
    actions: Actions, sample: Sample, held_out: Mapping[str, Evidence], accuracy: Mapping[int, float]
) -> dict[str, dict[str, Any]]:
    """The summary's figures for each applied factor. `accuracy` is that of the readers, by axis."""
    figures: dict[str, dict[str, Any]] = {}
    probes: dict[int, Probe] = {}
    # A probe that had memorised the real images would find every generated one worse.
    judged = torch.cat([sample.subjects[:0], *(evidence.subjects for evidence in held_out.values())])
    unjudged = ~torch.isin(sample.subjects, judged)
    rows = unjudged if unjudged.any() else ~unjudged
    real = Examples(sample.images[rows], sample.cells[rows])
    for name, evidence in held_out.items():
        for axis in range(len(evidence.factors)):
            if axis != evidence.axis and axis not in probes:
                probes[axis] = Probe(real, axis, sample)
        leaks = leakage(actions, evidence, probes)
        figures[name] = {
            "composition_error": composition_error(actions, evidence),
            "commutation_error": commutation_error(actions, evidence),
            "leakage": max(leaks.values(), default=None),
            "leakage_by_factor": leaks,
            "reader_accuracy": accuracy[evidence.axis],
        }
    return figures
