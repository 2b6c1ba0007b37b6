"""Applying and reading actions on whatever a user holds, by the fastest route that suits it."""

import copy
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from edt_augment.actions import Actions
from edt_augment.array_reader import ArrayReader
from edt_augment.errors import EdtError
from edt_augment.families import Family
from edt_augment.formats import (
    OVERSHOOT,
    RANGE_ADVICE,
    check_range,
    from_array,
    from_unit,
    from_unit_tensor,
    full_precision,
    to_array,
    to_unit,
    to_unit_tensor,
)
from edt_augment.kernels.array_batches import run_each
from edt_augment.kernels.base import Kernel, folded, run
from edt_augment.kernels.placement import Placement, placements
from edt_augment.kernels.sequence import OPENCV_CHANNELS, ArraySequence

CPU = torch.device("cpu")
ARRAY_DTYPES = (torch.uint8, torch.uint16, torch.float32)
CACHED_ACTIONS = 4096
# Of the cached actions' parameters, which are large only for 3-D tables.
CACHED_BYTES = 32 << 20
# An action's random outcomes are a few quantiles, so that their tables can be cached.
FEWEST_OUTCOMES, MOST_OUTCOMES = 4, 16
# A large batch of small images is faster in torch, unless its actions are cached and cost little per call.
SMALL_IMAGE = 96 * 96
SMALL_BATCH = 8

# Each is keyed by a factor's axis. The batched kind holds (B,) tensors.
Codes = Mapping[int, int]
Noise = Mapping[int, float] | None
Columns = Mapping[int, Tensor]


