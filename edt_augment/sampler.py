"""Drawing random actions, for both framework adapters and for training loops."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from edt_augment._support.errors import EdtError, EdtWarning, listing
from edt_augment.algebra import Factor
from edt_augment.applying import Draw, flat_batch
from edt_augment.applying.channel_order import ChannelOrder, is_bgr, swap_red_and_blue
from edt_augment.applying.values import code_column, in_type_of, is_empty, require_known_names, value_column
from edt_augment.applying.watch import Watch
from edt_augment.augmenter import Augmenter, as_augmenter
from edt_augment.kernels.placement import Placement
from edt_augment.model.actions import Columns
from edt_augment.model.reader import UNKNOWN

# Names, or a map from each name to its target: one value, a list to draw from, or None for any.
Factors = str | Sequence[str] | Mapping[str, Any] | None

_ONLY_LABELS = (
    "The image is left unchanged: factors= names only labels, and their values did not come with it."
)


class Sampler:
    """Draws a new value for each chosen factor, uniformly and whatever the others are.

    A continuous factor gets any number that its bins hold, each bin being as likely as the others.

    It refuses a stream of images that is plainly not what the augmenter was fitted on. The arguments are
    those of `RandomFactorAction`.

    Attributes:
        factors: the argument as JSON data.
        names, axes: the factors to change, and their positions in the grid.
    """

    def __init__(
        self,
        augmenter: Augmenter | str | os.PathLike[str],
        factors: Factors = None,
        p: float = 1.0,
        channel_order: ChannelOrder = "rgb",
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
        self.augmenter, self.p, self.channel_order = augmenter, p, channel_order
        self._bgr = is_bgr(channel_order, augmenter.channels)
        self._watch = Watch(augmenter.appearance, self._bgr)
        self._factors = augmenter.factors
        wanted = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
        self._names = dict(sorted((augmenter.learned_axis(name), name) for name in wanted))
        self._wanted = frozenset(wanted)
        self.names, self.axes = tuple(wanted), tuple(self._names)
        self._targets = {
            axis: _target_codes(self._factors[axis], wanted[name]) for axis, name in self._names.items()
        }
        self._domains = {axis for axis in self.axes if self._factors[axis].name not in augmenter.labels}
        self._fixed = {axis for axis, name in self._names.items() if _is_one_value(wanted[name])}
        self.factors = self._targets_as_json() if isinstance(names, Mapping) else list(self.names)

    def _targets_as_json(self) -> dict[str, Any]:
        targets: dict[str, Any] = {}
        for axis, name in self._names.items():
            factor, codes = self._factors[axis], self._targets[axis]
            values = None if factor.scale and isinstance(codes, range) else list(map(factor.value, codes))
            targets[name] = values[0] if values and axis in self._fixed else values
        return targets

    def draw(self, image: Any, values: Mapping[str, Any] | None, uniform: Callable[[], float]) -> Draw:
        """One image's action, from up to two numbers in [0, 1) for each factor. `values` are its sources."""
        if self._watch.wait:
            self._watch.wait -= 1
        else:
            self._watch.look(image)
        known = {} if values is None else self._codes(values)
        target, noise = {}, {}
        for axis, codes in self._targets.items():
            if axis in self._domains or axis in known:
                target[axis] = codes[int(uniform() * len(codes))]
                if axis not in self._fixed:
                    noise[axis] = uniform()
        if not target:
            warnings.warn(_ONLY_LABELS, EdtWarning, stacklevel=2)
        return Draw(target, known, noise)

    def read_sources(self, image: Any, draw: Draw) -> None:
        """Complete `draw` from `image`, so that it acts alike on all that shares it."""
        if missing := draw.target.keys() - draw.source.keys():
            draw.source.update(self.augmenter.applier.read(self._swapped(image), missing))

    def apply(self, image: Any, draw: Draw) -> Any:
        """Act on one image. Sources that `draw` lacks are read on the way."""
        if self._bgr:
            return swap_red_and_blue(self.augmenter.applier.apply(swap_red_and_blue(image), *draw))
        return self.augmenter.applier.apply(image, *draw)

    def placement(self, image: Any, draw: Draw) -> Placement | None:
        """Where `apply` puts the image's pixels; None if they stay."""
        return self.augmenter.applier.placement(self._swapped(image), *draw)

    def draw_batch(
        self, images: Tensor, known: Columns, frames: int = 1, generator: torch.Generator | None = None
    ) -> tuple[Draw, Tensor | None]:
        """An action for each run of `frames` in (B, C, H, W) `images`, with missing source codes read.

        Returns:
            The draw, and which runs are to change (None for all). The others' targets are their sources, as
            are the targets of sources that are `UNKNOWN`.
        """
        # Not len(), which would fix the size of an exported batch.
        count, device = images.shape[0] // frames, images.device
        axes = [axis for axis in self.axes if axis in known or axis in self._domains]
        if not axes:
            warnings.warn(_ONLY_LABELS, EdtWarning, stacklevel=2)
        self._watch.see_batch(images, frames)
        missing = [axis for axis in axes if axis not in known]
        source = {**known, **self.augmenter.applier.read_batch(self._swapped(images), missing, frames)}
        # torch.compile cannot trace a generator argument, even None.
        options: dict[str, Any] = {"device": device} | ({} if generator is None else {"generator": generator})
        active = None if self.p == 1 else torch.rand(count, dtype=torch.float32, **options) < self.p
        target, noise = {}, {}
        for axis in axes:
            codes = self._targets[axis]
            if axis in self._fixed:
                drawn = torch.full_like(source[axis], codes[0])
            else:
                drawn = torch.randint(len(codes), (count,), **options)
                if not isinstance(codes, range):
                    drawn = torch.tensor(codes).to(device, non_blocking=True)[drawn]
                elif codes.start:
                    drawn = drawn + codes.start
                noise[axis] = torch.rand(count, dtype=torch.float32, **options)
            placed = source[axis] != UNKNOWN
            target[axis] = torch.where(placed if active is None else placed & active, drawn, source[axis])
        return Draw(target, source, noise), active

    def apply_batch(self, images: Tensor, draw: Draw, active: Tensor | None) -> Tensor:
        draw = self._unless_kept(draw)
        return self._swapped(self.augmenter.applier.apply_batch(self._swapped(images), *draw, active))

    def _unless_kept(self, draw: Draw) -> Draw:
        """An image that has its fixed target already is left alone, as by `Augmenter.apply`."""
        source = dict(draw.source)
        for axis, target in draw.target.items():
            if axis in self._fixed:
                source[axis] = source[axis].where(source[axis] != target, UNKNOWN)
        return Draw(draw.target, source, draw.noise)

    def place_batch(self, images: Tensor, draw: Draw, active: Tensor | None) -> Placement | None:
        placement = self.augmenter.applier.place_batch(self._swapped(images), *self._unless_kept(draw))
        if placement is None or active is None:
            return placement
        still = torch.eye(3, dtype=placement.maps.dtype, device=images.device)
        return placement._replace(maps=torch.where(active[:, None, None], placement.maps, still))

    def batch(
        self, images: Tensor, codes: Tensor | None = None, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Change each of the (B, C, H, W) `images` in its own way, on their device.

        Args:
            codes: (B, F) present cells, in the order of `augmenter.factors`. Without them, domains are read.
            generator: on the images' device; by default, torch's global one.

        Returns:
            The images and their (B, F) new cells. A code that was neither given nor read is -1.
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
            cells = torch.as_tensor(codes, dtype=torch.long, device=images.device)
            known = {axis: cells[:, axis] for axis in self.axes}
        draw, active = self.draw_batch(flat_batch(images), known, generator=generator)
        new = [each.coarse(draw.target.get(axis, cells[:, axis])) for axis, each in enumerate(self._factors)]
        return self.apply_batch(images, draw, active), torch.stack(new, 1)

    def given(self, values: Mapping[str, Any]) -> dict[int, str]:
        """The keys of a user's `values` that name a factor to change, by axis."""
        # A misspelt key would keep its old value while the image changed.
        require_known_names(values, self._wanted, self.augmenter.grid)
        return {axis: name for axis, name in self._names.items() if name in values}

    def _codes(self, values: Mapping[str, Any]) -> dict[int, int]:
        """The codes in one image's `values`. An empty value counts as left out."""
        # A dict is told far sooner than any Mapping.
        if not isinstance(values, (dict, Mapping)):
            raise TypeError(
                f"factors must map each factor's name to its value, not be {type(values).__name__}."
            )
        return {
            axis: self._factors[axis].exact_code(values[name])
            for axis, name in self.given(values).items()
            if not is_empty(values[name])
        }

    def updated(self, values: Mapping[str, Any], target: Mapping[int, int]) -> dict[str, Any]:
        """One image's `values` after an action."""
        result = dict(values)
        for axis, code in target.items():
            factor = self._factors[axis]
            if not is_empty(values.get(factor.name)):
                result[factor.name] = in_type_of(factor.value(code), values[factor.name])
        return result

    def code_columns(self, values: Mapping[str, Any], images: Tensor, frames: int = 1) -> dict[int, Tensor]:
        """The codes in collated `values`, for each run of `frames` in `images`. An empty domain is read."""
        codes, count = {}, images.shape[0] // frames
        for axis, name in self.given(values).items():
            read = partial(self._read, images, axis, frames) if axis in self._domains else None
            codes[axis] = code_column(self._factors[axis], values[name], count, images.device, read)
        return codes

    def _read(self, images: Tensor, axis: int, frames: int) -> Tensor:
        return self.augmenter.applier.read_batch(self._swapped(images), [axis], frames)[axis]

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

    def _swapped(self, image: Any) -> Any:
        """From the user's channel order to RGB, or back."""
        return swap_red_and_blue(image) if self._bgr else image


def _is_one_value(wanted: Any) -> bool:
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str) and getattr(wanted, "ndim", 1) > 0
    return wanted is not None and not several


def _target_codes(factor: Factor, wanted: Any) -> Sequence[int]:
    if wanted is None:
        return factor.exact_codes
    values = [wanted] if _is_one_value(wanted) else wanted
    codes = sorted(factor.exact_code(value, target=True) for value in values)
    if not codes:
        raise EdtError(f"factors= gives {factor.name!r} no value. Choose from: {listing(factor.values)}.")
    return codes
