"""Training readers. They learn from filled data, or they would read the label in place of the factor."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment._support.progress import Progress
from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.families.detail import DetailFamily
from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.chains import without_detail
from edt_augment.fitting.descent import descend
from edt_augment.fitting.detail import on_patches
from edt_augment.fitting.examples import Examples, PatchExamples, allowance, filled, split
from edt_augment.fitting.places import binned, set_places
from edt_augment.fitting.sampling import Sample
from edt_augment.model.reader import DIRECTIONS, HINGES, Reader, hinges_through

COLOURS = {"side": 16, "averaged": False, "layout": False, "width": 64}
FINE_COLOURS = {"side": 32, "averaged": False, "layout": False, "width": 64}
LIGHTING = {"side": 16, "averaged": False, "layout": True, "width": 64}
OUTLINE = {"side": 16, "averaged": True, "layout": True, "width": 64}
LAYOUT = {"side": 32, "averaged": True, "layout": True, "width": 128}
OBJECT = OUTLINE | {"follows": True}
# The readers worth trying, the quickest first. An outline would read an object by where such objects lay.
KINDS = {Cue.COLOURS: [COLOURS, LIGHTING, FINE_COLOURS], Cue.LAYOUT: [OUTLINE, LAYOUT], Cue.OBJECT: [OBJECT]}
FILLED_EXAMPLES, HELD_OUT_EXAMPLES = 6144, 1024
# A factor of many values gets up to four times the steps.
STEPS, BATCH, SMOOTHING = 500, 128, 0.01
# The share of its examples that are crops, for a family that may come after a crop.
CROPPED = 0.12
GOOD_ENOUGH = 0.985
WORTH_THE_TIME = 0.02
# A misreading is harmless if the two values differ by less than this share of the usual difference.
HARMLESS = 1 / 3
# A reader answers only where it is right at least this many times for each time that it is wrong.
ODDS = 2
# The values' regions hold this share of the held-out images, and are then widened by a factor.
COVERAGE, SLACK = 0.99, 1.25
# No direction counts as narrower than this share of the widest, so that rounding and JPEG do not matter.
LEAST_SPREAD = 0.005
# A value's own spread is blended with that of all values, which counts as this many examples.
PRIOR = 4
# A reader of detail learns from this many patches, moved into this many examples; more for many values.
PATCHES, PATCH_EXAMPLES = 768, 1536
# Logarithms of amplitudes that differ by less than the first are alike. The second is in standard deviations.
LEAST_DETAIL, DETAIL_JITTER = 0.03, 0.5
# The weight of colours beside detail; and how much further new scenes stray in detail than held-out patches.
BESIDE_DETAIL, DETAIL_SLACK = 0.15, 1.5


def entropy_gradients(layers: Sequence[Tensor], features: Tensor, wanted: Tensor) -> list[Tensor]:
    """The gradients of the cross-entropy between `Reader.classify` and the (B, values) shares `wanted`.

    Autograd would take several times as long over a network this small.
    """
    hidden_weight, hidden_bias, output_weight, output_bias = layers
    hidden = F.linear(features, hidden_weight, hidden_bias).relu_()
    # With the values down the rows, softmax is vectorised however few they are.
    logits = torch.addmm(output_bias[:, None], output_weight, hidden.T)
    at_output = logits.softmax(0).sub_(wanted.T).div_(len(features))
    at_hidden = (at_output.T @ output_weight).mul_(hidden.sign())
    return [at_hidden.T @ features, at_hidden.sum(0), at_output @ hidden, at_output.sum(1)]


def train_reader(examples: Examples, axis: int, values: int, settings: dict[str, Any], steps: int) -> Reader:
    return _trained(examples, axis, values, settings, steps)[0]


def _trained(
    examples: Examples, axis: int, values: int, settings: dict[str, Any], steps: int
) -> tuple[Reader, Tensor]:
    """A reader, and its hidden layer's inputs for the examples."""
    reader = Reader(values, examples.images.shape[1], **settings)
    reader.hinge_weight, reader.hinge_bias = hinges_through(examples.images)
    features = examples.features(reader)
    mean, scale = features.mean(0), features.std(0, correction=0) + 0.01
    # One spread for all pixels: those that hardly vary must not be blown up.
    scale[HINGES:] = scale[HINGES:].amax() * 2 if reader.layout else 1
    if reader.follows:
        scale[:] = 0.5
    features, codes = features.sub_(mean).div_(scale), examples.cells[:, axis]
    if reader.native:
        # Bands of detail rise and fall together, and what tells is how they differ.
        variances, directions = torch.linalg.eigh(features[:, HINGES:].T.cov())
        whitening = (directions * (variances + LEAST_DETAIL**2).rsqrt()) @ directions.T
        features[:, HINGES:] = features[:, HINGES:] @ whitening
        # Colours would tell the fitted scenes apart, so they count only where they plainly tell the values.
        features[:, :HINGES] *= BESIDE_DETAIL
        scale[:HINGES] /= BESIDE_DETAIL

    def gradients() -> list[Tensor]:
        rows = torch.randint(len(codes), (BATCH,))
        batch = features.index_select(0, rows)
        if reader.native:
            # Few patches are read, and they are soon learned by heart.
            batch.add_(torch.randn_like(batch), alpha=DETAIL_JITTER)
        wanted = torch.full((BATCH, values), SMOOTHING / values)
        wanted.scatter_(1, codes[rows, None], 1 - SMOOTHING + SMOOTHING / values)
        return entropy_gradients(layers, batch, wanted)

    layers: list[Tensor] = [*reader.requires_grad_(False).parameters()]
    descend(layers, gradients, steps, rate=0.005 if reader.layout else 0.02)
    hidden = reader.hidden(features)
    # From here on it takes the features as they come.
    if reader.native:
        reader.hidden.weight[:, HINGES:] = reader.hidden.weight[:, HINGES:] @ whitening
    reader.hidden.weight.div_(scale)
    reader.hidden.bias.sub_(reader.hidden.weight @ mean)
    return reader, hidden


