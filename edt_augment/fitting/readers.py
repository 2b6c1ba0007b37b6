"""Training readers. They learn from filled data, or they would read the label in place of the factor."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.progress import Progress
from edt_augment.data.table import Table
from edt_augment.families import Family
from edt_augment.fitting.descent import descend
from edt_augment.fitting.sampling import Sample
from edt_augment.model.actions import Actions
from edt_augment.model.reader import HINGES, Reader, hinges_through

COLOURS = {"side": 16, "averaged": False, "layout": False, "width": 64}
FINE_COLOURS = {"side": 32, "averaged": False, "layout": False, "width": 64}
LIGHTING = {"side": 16, "averaged": False, "layout": True, "width": 64}
OUTLINE = {"side": 16, "averaged": True, "layout": True, "width": 64}
LAYOUT = {"side": 32, "averaged": True, "layout": True, "width": 128}
OBJECT = OUTLINE | {"follows": True}
FILLED_EXAMPLES = 6144
GOOD_ENOUGH = 0.985
WORTH_THE_TIME = 0.02


@dataclass(frozen=True)
class Examples:
    """(N, C, h, w) images with their (N, F) cells."""

    images: Tensor
    cells: Tensor

    @torch.no_grad()
    def accuracy(self, reader: Reader, axis: int) -> float:
        codes = torch.cat([reader(batch.float()).argmax(1) for batch in self.images.split(256)])
        return float((codes == self.cells[:, axis]).float().mean())


def train_reader(examples: Examples, axis: int, values: int, settings: dict[str, Any], steps: int) -> Reader:
    reader = Reader(values, examples.images.shape[1], **settings)
    reader.hinge_weight, reader.hinge_bias = hinges_through(examples.images)
    features = torch.cat([reader.features(batch.float()) for batch in examples.images.split(256)])
    mean, scale = features.mean(0), features.std(0, correction=0) + 0.01
    # One spread for all pixels: those that hardly vary must not be blown up.
    scale[HINGES:] = scale[HINGES:].amax() * 2 if reader.layout else 1
    if reader.follows:
        scale[:] = 0.5
    features, codes = (features - mean) / scale, examples.cells[:, axis]

    def loss() -> Tensor:
        rows = torch.randint(len(codes), (128,))
        return F.cross_entropy(reader.classify(features[rows]), codes[rows], label_smoothing=0.01)

    descend(reader.parameters(), loss, steps, rate=0.005 if reader.layout else 0.02)
    reader.requires_grad_(False)
    reader.hidden.weight.div_(scale)
    reader.hidden.bias.sub_(reader.hidden.weight @ mean)
    return reader


def best_reader(
    train: Examples, held_out: Examples, axis: int, values: int, kinds: Sequence[dict[str, Any]]
) -> tuple[Reader, float]:
    """The quickest reader that does about as well as any, and its accuracy on `held_out`."""
    best: tuple[Reader, float] | None = None
    for settings in kinds:
        reader = train_reader(train, axis, values, settings, steps=min(500 + 20 * values, 2000))
        accuracy = held_out.accuracy(reader, axis)
        if best is None or accuracy > best[1] + WORTH_THE_TIME * min(1, 10 * (1 - best[1])):
            best = reader, accuracy
        if accuracy >= GOOD_ENOUGH:
            break
    assert best is not None
    return best


def _kinds(family: Family, everyone: Iterable[Family]) -> list[dict[str, Any]]:
    """The readers worth trying for a family, the quickest first."""
    if family.pointwise:
        return [COLOURS, LIGHTING, FINE_COLOURS]
    if _finds_objects(family):
        # An outline can score as well by remembering where the training objects lay.
        return [OBJECT]
    return [OUTLINE, LAYOUT, OBJECT] if any(map(_finds_objects, everyone)) else [OUTLINE, LAYOUT]


def _finds_objects(family: Family) -> bool:
    return any(part.settings.get("border") == "background" for part in family.parts)


def _split(subjects: Tensor) -> tuple[Tensor, Tensor]:
    """Rows to train on, and rows of other subjects to measure on. A lone subject serves for both."""
    everyone, rows = subjects.unique(), torch.arange(len(subjects))
    spared = torch.isin(subjects, everyone[torch.randperm(len(everyone))[: max(len(everyone) // 6, 1)]])
    return rows if spared.all() else rows[~spared], rows[spared]


def train_readers(
    sample: Sample, table: Table, families: Mapping[int, Family], progress: Progress
) -> tuple[dict[int, Reader], dict[int, float]]:
    """A reader per family, and its accuracy on held-out images that are moved all over the grid."""
    actions = Actions(families, {})
    seen, spare = _split(sample.subjects)

    @torch.no_grad()
    def filled(view: Tensor, rows: Tensor, count: int, real_share: float) -> Examples:
        source_rows = rows[torch.randint(len(rows), (count,))]
        images, cells = view[source_rows], sample.cells[source_rows]
        for batch in torch.arange(round(count * real_share), count).split(128):
            source = cells[batch]
            for axis in families:
                cells[batch, axis] = torch.randint(len(table.factors[axis]), batch.shape)
            moved = actions(images[batch].float(), source, cells[batch], torch.rand(source.shape))
            # Users' images mostly have eight bits, which a dark value shows.
            images[batch] = ((moved * 255).round() / 255).half()
        return Examples(images, cells)

    readers: dict[int, Reader] = {}
    accuracy: dict[int, float] = {}
    for pointwise in {family.pointwise for family in families.values()}:
        view = sample.points if pointwise else sample.images
        if all(family.pointwise for family in families.values()) and min(view.shape[2:]) > 32:
            view = F.interpolate(view, 32, mode="nearest-exact")
        train, held_out = (
            filled(view, seen, FILLED_EXAMPLES, 0.2),
            filled(view, spare, 1024, 0),
        )
        for axis, family in families.items():
            if family.pointwise == pointwise:
                progress("Training readers", len(readers), len(families))
                readers[axis], accuracy[axis] = best_reader(
                    train, held_out, axis, len(table.factors[axis]), _kinds(family, families.values())
                )
    progress("Training readers", len(families), len(families))
    return readers, accuracy
