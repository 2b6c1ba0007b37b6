"""Pictures for pages: real images, and what one factor's actions make of them."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import UINT8, from_unit_tensor
from edt_augment.algebra import Factor, Value
from edt_augment.augmenter import Augmenter
from edt_augment.data import ImageSource, Table
from edt_augment.data.sample import load_small, small_shape
from edt_augment.fitting.batches import in_batches
from edt_augment.fitting.evidence import Evidence
from edt_augment.reports.cell_map import CellMap, Tile, cell_map

_SIDE = 112
_LOSSLESS_SIDE = 64
_MAP_VALUES = 12
_STEPS = 36
_STEPPED_IMAGES = 5
_PAIRS = 8
# Images whose brightest pixel is darker than this, as 12 bits stored in 16 are, are shown brightened.
_TOO_DARK = 0.25


@dataclass(frozen=True)
class Pair:
    """Data URLs of a held-out image, of its action's result if there is one, and of the truth."""

    source: Value
    target: Value
    before: str
    after: str | None
    truth: str


@dataclass(frozen=True)
class Step:
    value: Value
    tiles: list[Tile]


class Studio:
    """Makes the pictures, the same ones each time.

    Attributes:
        gain: the factor by which every picture is brightened.
    """

    def __init__(self, augmenter: Augmenter, source: ImageSource, table: Table) -> None:
        self._augmenter, self._source, self._table = augmenter, source, table
        self._order = np.random.default_rng(0).permutation(len(table.rows))
        self.shape = small_shape(source, table.rows.tolist(), _SIDE)
        self.gain = brightening(float(self._load(self._order[:_STEPPED_IMAGES]).max()))

    def grid(self, name: str) -> CellMap | None:
        """A real or generated image for each pairing of the factor's values with a label's, or another's."""
        table, axis = self._table, self._table.grid.axis(name)
        others = [other for other in (*table.labels, *(f.name for f in table.factors)) if other != name]
        if not others:
            return None
        other = table.grid.axis(others[0])
        (down, down_codes), (across, codes) = (
            _some_values(table.factors[a], _MAP_VALUES) for a in (other, axis)
        )
        rows = []
        for code in down_codes:
            candidates = self._order[table.codes[self._order, other] == code]
            present, first = np.unique(table.codes[candidates, axis], return_index=True)
            rows += candidates[first[np.abs(present - codes[:, None]).argmin(1)]].tolist()
        tiles = self._tiles(np.array(rows), axis, np.tile(codes, len(down)))
        return cell_map(down, across, lambda row, column: tiles[row * len(across) + column])

    def steps(self, name: str) -> list[Step]:
        """A few images at each of the factor's values."""
        axis = self._table.grid.axis(name)
        factor, codes = _some_values(self._table.factors[axis], _STEPS)
        rows = self._order[:_STEPPED_IMAGES]
        tiles = self._tiles(np.tile(rows, len(codes)), axis, codes.repeat(len(rows)))
        return [Step(value, tiles[i * len(rows) :][: len(rows)]) for i, value in enumerate(factor.values)]

    def pairs(self, evidence: Evidence) -> list[Pair]:
        chosen = np.random.default_rng(0).permutation(len(evidence.matches))[:_PAIRS]
        rows = torch.tensor(
            [[int(evidence.bags[bag][0]) for bag in match] for match in evidence.matches[chosen]]
        )
        before, truth = evidence.images[rows].float().unbind(1)
        sources, targets = evidence.values[rows].unbind(1)
        name, values = evidence.factor.name, evidence.factor.values
        after: Iterable[str | None] = [None] * len(rows)
        if name in self._augmenter.learned:
            after = map(self._url, in_batches(self._augmenter.family(name), before, sources, targets))
        return [
            Pair(values[source], values[target], self._url(old), new, self._url(real))
            for source, target, old, new, real in zip(sources, targets, before, after, truth, strict=True)
        ]

    def _load(self, rows: np.ndarray) -> Tensor:
        distinct, places = np.unique(rows, return_inverse=True)
        return load_small(self._source, self._table.rows[distinct], shape=self.shape)[0][places].float()

    def _tiles(self, rows: np.ndarray, axis: int, targets: np.ndarray) -> list[Tile]:
        """The table's `rows` at the `targets` codes: real where they already have them."""
        sources, images = self._table.codes[rows, axis], self._load(rows)
        if (changed := sources != targets).any():
            ends = (torch.from_numpy(codes[changed]) for codes in (sources, targets))
            images[changed] = in_batches(self._augmenter.actions.family(axis), images[changed], *ends)
        values = self._table.factors[axis].values
        return [
            Tile("generated", "fillable", hint=f"generated from {values[source]}", picture=self._url(image))
            if generated
            else Tile("real", "seen", hint="real", picture=self._url(image))
            for image, source, generated in zip(images, sources, changed, strict=True)
        ]

    def _url(self, image: Tensor) -> str:
        return data_url(image * self.gain)


def brightening(brightest: float) -> int:
    return round(1 / brightest) if 0 < brightest < _TOO_DARK else 1


def data_url(image: Tensor) -> str:
    """A (C, H, W) image in [0, 1], for a page. Of other than 1 or 3 bands, the first are shown."""
    shown = image[:3].flip(0) if len(image) >= 3 else image[:1]
    kind = "png" if max(image.shape[1:]) <= _LOSSLESS_SIDE else "jpeg"
    encoded = cv2.imencode(f".{kind}", from_unit_tensor(shown.clamp(0, 1), UINT8))[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"


def thumbnails(source: ImageSource, rows: Sequence[int] | np.ndarray) -> list[str]:
    """Data URLs of small copies."""
    images = load_small(source, rows, _SIDE)[0].float()
    return list(map(data_url, images * brightening(float(images.max()))))


def _some_values(factor: Factor, most: int) -> tuple[Factor, np.ndarray]:
    """At most `most` values, evenly spaced, as a factor and as their codes."""
    codes = np.linspace(0, len(factor) - 1, min(len(factor), most)).round().astype(np.int64)
    return Factor(factor.name, tuple(factor.values[code] for code in codes), factor.kind), codes