def _best_reader(
    examples: Sequence[Examples], axis: int, factor: Factor, kinds: Sequence[dict[str, Any]], slack: float
) -> tuple[Reader, float]:
    """The quickest of these kinds that does about as well as any, and its accuracy.

    Args:
        examples: those to train on; held-out ones from all over the grid; and held-out ones as usually met.
    """
    train, held_out, usual = (binned(each, axis, factor) for each in examples)
    steps = min(STEPS + 20 * len(factor), 4 * STEPS)
    best: tuple[float, Reader, Tensor] | None = None
    for settings in kinds:
        reader, hidden = _trained(train, axis, len(factor), settings, steps)
        accuracy = held_out.accuracy(reader, axis)
        if best is None or accuracy > best[0] + WORTH_THE_TIME * min(1, 10 * (1 - best[0])):
            best = accuracy, reader, hidden
        if accuracy >= GOOD_ENOUGH:
            break
    assert best is not None
    accuracy, reader, hidden = best
    _set_regions(reader, hidden, train.cells[:, axis], usual, slack)
    return reader, set_places(reader, axis, factor, *examples[:2]) if factor.scale else accuracy


@torch.no_grad()
def _set_regions(reader: Reader, hidden: Tensor, codes: Tensor, held_out: Examples, slack: float) -> None:
    """Tell the reader where each value's images lie, so that it knows an image that lies elsewhere."""
    members = [hidden[codes == code] for code in range(len(reader.centres))]
    means = torch.stack([rows.sum(0) / max(len(rows), 1) for rows in members])
    pooled = (hidden - means[codes]).T.cov(correction=0)
    floor = LEAST_SPREAD**2 * hidden.var(0).sum() + 1e-6
    for code, rows in enumerate(members):
        rows = rows - means[code]
        variances, directions = torch.linalg.eigh((rows.T @ rows + PRIOR * pooled) / (len(rows) + PRIOR))
        reader.projection[code] = (directions / (variances + floor).sqrt()).T[-DIRECTIONS:]
        reader.centres[code] = reader.projection[code] @ means[code]
    hidden = reader.hidden(held_out.features(reader))
    read = reader.output(hidden.relu()).argmax(1)
    radius = slack * reader.distances(hidden, read).quantile(COVERAGE).clamp_min(3)
    reader.projection /= radius
    reader.centres /= radius


@torch.no_grad()
def _set_margin(reader: Reader, axis: int, family: Family, held_out: Examples) -> None:
    """Choose the least lead of the best logit at which the reader is worth believing."""
    top, codes = reader.classify(held_out.features(reader)).topk(2)
    truth, read = held_out.cells[:, axis], codes[:, 0]
    wrong = read != truth
    if not wrong.any():
        return

    def differences(rows: Tensor, others: Tensor) -> Tensor:
        images = held_out.images[rows]
        return (in_batches(family, images, truth[rows], others) - images).abs().mean((1, 2, 3))

    rows, values = torch.randint(len(truth), (128,)), len(family.factor)
    usual = differences(rows, (truth[rows] + torch.randint(1, values, rows.shape)) % values).mean()
    wrong[wrong.clone()] = differences(wrong, read[wrong]) >= HARMLESS * usual
    leads, order = (top[:, 0] - top[:, 1]).sort()
    # What is gained by giving no answer for the least sure images, for each number of them.
    gains = F.pad(torch.where(wrong[order], ODDS, -1).cumsum(0), (1, 0))
    if unanswered := int(gains.argmax()):
        reader.margin.fill_(leads[unanswered - 1] + 1e-3)