class Applier:
    """An augmenter's actions and readers, on codes.

    Single images on the CPU go through OpenCV, with each action's tables cached. Anything that needs a
    gradient, a device or a compiled graph goes through the torch kernels.

    Args:
        channels: the colour channels that `actions` work on.
        alpha: whether images may have one more. It moves with a warp, and is otherwise kept.
    """

    def __init__(self, actions: Actions, channels: int, alpha: bool = False) -> None:
        self.actions, self.channels, self.alpha = actions, channels, alpha
        self._copies: dict[torch.device, Actions] = {}
        self._checked: set[torch.device] = set()
        self._cached_bytes = 0
        self._kernels = lru_cache(CACHED_ACTIONS)(self._kernels_of_one_factor)
        self._sequence = lru_cache(CACHED_ACTIONS)(self._sequence_of)
        self._following = {int(axis) for axis, reader in actions.readers.items() if reader.follows}
        self._reader = lru_cache(None)(self._array_reader)

    def __reduce__(self) -> tuple:
        return Applier, (self.actions, self.channels, self.alpha)

    def apply(self, image: Any, target: Codes, source: Codes, noise: Noise = None) -> Any:
        """Give an image, or every image of a batch, the `target` codes. Missing `source` codes are read.

        Without `noise`, a factor that keeps its value is left alone.
        """
        if isinstance(image, Tensor):
            if type(image) is not Tensor:
                return self.apply(image.as_subclass(Tensor), target, source, noise).as_subclass(type(image))
            if image.ndim != 3 or not suits_arrays(image):
                return self._apply_to_tensor(image, target, source, noise)
        elif isinstance(image, np.ndarray) and image.ndim > 3:
            results = [self.apply(each, target, source, noise) for each in image]
            return np.stack(results) if results else image.copy()
        array = self._array(image)
        sequence = self._sequence(self._changes(array, target, source, noise))
        if not sequence.kernels:
            return image.clone() if isinstance(image, Tensor) else image.copy()
        if array.shape[2] == self.channels:
            return from_array(sequence(array), image)
        alpha = array[..., -1:]
        if sequence.warps:
            unit = to_unit_tensor(array)[None]
            alpha = from_unit_tensor(self._moved_alpha(sequence.kernels, unit)[0], array.dtype)
        return from_array(np.concatenate([sequence(array[..., :-1].copy()), alpha], 2), image)

    def read(self, image: Any, axes: Iterable[int] | None = None) -> dict[int, Any]:
        """The present code of each learned factor; for a batch, nested lists of them."""
        axes = self.actions.axes if axes is None else tuple(axes)
        if isinstance(image, Tensor):
            image = image.as_subclass(Tensor).detach()
            if image.ndim != 3 or not image.is_cpu:
                codes = self.read_batch(flat_batch(image), axes)
                return {axis: codes[axis].view(image.shape[:-3]).tolist() for axis in axes}
        elif isinstance(image, np.ndarray) and image.ndim > 3:
            each = [self.read(one, axes) for one in image]
            return {axis: [codes[axis] for codes in each] for axis in axes}
        array = self._array(image)
        return {axis: self._read_array(array, axis) for axis in axes}

    def placement(self, image: Any, target: Codes, source: Codes, noise: Noise = None) -> Placement | None:
        """Where `apply` puts one image's pixels; None if they stay."""
        array = self._array(image)
        sequence = self._sequence(self._changes(array, target, source, noise))
        if not sequence.warps:
            return None
        return placements(sequence.kernels, to_unit_tensor(array[..., : self.channels])[None])

    def apply_batch(
        self,
        images: Tensor,
        target: Columns,
        source: Columns,
        noise: Columns | None = None,
        active: Tensor | None = None,
    ) -> Tensor:
        """Act on (B, C, H, W) `images`, each in its own way, and only on those that are `active`."""
        self._check_channels(images.shape[1])
        if not len(images) or not target:
            return images.clone()
        if suits_arrays(images) and self._is_faster_on_arrays(images, tuple(target), noise is not None):
            return self._apply_on_arrays(images, target, source, noise, active)
        with full_precision(images.device):
            unit = self._unit(images)
            kernels = self._batch_kernels(images.device, target, source, noise)
            result = run(kernels, unit[:, : self.channels])
            if unit.shape[1] > self.channels:
                result = torch.cat([result, self._moved_alpha(kernels, unit)], 1)
        return _where(active, from_unit(result, images.dtype), images)

    def read_batch(self, images: Tensor, axes: Iterable[int], frames: int = 1) -> dict[int, Tensor]:
        """Codes on the device of (B, C, H, W) `images`; one for each run of `frames`."""
        self._check_channels(images.shape[1])
        axes = tuple(axes)
        if not axes or not len(images):
            return {axis: torch.zeros(0, dtype=torch.long, device=images.device) for axis in axes}
        with full_precision(images.device):
            logits = {axis: self._logits(axis, images.detach()) for axis in axes}
        return {axis: logits[axis].unflatten(0, (-1, frames)).sum(1).argmax(1) for axis in axes}

    def place_batch(
        self, images: Tensor, target: Columns, source: Columns, noise: Columns | None = None
    ) -> Placement | None:
        """Where `apply_batch` puts each image's pixels; None if they stay."""
        with full_precision(images.device):
            kernels = self._batch_kernels(images.device, target, source, noise)
            if not any(kernel.is_warp for kernel in kernels):
                return None
            return placements(kernels, self._unit(images.detach())[:, : self.channels])

    def _array(self, image: Any) -> np.ndarray:
        _limit_threads()
        array = to_array(image)
        if array.shape[2] != self.channels:
            self._check_channels(array.shape[2])
        return array

    def _unit(self, images: Tensor) -> Tensor:
        unit = to_unit(images)
        if not images.is_floating_point():
            return unit
        if torch.compiler.is_compiling():
            torch._assert_async(((unit - 0.5).abs() <= 0.5 + OVERSHOOT).all(), RANGE_ADVICE)
        elif unit.device not in self._checked:
            low, high = (float(end) for end in unit.detach().aminmax())
            check_range(low, high)
            if unit.is_cpu and low >= 0 and high <= 1:
                return unit
            if not unit.is_cpu:
                # Looking stalls the device, and a pipeline in the wrong order shows in its first batch.
                self._checked.add(unit.device)
        return unit.clamp(0, 1)

    def _check_channels(self, channels: int) -> None:
        if channels not in (self.channels, self.channels + self.alpha):
            fitted = f"{self.channels} or, with alpha, {self.channels + 1}" if self.alpha else self.channels
            raise EdtError(
                f"The image has {channels} channel{'s' * (channels != 1)}, and the augmenter was fitted on "
                f"images with {fitted}. Convert it, as image.convert('RGB') does, or fit on images like it. "
                "Arrays are (H, W, C) and tensors are (..., C, H, W)."
            )

    def _logits(self, axis: int, images: Tensor) -> Tensor:
        reader = self._actions_on(images.device).reader(axis)
        plain = images.dtype in ARRAY_DTYPES and images.shape[1] == self.channels
        if plain and suits_arrays(images) and not reader.averaged:
            return torch.from_numpy(self._reader(axis).batch(images.numpy()))
        unit = self._unit(images)
        return reader(unit[:, :-1] * unit[:, -1:] if unit.shape[1] > self.channels else unit)

    def _read_array(self, array: np.ndarray, axis: int) -> int:
        if array.shape[2] > OPENCV_CHANNELS or array.shape[2] > self.channels or axis in self._following:
            return int(self.read_batch(to_unit_tensor(array)[None], [axis])[axis])
        return int(self._reader(axis)(array).argmax())

    def _changes(self, array: np.ndarray, target: Codes, source: Codes, noise: Noise) -> tuple:
        changes = []
        for axis in self.actions.axes:
            if axis in target:
                present = source[axis] if axis in source else self._read_array(array, axis)
                if noise is not None or present != target[axis]:
                    changes.append((axis, present, target[axis], None if noise is None else noise[axis]))
        return tuple(changes)

    def _sequence_of(self, changes: tuple) -> ArraySequence:
        # Kernels are cached per factor too, since many factors make more cells than any cache holds.
        with full_precision(CPU):
            sequence = ArraySequence([k for change in changes for k in self._kernels(*change)], self.channels)
        fields = [value for kernel in sequence.kernels for value in vars(kernel).values()]
        self._cached_bytes += sum(value.nbytes for value in fields if isinstance(value, Tensor))
        if self._cached_bytes > CACHED_BYTES:
            self._kernels.cache_clear()
            self._sequence.cache_clear()
            self._cached_bytes = 0
        return sequence

    @torch.no_grad()
    def _kernels_of_one_factor(
        self, axis: int, source: int, target: int, noise: float | None
    ) -> list[Kernel]:
        family = self._actions_on(CPU).family(axis)
        drawn = None if noise is None else torch.tensor([noise], dtype=torch.float32)
        with full_precision(CPU):
            return folded(family.kernels(torch.tensor([source]), torch.tensor([target]), drawn))

    def _array_reader(self, axis: int) -> ArrayReader:
        return ArrayReader(self.actions.reader(axis))

    def _actions_on(self, device: torch.device) -> Actions:
        if next(self.actions.parameters()).device == device:
            return self.actions
        if device not in self._copies:
            with torch.inference_mode(False):
                self._copies[device] = copy.deepcopy(self.actions).to(device)
        return self._copies[device]

    def _batch_kernels(
        self, device: torch.device, target: Columns, source: Columns, noise: Columns | None
    ) -> list[Kernel]:
        actions = self._actions_on(device)
        return [
            kernel
            for axis in actions.axes
            if axis in target
            for kernel in actions.family(axis).kernels(
                source[axis], target[axis], None if noise is None else noise[axis]
            )
        ]

    def _moved_alpha(self, kernels: list[Kernel], unit: Tensor) -> Tensor:
        placement = placements(kernels, unit[:, :-1])
        return unit[:, -1:] if placement is None else placement.move_alpha(unit[:, -1:])

    def _apply_to_tensor(self, image: Tensor, target: Codes, source: Codes, noise: Noise) -> Tensor:
        images = flat_batch(image)
        read = self.read_batch(images, [axis for axis in target if axis not in source])

        def columns(values: Mapping[int, Any]) -> dict[int, Tensor]:
            return {axis: torch.full((len(images),), v, device=image.device) for axis, v in values.items()}

        targets, sources = columns(target), columns(source) | read
        if noise is not None:
            return self.apply_batch(images, targets, sources, columns(noise)).reshape(image.shape)
        # Images go in groups that change the same factors, so that the other factors leave no trace.
        changing = [axis for axis in target if source.get(axis) != target[axis]]
        if not read:
            return self.apply_batch(images, {a: targets[a] for a in changing}, sources).reshape(image.shape)
        changes = torch.stack([sources[axis] != targets[axis] for axis in changing], 1)
        result = images.clone()
        for pattern in changes.unique(dim=0) if len(images) else ():
            rows = (changes == pattern).all(1)
            axes = [axis for axis, changed in zip(changing, pattern.tolist(), strict=True) if changed]
            moved = self.apply_batch(
                images[rows], {a: targets[a][rows] for a in axes}, {a: sources[a][rows] for a in axes}
            )
            result = _where(rows, moved[(rows.cumsum(0) - 1).clamp_min(0)], result)
        return result.reshape(image.shape)

    def _is_faster_on_arrays(self, images: Tensor, axes: tuple[int, ...], random: bool) -> bool:
        if images.shape[1] > self.channels:
            return False
        kernels = [kernel for axis in axes for kernel in self._kernels(axis, 0, 1, None)]
        if any(kernel.needs_torch for kernel in kernels):
            return False
        if images.shape[2] * images.shape[3] >= SMALL_IMAGE or len(images) < SMALL_BATCH:
            return True
        if any(getattr(kernel, "border", None) == "background" for kernel in kernels):
            return False
        families = [self.actions.family(axis) for axis in axes]
        actions = math.prod(len(each.factor) ** 2 * (outcomes(each) if random else 1) for each in families)
        return actions <= CACHED_ACTIONS

    def _apply_on_arrays(
        self, images: Tensor, target: Columns, source: Columns, noise: Columns | None, active: Tensor | None
    ) -> Tensor:
        _limit_threads()
        by_factor = [
            zip(
                repeat(axis),
                source[axis].tolist(),
                target[axis].tolist(),
                noise[axis].tolist() if noise else repeat(None),
            )
            for axis in self.actions.axes
            if axis in target
        ]
        sequences = list(map(self._sequence, zip(*by_factor, strict=True)))
        if active is not None:
            unchanged = self._sequence(())
            sequences = [
                each if on else unchanged for each, on in zip(sequences, active.tolist(), strict=True)
            ]
        if images.dtype in ARRAY_DTYPES:
            return run_each(sequences, images)
        return _where(active, run_each(sequences, to_unit(images)).to(images.dtype), images)


def _where(active: Tensor | None, changed: Tensor, images: Tensor) -> Tensor:
    return changed if active is None else torch.where(active[:, None, None, None], changed, images)


def _limit_threads() -> None:
    """Workers already run side by side, and torch limits only its own threads there."""
    if get_worker_info() is not None and cv2.getNumThreads() > 1:
        cv2.setNumThreads(0)


def outcomes(family: Family) -> int:
    """How many levels of noise to draw from: fewer where the cache could not hold the actions otherwise."""
    if not family.varies:
        return 1
    return min(max(CACHED_ACTIONS // len(family.factor) ** 2, FEWEST_OUTCOMES), MOST_OUTCOMES)


def suits_arrays(image: Tensor) -> bool:
    """Whether OpenCV can stand in for torch."""
    return image.is_cpu and not image.requires_grad and not torch.compiler.is_compiling()


def flat_batch(image: Tensor) -> Tensor:
    """(..., C, H, W) to (B, C, H, W)."""
    if image.ndim < 3 or 0 in image.shape[-3:]:
        raise EdtError(f"A tensor of shape {tuple(image.shape)} is no image. Give (..., C, H, W).")
    return image.reshape(-1, *image.shape[-3:])
