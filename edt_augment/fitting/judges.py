"""The two judges: of exact pairs, and of cells that are only alike as distributions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.base import Act
from edt_augment.fitting.alignment import best_shifts, shifted
from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.contrast import Erasure
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.grain import grain_of, most_grain
from edt_augment.fitting.judge import Judge, Score, unchanged
from edt_augment.model.reader import hinges_through

# Bounds the work of judging a network.
MOST_IMAGES = 2048


def judge_for(evidence: Evidence) -> Judge:
    return PairJudge(evidence) if evidence.exact else CellJudge(evidence)


class PairJudge(Judge):
    """Mean absolute error per pixel, forgiving a shift of two pixels and a minority of mismatched pairs."""

    metric = "mean absolute error"
    solved, negligible, poor, useless = 0.03, 0.02, 0.35, 0.9

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        count = min(max(256, 8 * len(evidence.factor)), MOST_IMAGES)
        self.first, self.second = torch.stack(evidence.draw_pairs(count), 1).unique(dim=0).unbind(1)
        strict, lenient = (self._score(unchanged, evidence.images, forgiving) for forgiving in (False, True))
        # Where a small shift is all that the factor does, forgiving one would hide it.
        self.forgiving = lenient.value > 0.3 * strict.value
        self.baseline = lenient if self.forgiving else strict
        self.most_grain = most_grain(evidence.images[self.first], evidence.images[self.second])

    def score(self, act: Act, pointwise: bool = False) -> Score:
        views = [self.evidence.images]
        if pointwise and self.evidence.points is not self.evidence.images:
            views.append(self.evidence.points)
        scores = (self._score(act, view, self.forgiving, pointwise) for view in views)
        return min(scores, key=lambda score: score.value)

    def _score(self, act: Act, view: Tensor, forgiving: bool, pointwise: bool = False) -> Score:
        source, target = self.evidence.values[self.first], self.evidence.values[self.second]
        before, truth = view[self.first], view[self.second].float()
        moved = in_batches(act, before, source, target)
        errors, grain = _errors_and_grain(moved - truth)
        if forgiving:
            aligned, aligned_grain = _errors_and_grain(shifted(moved, best_shifts(moved, truth)) - truth)
            # A little of the shift still counts, so that the more exact of two warps wins.
            errors = errors.minimum(aligned).lerp(errors, 0.03)
            grain = min(grain, aligned_grain)
        errors = (_capped(errors, source) + _capped(errors, target)) / 2
        # A colour map goes wrong only in the few pairs where two regions share a colour, which the cap hides.
        spill = _spill(before.float(), moved, truth) if pointwise else torch.zeros(())
        errors = errors + spill
        # A pair and its reverse are one observation.
        unit = torch.stack([self.first, self.second], 1).sort().values.unique(dim=0, return_inverse=True)[1]
        influence = unit.bincount((errors - errors.mean()) / len(errors))
        return Score(float(errors.mean()), influence, float(spill.mean()), grain)


def _errors_and_grain(differences: Tensor) -> tuple[Tensor, float]:
    return F.avg_pool2d(differences, 2, ceil_mode=True).abs().mean((1, 2, 3)), grain_of(differences)


def _spill(before: Tensor, moved: Tensor, truth: Tensor) -> Tensor:
    """Large changes to patches that really stay as they were. A mismatched pair has no such patches."""
    stays = F.max_pool2d((truth - before).abs().amax(1, keepdim=True), 3, 1, 1) < 0.02
    change = (moved - before).abs()
    return (change * (stays & (change.amax(1, keepdim=True) > 0.15))).mean((1, 2, 3))


def _capped(errors: Tensor, values: Tensor) -> Tensor:
    """Mismatched pairs are capped value by value, so that one badly modelled value still shows."""
    capped = errors.clone()
    for value in values.unique():
        own = errors[values == value]
        capped[values == value] = own.clamp_max(own.quantile(0.72, interpolation="nearest"))
    return capped


class CellJudge(Judge):
    """Energy distance between matched cells, in their images' colour statistics and in their layouts.

    It is unbiased, so a perfect action scores zero give or take the noise, however few the images.
    """

    metric = "energy distance"
    unbiased = True
    # An energy distance grows with the square of a small difference.
    solved, negligible, poor, useless = 0.003, 0.001, 0.25, 0.7

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        bags = evidence.bags
        usable = torch.tensor([len(rows) > 1 for rows in bags])[evidence.matches].any(1)
        matches = evidence.matches[usable]
        matches = matches[torch.randperm(len(matches))[: MOST_IMAGES // 8]]
        each = MOST_IMAGES // max(len(matches), 1)
        self.matches = [(_some(bags[old], each), _some(bags[new], 256)) for old, new in matches.tolist()]
        self.hinges = hinges_through(evidence.points)
        self.real = self._describe(evidence.points, evidence.images)
        self.erasure = Erasure(evidence)
        self.baseline = self._distance(unchanged, pointwise=True)

    def _describe(self, points: Tensor, images: Tensor) -> list[Tensor]:
        weight, bias = self.hinges
        # Slightly blurred, or the interpolation of a right warp would count as a change of colour.
        side = [min(length, 3) for length in points.shape[-2:]]
        blurred = (F.avg_pool2d(part.float(), side, 2).flatten(2) for part in points.split(16))
        # A few images at a time stay in the processor's cache.
        colours = [(weight @ part).add_(bias).relu_().mean(-1).sqrt() for part in blurred]
        layouts = in_batches(lambda part: F.adaptive_avg_pool2d(part.mean(1), 12).flatten(1), images)
        # Relative brightness: a dim light from one side shows however much the scenes differ in lightness.
        return [torch.cat(colours), layouts / (layouts.mean(1, keepdim=True) + 0.02)]

    def score(self, act: Act, pointwise: bool = False) -> Score:
        score = self._distance(act, pointwise)
        return self.erasure.veto(act, score, self.baseline) if pointwise else score

    def _distance(self, act: Act, pointwise: bool) -> Score:
        evidence, influence = self.evidence, torch.zeros(len(self.evidence))
        if not self.matches:
            return Score(0.0, influence)
        rows = torch.cat([first for first, _ in self.matches])
        target = torch.cat([evidence.values[second[0]].expand(len(first)) for first, second in self.matches])
        view = evidence.points if pointwise else evidence.images
        moved = in_batches(act, view[rows], evidence.values[rows], target)
        real = self.real if view is evidence.points else self._describe(view, view)
        sizes = [len(first) for first, _ in self.matches]
        total = 0.0
        for generated, truth in zip(self._describe(moved, moved), real, strict=True):
            for part, (first, second) in zip(generated.split(sizes), self.matches, strict=True):
                distance, of_first, of_second = _energy_distance(part, truth[second])
                total += distance
                influence.index_add_(0, first, of_first).index_add_(0, second, of_second)
        count = len(real) * len(self.matches)
        return Score(total / count, influence / count)


def _some(rows: Tensor, most: int) -> Tensor:
    return rows[torch.randperm(len(rows))[:most]]


def _energy_distance(x: Tensor, y: Tensor) -> tuple[float, Tensor, Tensor]:
    """In units of the spread of `y`, with the influence of each row of `x` and of `y`."""
    across = torch.cdist(x, y)
    within_x, within_y = _within(x, y), _within(y, x)
    unit = within_y.mean() + 0.02
    of_x, of_y = (across.mean(1) - within_x) / unit, (across.mean(0) - within_y) / unit
    return float(of_x.mean() + of_y.mean()), _influence(of_x), _influence(of_y)


def _within(rows: Tensor, others: Tensor) -> Tensor:
    """Each row's mean distance to the rest. A lone row is taken to have the spread of `others`."""
    if len(rows) == 1:
        return (torch.cdist(others, others).sum(1) / (len(others) - 1)).mean(0, keepdim=True)
    return torch.cdist(rows, rows).sum(1) / (len(rows) - 1)


def _influence(shares: Tensor) -> Tensor:
    # Up to three images cannot estimate their own spread, so their whole share counts as noise.
    return 2 * (shares - shares.mean() * (len(shares) > 3)) / len(shares)
