"""An augmenter's actions and readers on (B, H, W, C) arrays, through the compiled kernels."""

import math
from functools import lru_cache, partial

import numpy as np
import torch

from edt_augment._support.formats import FLOAT32
from edt_augment._support.precision import full_precision
from edt_augment.families import Family
from edt_augment.kernels.compiled.base import InTorch, Step, Steps, copied
from edt_augment.kernels.compiled.detail import write_features
from edt_augment.kernels.compiled.reading import GROUP, classifier, colour_features, object_features
from edt_augment.kernels.compiled.subject import locate
from edt_augment.kernels.detail import ZOOMS, zoom_of
from edt_augment.model.actions import Actions
from edt_augment.model.reader import Reader

# The loops are unrolled over the channels, and so compile slowly for more.
MOST_CHANNELS = 16

# One factor's action: its axis, and (B,) source codes, target codes and noise.
Change = tuple[int, np.ndarray, np.ndarray, np.ndarray | None]


class ArrayActions:
    """
    Attributes:
        in_torch: the axes that have a part with no compiled form.
        warps: the axes whose actions have a placement.
    """

    def __init__(self, actions: Actions) -> None:
        self.readers = {axis: ArrayReader(actions.reader(axis)) for axis in actions.axes}
        code = torch.zeros(1, dtype=torch.long)
        self.warps = {
            a for a in actions.axes if any(k.is_warp for k in actions.family(a).kernels(code, code))
        }
        self.in_torch: set[int] = set()
        self._parts: dict[int, list[Steps]] = {axis: [] for axis in actions.axes}
        for axis, parts in self._parts.items():
            for family in actions.family(axis).parts:
                steps = family.compiled()
                parts.append(steps or partial(_in_torch, family))
                if steps is None:
                    self.in_torch.add(axis)

    def read(self, images: np.ndarray, axis: int) -> np.ndarray:
        reader = self.readers[axis]
        return reader.codes(reader.features(images))

    def steps(self, changes: list[Change]) -> list[Step]:
        """For changes that are in the order of application."""
        steps = []
        for axis, source, target, noise in changes:
            for part in self._parts[axis]:
                steps += part(source, target, noise)
        return steps


def _in_torch(family: Family, *columns: np.ndarray | None) -> list[Step]:
    with torch.no_grad(), full_precision(torch.device("cpu")):
        source, target, noise = (each if each is None else torch.tensor(each) for each in columns)
        return [InTorch(family.kernels(source, target, noise))]  # type: ignore[arg-type]


def suits_loops(height: int, width: int, channels: int) -> bool:
    """The loops interpolate between two rows and two columns, and count in 32 bits."""
    return height > 1 and width > 1 and channels <= MOST_CHANNELS and height * width < 1 << 29


class ArrayReader:
    """A copy of a `Reader`."""

    def __init__(self, reader: Reader) -> None:
        state = {name: copied(value) for name, value in reader.state_dict().items()}
        self._follows, self._glimpse = reader.follows, (reader.side, reader.averaged, reader.layout)
        self._native = reader.native and tuple(reader.native)
        self._hinges = np.hstack([state["hinge_weight"], state["hinge_bias"]])
        self._count, width = reader.hidden.in_features, reader.hidden.out_features
        self._classify = classifier(self._count, width, state["centres"].shape[1])
        # Logits beyond the last value fill its group, and never win.
        spare = -reader.output.out_features % GROUP
        output = np.pad(state["output.weight"], [(0, spare), (0, 0)]).reshape(-1, GROUP, width)
        output_bias = np.pad(state["output.bias"], (0, spare), constant_values=-np.inf).reshape(-1, GROUP)
        self._layers = (
            _layer(state["hidden.weight"], state["hidden.bias"]),
            _layer(output, output_bias),
            _layer(state["projection"], -state["centres"]),
            float(state["margin"]),
            state.get("places", np.zeros((0, width + 1), FLOAT32)),
        )

    def features(self, images: np.ndarray) -> np.ndarray:
        features = np.empty((len(images), self._count), FLOAT32)
        if self._follows:
            subject = locate(images)
            object_features(subject.contrasts[..., None], features, subject.pose, options=self._glimpse[:1])
        else:
            room = np.empty((self._glimpse[0] ** 2 + images.shape[2]) * (images.shape[3] + 1), FLOAT32)
            colour_features(images, features, self._hinges, room, options=self._glimpse)
        if self._native:
            write_features(images, features, _log_zoom(images.shape[1], images.shape[2], self._native))
        return features

    def codes(self, features: np.ndarray, frames: int = 1) -> np.ndarray:
        codes = np.empty(len(features) // frames, np.int64)
        self._classify(features, codes, frames, *self._layers)
        return codes


@lru_cache(256)
def _log_zoom(height: int, width: int, native: tuple[float, ...]) -> float:
    return math.log2(ZOOMS[zoom_of(height, width, native)])


def _layer(weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.concatenate([weights, bias[..., None]], -1).swapaxes(-1, -2).copy()
