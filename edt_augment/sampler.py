"""Drawing random actions, for both framework adapters and for training loops."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edt_augment._support.errors import EdtError, listing
from edt_augment.applying import Draw, flat_batch, outcomes
from edt_augment.applying.values import code_column, in_type_of, value_column
from edt_augment.augmenter import Augmenter, as_augmenter
from edt_augment.model.actions import Columns

_ONLY_LABELS = (
    "The image is left unchanged: factors= names only labels, and their values did not come with it."
)


class Sampler:
    """Draws a new value for each chosen factor, uniformly and whatever the others are.

    Args:
        augmenter: an augmenter, or the path of its file.
        factors: the factors to change; by default, the domains. A label changes only when its value is given.
        p: the chance that an image is changed.
    """

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: str | Sequence[str] | None = None,
        p: float = 1.0,
    ) -> None:
        augmenter = as_augmenter(augmenter)
        if not 0 <= p <= 1:
            raise EdtError(f"p is a probability, from 0 to 1, not {p}.")
        names = augmenter.domains if factors is None else [factors] if isinstance(factors, str) else factors
        if not names:
            raise EdtError(
                "There is no factor to change. Name some in factors=; this augmenter can change: "
                f"{listing(augmenter.learned) or 'nothing'}."
            )
        self.augmenter, self.p = augmenter, p
        self.names = tuple(dict.fromkeys(names))
        self.axes = tuple(sorted(augmenter.learned_axis(name) for name in self.names))
        self._factors = augmenter.factors
        self._names = {axis: self._factors[axis].name for axis in self.axes}
        self._wanted = frozenset(self.names)
        # How many random numbers a draw takes.
        self.uniforms = 2 * len(self.axes)
        self._domains = {axis for axis in self.axes if self._factors[axis].name not in augmenter.labels}
        self._choices = [
            (axis, len(self._factors[axis]), outcomes(augmenter.actions.family(axis))) for axis in self.axes
        ]

    def draw(self, uniforms: Sequence[float], known: dict[int, int]) -> Draw:
        """One image's action, from numbers in [0, 1) and the codes that are `known`."""
        target, noise = {}, {}
        for index, (axis, values, levels) in enumerate(self._choices):
            if axis in known or axis in self._domains:
                target[axis] = int(uniforms[2 * index] * values)
                noise[axis] = _quantile(uniforms[2 * index + 1], levels)
        if not target:
            warnings.warn(_ONLY_LABELS, stacklevel=2)
        return Draw(target, known, noise)

    def draw_batch(
        self, images: Tensor, known: Columns, frames: int = 1, generator: torch.Generator | None = None
    ) -> tuple[Draw, Tensor | None]:
        """An action for each run of `frames` in (B, C, H, W) `images`, with missing source codes read.

        Returns:
            The draw, and which runs are to change (None for all). The others' targets are their sources.
        """
        count, device = len(images) // frames, images.device
        choices = [choice for choice in self._choices if choice[0] in known or choice[0] in self._domains]
        if not choices:
            warnings.warn(_ONLY_LABELS, stacklevel=2)
        unknown = [axis for axis, _, _ in choices if axis not in known]
        source = {**known, **self.augmenter.applier.read_batch(images, unknown, frames)}
        # torch.compile cannot trace a generator argument, even None.
        options: dict[str, Any] = {"device": device} | ({} if generator is None else {"generator": generator})
        active = None if self.p == 1 else torch.rand(count, **options) < self.p
        target, noise = {}, {}
        for axis, values, levels in choices:
            drawn = torch.randint(values, (count,), **options)
            target[axis] = drawn if active is None else torch.where(active, drawn, source[axis])
            noise[axis] = (torch.randint(levels, (count,), **options) + 0.5) / levels
        return Draw(target, source, noise), active

    def batch(
        self, images: Tensor, codes: Tensor | None = None, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Change each of the (B, C, H, W) `images` in its own way, on their device.

        Args:
            codes: (B, F) present cells, in the order of `augmenter.factors`. Without them, domains are read.
            generator: on the images' device; by default, torch's global one.

        Returns:
            The images and their (B, F) new cells. Without `codes`, factors that were not drawn are -1.
        """
        shape = (len(images), len(self._factors))
        if images.ndim != 4 or (codes is not None and codes.shape != shape):
            raise EdtError(
                f"Expected (B, C, H, W) images and (B, {shape[1]}) codes, not {tuple(images.shape)} and "
                f"{None if codes is None else tuple(codes.shape)}."
            )
        if codes is None:
            known, cells = {}, torch.full(shape, -1, device=images.device)
        else:
            cells = codes.to(images.device, torch.long)
            known = {axis: cells[:, axis] for axis in self.axes}
        draw, active = self.draw_batch(flat_batch(images), known, generator=generator)
        new_cells = torch.stack([draw.target.get(axis, cells[:, axis]) for axis in range(shape[1])], 1)
        return self.augmenter.applier.apply_batch(images, *draw, active), new_cells

    def given(self, values: Mapping[str, Any]) -> dict[int, str]:
        """The keys of a user's `values` that name a factor to change, by axis."""
        if values.keys() >= self._wanted:
            return self._names
        # A misspelt key would keep its old value while the image changed.
        for name in values:
            self.augmenter.grid.axis(name)
        return {axis: name for axis, name in self._names.items() if name in values}

    def codes(self, values: Mapping[str, Any]) -> dict[int, int]:
        """The codes in one image's `values`."""
        if not isinstance(values, (dict, Mapping)):
            raise TypeError(
                f"factors must map each factor's name to its value, not be {type(values).__name__}."
            )
        return {axis: self._factors[axis].code(values[name]) for axis, name in self.given(values).items()}

    def updated(self, values: Mapping[str, Any], target: Mapping[int, int]) -> dict[str, Any]:
        """One image's `values` after an action."""
        result = dict(values)
        for axis, code in target.items():
            factor = self._factors[axis]
            if factor.name in values:
                result[factor.name] = in_type_of(factor.values[code], values[factor.name])
        return result

    def code_columns(self, values: Mapping[str, Any], count: int, device: torch.device) -> dict[int, Tensor]:
        """The codes in collated `values`: for each factor, `count` values or one for all."""
        return {
            axis: code_column(self._factors[axis], values[name], count, device)
            for axis, name in self.given(values).items()
        }

    def updated_columns(
        self, values: Mapping[str, Any], target: Columns, shape: Sequence[int]
    ) -> dict[str, Any]:
        """Collated `values` after the actions on a batch whose leading dimensions are `shape`."""
        result = dict(values)
        for axis, codes in target.items():
            factor = self._factors[axis]
            if factor.name in values:
                result[factor.name] = value_column(factor, codes, values[factor.name], shape)
        return result


def outcome(augmenter: Augmenter, axis: int, uniform: float) -> float:
    """The noise for a factor's random action, from a number in [0, 1)."""
    return _quantile(uniform, outcomes(augmenter.actions.family(axis)))


def _quantile(uniform: float, levels: int) -> float:
    return (int(uniform * levels) + 0.5) / levels