def _kinds(family: Family, everyone: Iterable[Family], side: int) -> list[dict[str, Any]]:
    follows = family.cue is Cue.LAYOUT and any(other.cue is Cue.OBJECT for other in everyone)
    # No reader of numbers is ever `GOOD_ENOUGH`, so each would be trained, and a finer glimpse is slow.
    # Nor does it see more of images that the coarse one sees whole.
    fine = not family.factor.scale and side > COLOURS["side"]
    kinds = [kind for kind in KINDS[family.cue] if fine or kind is not FINE_COLOURS]
    return kinds + [OBJECT] * follows


def train_readers(
    sample: Sample, families: Mapping[int, Family], progress: Progress
) -> tuple[dict[int, Reader], dict[int, float]]:
    """A reader per family, and its accuracy on held-out images that are moved all over the grid."""
    seen, spare = split(sample, families)
    readers, accuracy = _coarse_readers(sample, seen, spare, without_detail(families), progress)
    for axis, family in families.items():
        # Where colours tell the value, they do so however an image was resized.
        if isinstance(family.parts[-1], DetailFamily) and accuracy.get(axis, 0) < GOOD_ENOUGH:
            reader, share = _detail_reader(sample, seen, spare, families, axis)
            if share > accuracy.get(axis, -1):
                readers[axis], accuracy[axis] = reader, share
    progress("Training readers", len(families), len(families))
    return readers, accuracy


def _detail_reader(
    sample: Sample, seen: Tensor, spare: Tensor, families: Mapping[int, Family], axis: int
) -> tuple[Reader, float]:
    factor, values = families[axis].factor, len(families[axis].factor)
    native = families[axis].parts[-1].settings["native"]
    moving = {a: part for a, each in families.items() if (part := on_patches(each, sample.patches))}

    def examples(rows: Tensor, share: float, real: float, other_sizes: bool = True) -> PatchExamples:
        rows = rows[torch.randperm(len(rows))[: round(share * max(PATCHES, 16 * values))]]
        count, view = round(share * max(PATCH_EXAMPLES, 32 * values)), sample.patches[rows].half()
        drawn = filled(view, sample.exact_cells[rows], torch.arange(len(rows)), moving, count, real)
        return PatchExamples.of(drawn, other_sizes)

    parts = examples(seen, 1, 0.2), examples(spare, 1 / 6, 0, False), examples(spare, 1 / 4, 0.7)
    slack = DETAIL_SLACK * SLACK * allowance(spare)
    return _best_reader(parts, axis, factor, [COLOURS | {"native": native}], slack)


def _coarse_readers(
    sample: Sample, seen: Tensor, spare: Tensor, families: Mapping[int, Family], progress: Progress
) -> tuple[dict[int, Reader], dict[int, float]]:
    readers: dict[int, Reader] = {}
    accuracy: dict[int, float] = {}
    for pointwise in {family.pointwise for family in families.values()}:
        view = sample.points if pointwise else sample.images
        if all(family.pointwise for family in families.values()) and min(view.shape[2:]) > 32:
            view = F.interpolate(view, 32, mode="nearest-exact")
        whole = filled(view, sample.exact_cells, seen, families, FILLED_EXAMPLES, real=0.2)
        held_out = filled(view, sample.exact_cells, spare, families, HELD_OUT_EXAMPLES, real=0)
        met = filled(view, sample.exact_cells, spare, families, HELD_OUT_EXAMPLES, real=0.7)
        for axis, family in families.items():
            if family.pointwise != pointwise:
                continue
            progress("Training readers", len(readers), len(families))
            train, usual = whole, met
            if all(part.stage is Stage.CAMERA and part.pointwise for part in family.parts):
                train, usual = train.cropped(CROPPED), usual.cropped(0.5)
            kinds = _kinds(family, families.values(), max(view.shape[2:]))
            parts, slack = (train, held_out, usual), SLACK * allowance(spare)
            readers[axis], accuracy[axis] = _best_reader(parts, axis, family.factor, kinds, slack)
            # A reader of numbers needs no margin: an image between two bins is read as a number between them.
            if not family.factor.scale:
                _set_margin(readers[axis], axis, family, usual)
    return readers, accuracy
