"""How much of its source a generated image still shows, and how much of its class.

Both come from one probe: kernel ridge regression on fixed features, scored on subjects that it has not seen.
"""

from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.discovery.statistics import SIDE, look_statistics, shape_statistics
from edt_augment.families import Family
from edt_augment.fitting.batches import in_batches, in_eight_bits
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.sampling import Sample

# Up to the first share of the shortcut, filling is enough. Above the second, the head leaves a gap too.
LITTLE, MUCH = 0.25, 0.5
# The probe errs by less than this.
CLEAR = 0.05
# More variety always costs the probe a little of the class. Below this share, the class itself has suffered.
SURVIVES = 0.75
# The probe moves this many matched pairs, and this many images from all over the grid, to this many values.
PAIRS, OTHERS, TARGETS = 160, 128, 3
FOLDS = 5
# Traces far smaller than the differences between real images go unread, as they do by a model in training.
RIDGE = 0.1
# A probe that explains less of the real images than this cannot tell what generated ones have lost.
UNREADABLE = 0.1
WIDTHS = (24, 48, 64)


@dataclass(frozen=True)
class Traces:
    """Each is the probe's success on generated images, as a share of that on real ones; None if it has none.

    Attributes:
        shortcut_left: at reading the source value, among images that agree in everything else.
        class_kept: at reading everything else, among images from one source value.
    """

    shortcut_left: float | None
    class_kept: float | None

    @property
    def are_mild(self) -> bool:
        """Whether the class survives, and the head can deal with what is left of the source."""
        kept = self.class_kept is None or self.class_kept >= SURVIVES
        return kept and self.shortcut_left is not None and self.shortcut_left <= MUCH

    def beats(self, other: "Traces") -> bool:
        """Whether it leaves clearly less of the shortcut, while the class survives."""
        return (self.shortcut_left or 0.0) < (other.shortcut_left or 0.0) - CLEAR and self._keeps_class(other)

    def is_worse_than(self, other: "Traces") -> bool:
        return other.beats(self) or not self._keeps_class(other)

    def _keeps_class(self, other: "Traces") -> bool:
        return (self.class_kept or 0.0) >= SURVIVES * (other.class_kept or 0.0)


class TraceProbe:
    """Tries every family on the same images, targets and draws."""

    def __init__(self, evidence: Evidence, sample: Sample) -> None:
        matched = torch.cat(evidence.draw_pairs(PAIRS)).unique()
        general = torch.randperm(len(sample.cells))[: OTHERS * (len(evidence.factors) > 1)]
        self.images = torch.cat([evidence.images[matched], sample.images[general]])
        cells = torch.cat([evidence.cells[matched], sample.cells[general]])
        self.values = cells[:, evidence.axis]
        self.targets = torch.randperm(len(evidence.factor))[:TARGETS]
        self.noise = torch.rand(len(self.targets), len(cells))
        subjects = torch.cat([evidence.subjects[matched], sample.subjects[general]])
        others = cells[:, torch.arange(cells.shape[1]) != evidence.axis]
        first = slice(len(matched))
        self.questions = [
            _Question(first, self.values[first, None], evidence.groups[matched], subjects[first]),
            _Question(slice(None), others, self.values, subjects),
        ]
        real = _features(self.images)
        spread = real.std(0, correction=0)
        self.unit = (spread + 0.2 * spread.mean() + 1e-3) * real.shape[1] ** 0.5
        self.before = [question.success(real / self.unit) for question in self.questions]
        self._known: dict[Family | None, Traces] = {None: self._as_shares(self.before)}

    def traces(self, family: Family | None) -> Traces:
        if family is not None and family not in self._known:
            self._known[family] = self._as_shares(self._successes(family))
        return self._known[family]

    def _successes(self, family: Family) -> list[float]:
        total = torch.zeros(len(self.questions))
        for target, noise in zip(self.targets, self.noise, strict=True):
            moved = in_batches(family, self.images, self.values, target.expand(len(noise)), noise)
            features = _features(in_eight_bits(moved)) / self.unit
            total += torch.tensor([question.success(features) for question in self.questions])
        return (total / len(self.targets)).tolist()

    def _as_shares(self, successes: list[float]) -> Traces:
        shares = zip(successes, self.before, strict=True)
        return Traces(*(min(max(now / was, 0.0), 1.0) if was > UNREADABLE else None for now, was in shares))


class _Question:
    """Can the (N, K) `answers` be read from the `rows` of some features, among the members of a group?"""

    def __init__(self, rows: slice, answers: Tensor, groups: Tensor, subjects: Tensor) -> None:
        self.rows, self.together = rows, (groups[:, None] == groups).float()
        columns = [F.one_hot(codes.unique(return_inverse=True)[1]) for codes in answers.T]
        self.wanted = self._centred(torch.cat([torch.zeros(len(groups), 1), *columns], 1))
        distinct, places = subjects.unique(return_inverse=True)
        self.folds = torch.randperm(len(distinct))[places] % FOLDS

    def _centred(self, rows: Tensor) -> Tensor:
        return rows - self.together @ rows / self.together.sum(1, keepdim=True)

    def success(self, features: Tensor) -> float:
        """The share of the answers' variance that is explained."""
        if not self.wanted.any():
            return 0.0
        centred = self._centred(features[self.rows])
        # What tells the answers apart may be common to all groups, or particular to one.
        likeness = (-torch.cdist(centred, centred).square() / 2).exp() * (1 + self.together) / 2
        inverse = torch.linalg.inv(likeness + RIDGE * torch.eye(len(centred)))
        weights, error = inverse @ self.wanted, 0.0
        for fold in self.folds.unique():
            held = self.folds == fold
            # The errors of a fit without these rows, with no need to make that fit.
            error += float(torch.linalg.solve(inverse[held][:, held], weights[held]).square().sum())
        return 1 - error / float(self.wanted.square().sum())


@torch.no_grad()
def _features(images: Tensor) -> Tensor:
    # Enlarging small images would add work, and nothing to see.
    rows, side = [], SIDE if max(images.shape[2:]) > SIDE // 2 else SIDE // 2
    for part in images.split(64):
        rgb = part.float() if part.shape[1] == 3 else F.adaptive_avg_pool3d(part.float(), (3, None, None))
        square = F.interpolate(rgb, side, mode="bilinear")
        rows.append(torch.cat([look_statistics(square), _textures(square), shape_statistics(square)], 1))
    return torch.cat(rows)


def _textures(images: Tensor) -> Tensor:
    """How much a small random network responds, at three scales, to an image's pattern of light and dark."""
    grey = images.mean(1, keepdim=True)
    spread, mean = torch.std_mean(grey, (2, 3), keepdim=True)
    maps, responses = (grey - mean) / (spread + 0.02), []
    for filters in _filters():
        maps = F.conv2d(maps, filters, stride=2).relu()
        responses.append((maps.mean((2, 3)) + 0.02).log())
    return torch.cat(responses, 1)


@cache
def _filters() -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    shapes = [(WIDTHS[0], 1, 5, 5), (WIDTHS[1], WIDTHS[0], 3, 3), (WIDTHS[2], WIDTHS[1], 3, 3)]
    drawn = [torch.randn(shape, generator=generator, dtype=torch.float32) for shape in shapes]
    centred = (each - each.mean((1, 2, 3), keepdim=True) for each in drawn)
    return [2 * (each / torch.linalg.vector_norm(each, dim=(1, 2, 3), keepdim=True)) for each in centred]
