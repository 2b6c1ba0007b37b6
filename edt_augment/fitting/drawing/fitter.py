"""Fitting one scene for all factors, where the cell alone determines an image, or giving up soon."""

import hashlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from edt_augment.algebra import row_ids
from edt_augment.families.drawing.family import LIKE, DrawingFamily
from edt_augment.families.drawing.scene import Scene, contrast
from edt_augment.fitting.drawing.lessons import Lessons
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.sampling import Sample

# The steps of each round of drawing. A round that leaves more than this share of the error is the last.
ROUNDS, STALLED = (200, 400, 800, 1600), 0.85
# So is one whose error is above this share of the images' contrast, as it is for photographs.
ROUGH = 0.5
# A held-out image's drawing must be like it, and this much nearer to it than another value's image is.
WORTHWHILE = 0.5
# Cells are taken to determine the images if there are this many for each image.
CELLS_PER_IMAGE = 0.9
# A factor only recolours if one region and one colour for each value explain this share of what it changes.
RECOLOURING = 0.9
MOST_VALUES = 1024
JUDGED_IMAGES, JUDGED_GROUPS = 48, 16


@dataclass(frozen=True)
class Draft:
    """A scene that has not seen the held-out images, and the steps that it takes to finish it."""

    scene: Scene
    everything: Lessons
    steps: int

    @cached_property
    def finished(self) -> Scene:
        scene = deepcopy(self.scene)
        self.everything.teach_drawing(scene, 2 * self.steps)
        self.everything.teach_recognising(scene, self.steps)
        return scene


# Factors are refitted one by one, but their scene is finished only once.
_DRAFTS: WeakKeyDictionary[DrawingFamily, Draft] = WeakKeyDictionary()


class DrawingFitter(Fitter[DrawingFamily]):
    def forms(self, evidence: Evidence) -> Iterator[DrawingFamily]:
        return self.forms_by_factor({evidence.factor.name: evidence})[evidence.factor.name]

    def forms_by_factor(self, evidence: Mapping[str, Evidence]) -> dict[str, Iterator[DrawingFamily]]:
        sample, parts = self.context.sample, list(evidence.values())
        draft = self._draft(sample, parts) if sample and parts and _suits(sample, parts[0]) else None
        if draft is None:
            return {name: iter([]) for name in evidence}
        families = {name: _family(draft.scene, part) for name, part in evidence.items()}
        _DRAFTS.update(dict.fromkeys(families.values(), draft))
        return {name: iter([family]) for name, family in families.items()}

    def refit(self, family: DrawingFamily, evidence: Evidence) -> DrawingFamily:
        return _family(_DRAFTS[family].finished, evidence)

    def _draft(self, sample: Sample, parts: list[Evidence]) -> Draft | None:
        factors, images, cells = parts[0].factors, sample.images, sample.cells
        held_out = [_held_out(cells, part) for part in parts]
        kept = ~torch.stack(held_out).any(0)
        lacks_values = any(len(codes[kept].unique()) < len(codes.unique()) for codes in cells.T)
        if kept.all() or lacks_values:
            return None
        scene = Scene(
            images.shape[1],
            [len(factor) for factor in factors],
            [factor.kind for factor in factors],
            [axis for axis in range(len(factors)) if not _only_recolours(sample, axis)],
            images.shape[2:],
        ).requires_grad_(False)
        lessons = Lessons(images[kept], cells[kept], self.context.progress)
        judged, error = _shuffled((~kept).nonzero()[:, 0])[:JUDGED_IMAGES], torch.inf
        usual_contrast = float(contrast(images[judged].float()).mean())
        aim = min(WORTHWHILE * max(map(_usual_change, parts)), LIKE * usual_contrast)
        for steps in ROUNDS:
            lessons.teach_drawing(scene, steps, is_new=steps == ROUNDS[0])
            before, error = error, float((scene(cells[judged]) - images[judged]).abs().mean())
            if error > min(STALLED * before, ROUGH * usual_contrast):
                break
        if error > aim:
            return None
        lessons.teach_recognising(scene, steps // 2)
        return Draft(scene, Lessons(images, cells, self.context.progress), steps)


def _suits(sample: Sample, evidence: Evidence) -> bool:
    factors = evidence.factors
    are_plain = len(factors) > 1 and all(not each.scale and len(each) <= MOST_VALUES for each in factors)
    return are_plain and len(sample.cells.unique(dim=0)) >= CELLS_PER_IMAGE * len(sample.cells)


def _groups(cells: Tensor, axis: int) -> Tensor:
    """(N,) equal for cells that differ in this factor alone."""
    return torch.from_numpy(row_ids(np.delete(cells.numpy(), axis, 1)))


def _held_out(cells: Tensor, train: Evidence) -> Tensor:
    """(N,) the cells that show the factor change, but are not in `train`. It may be judged on them."""
    groups, trained = _groups(torch.cat([cells, train.cells]), train.axis).split([len(cells), len(train)])
    return (groups.bincount()[groups] > 1) & ~torch.isin(groups, trained)


def _only_recolours(sample: Sample, axis: int) -> bool:
    groups, shares = _groups(sample.cells, axis), []
    for group in _shuffled((groups.bincount() > 1).nonzero()[:, 0])[:JUDGED_GROUPS]:
        images = sample.images[groups == group].float()
        changes = (images - images.mean(0)).flatten(2).flatten(0, 1)
        region = changes.norm(dim=0)
        shares.append((changes @ region).square().sum() / changes.square().sum().square())
    return bool(shares and torch.stack(shares).nanmedian() > RECOLOURING)


def _usual_change(evidence: Evidence) -> float:
    first, second = evidence.images[torch.stack(evidence.draw_pairs(JUDGED_IMAGES))].float()
    return float((first - second).abs().mean())


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows))]


def _family(scene: Scene, evidence: Evidence) -> DrawingFamily:
    layout: dict[str, Any] = {key: list(getattr(scene, key)) for key in ("counts", "kinds", "moving", "size")}
    scene_id = hashlib.sha256(scene.to_layers.weight.numpy().tobytes()).hexdigest()[:16]
    family = DrawingFamily(evidence.factor, evidence.channels, evidence.axis, scene_id, **layout)
    family.scene.load_state_dict(scene.state_dict())
    return family
