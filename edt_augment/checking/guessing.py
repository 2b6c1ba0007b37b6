"""Finding the size and normalisation that a model was trained with, since a checkpoint does not say."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import FLOAT32, from_unit_tensor, to_unit_tensor
from edt_augment.checking.cells import beats_chance
from edt_augment.checking.feeding import Preparation, Runner, UnfitInput, resized
from edt_augment.data import ImageSource
from edt_augment.data.sample import small_shape
from edt_augment.swapping import Normalisation, Statistic

Size = int | Sequence[int] | None
TRIED_IMAGES = 64
_SIDES = (28, 32, 48, 64, 96, 128, 160, 224, 299, 384, 512)
_FAR_SIDES = (32, 64, 128)
_USUAL_SIDE = 224
_LARGEST_SIDE = 8192
_IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
# What another setting must add to the mean probability of the right class.
_GAIN = 0.03
# Above this mean probability, the size in the model's config need not be tried.
_GOOD = 0.6


class _Trial(NamedTuple):
    """Each image's probability of its class, and whether the model beat chance."""

    chances: np.ndarray
    works: bool = False


def find_preparation(
    runner: Runner,
    source: ImageSource,
    rows: np.ndarray,
    classes: np.ndarray,
    orders: Callable[[int], list[np.ndarray]],
    size: Size = None,
    mean: Statistic = None,
    std: Statistic = None,
) -> Preparation:
    """What was given, and for the rest what suits the model best on a few images of known classes.

    It starts from the images' own size and the model's config, and moves only for a plain gain.

    Args:
        orders: for a number of outputs, the ways in which they may stand for the classes.
    """
    config = getattr(runner.model, "pretrained_cfg", None) or {}
    usual = _shape(config.get("input_size", (_USUAL_SIDE,) * 2)[-2:])
    own = small_shape(source, rows.tolist(), _SIDES[-1])
    normalisation = Normalisation.of(runner.model, mean, std)
    if mean is None and len(normalisation.mean) not in (1, runner.channels):
        normalisation = Normalisation(
            (float(np.mean(normalisation.mean)),), (float(np.mean(normalisation.std)),)
        )
    start = Preparation(_shape(size) if size is not None else min(own, usual, key=max), normalisation)
    if size is not None and mean is not None:
        return start
    largest = max(*own, *usual, *start.shape)
    images = [_at_most(source.read(row, at_least=largest), largest) for row in rows.tolist()]
    shapes = sorted({own, usual, *((side, side) for side in _SIDES if side <= largest)}, key=np.prod)
    shapes = shapes if size is None else [start.shape]
    normalisations = [
        normalisation,
        *(_usual_normalisations(images, runner.channels) if mean is None else ()),
    ]
    errors: list[UnfitInput] = []

    @cache
    def trial(preparation: Preparation) -> _Trial:
        try:
            logits = runner.logits(images, preparation)
        except UnfitInput as error:
            errors.append(error)
            return _Trial(np.full(len(images), -1.0))
        return _scored(logits, classes, orders(logits.shape[1]))

    def near(present: Preparation) -> Iterator[Preparation]:
        place = shapes.index(present.shape)
        yield from (replace(present, normalisation=each) for each in normalisations)
        yield from (replace(present, shape=shape) for shape in shapes[max(place - 1, 0) : place + 2])
        if usual in shapes and trial(present).chances.mean() < _GOOD:
            yield replace(present, shape=usual)

    # At chance, no step shows the way. Somewhere among these, a model starts to work.
    far = [
        Preparation(shape, each)
        for shape in shapes
        for each in normalisations[:3]
        if shape == usual or shape[0] in _FAR_SIDES
    ]
    # A model of one fixed size takes only that.
    fitting = (replace(start, shape=shape) for shape in (start.shape, *([usual] * (size is None)), *shapes))
    if (present := next((each for each in fitting if trial(each).chances[0] >= 0), None)) is None:
        raise errors[0]
    while True:
        better = [each for each in near(present) if _beats(trial(each), trial(present))]
        if not better and not trial(present).works:
            better = [each for each in far if _beats(trial(each), trial(present))]
        if not better:
            return present
        present = max(better, key=lambda each: trial(each).chances.mean())


def _scored(logits: np.ndarray, classes: np.ndarray, orders: list[np.ndarray]) -> _Trial:
    chances = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
    truth = max((order[classes] for order in orders), key=lambda each: (logits.argmax(1) == each).sum())
    right = logits.argmax(1) == truth
    # A model that is seldom sure is still judged by what it gets right.
    return _Trial(
        (chances[np.arange(len(truth)), truth] + right) / 2, beats_chance(right, classes, len(logits.T))
    )


def _beats(new: _Trial, old: _Trial) -> bool:
    """A shortcut can do worse than chance, and then a broken input must not pass for the right one."""
    gains = new.chances - old.chances
    return new.works and gains.mean() > max(_GAIN, 2.5 * gains.std() / len(gains) ** 0.5)


def _usual_normalisations(images: list[np.ndarray], channels: int) -> list[Normalisation]:
    """None, ImageNet's, -1 to 1, and the data's own."""
    plain = Preparation((32, 32), Normalisation())
    pixels = np.stack([plain(image, channels).numpy() for image in images])
    mean, std = (each.astype(float).round(3) for each in (pixels.mean((0, 2, 3)), pixels.std((0, 2, 3))))
    own = Normalisation(tuple(mean.tolist()), tuple(std.clip(0.001).tolist()))
    return [Normalisation(), *[_IMAGENET] * (channels == 3), Normalisation((0.5,), (0.5,)), own]


def _at_most(image: np.ndarray, side: int) -> np.ndarray:
    if max(image.shape[:2]) <= 2 * side:
        return image
    return from_unit_tensor(resized(to_unit_tensor(image), (side, side)), FLOAT32)


def _shape(size: int | Sequence[int]) -> tuple[int, int]:
    sides = np.atleast_1d(size).tolist()
    if len(sides) not in (1, 2) or not all(isinstance(n, int) and 0 < n <= _LARGEST_SIDE for n in sides):
        raise EdtError(
            f"The size must be a side, or a height and a width, up to {_LARGEST_SIDE}; not {size}."
        )
    return sides[0], sides[-1]
