"""Applying and reading actions on batches of tensors, each image with its own codes."""

import copy
from collections.abc import Iterable
from itertools import repeat

import torch
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import OVERSHOOT, RANGE_ADVICE, check_range, from_unit, to_unit
from edt_augment._support.precision import full_precision
from edt_augment.applying.cache import ArrayCache, limit_threads
from edt_augment.kernels.array_batches import run_each
from edt_augment.kernels.base import Kernel, run
from edt_augment.kernels.placement import Placement, placements
from edt_augment.kernels.sequence import OPENCV_CHANNELS
from edt_augment.model.actions import Actions, Columns

ARRAY_DTYPES = (torch.uint8, torch.uint16, torch.float32)
# A large batch of small images is faster in torch, unless its actions are cached and cost little per call.
SMALL_IMAGE = 96 * 96
SMALL_BATCH = 8


class BatchApplier:
    """
    Args:
        channels: the colour channels that `actions` work on.
        alpha: whether images may have one more. It moves with a warp, and is otherwise kept.
    """

    def __init__(self, actions: Actions, channels: int, alpha: bool = False) -> None:
        self.actions, self.channels, self.alpha = actions, channels, alpha
        self.arrays = ArrayCache(self._actions_on, channels)
        # Moving a module keeps its parameters, so one tells where the actions are now.
        self._parameter = next(actions.parameters(), None)
        self._copies: dict[torch.device, Actions] = {}
        self._checked: set[torch.device] = set()

    def __reduce__(self) -> tuple:
        return type(self), (self.actions, self.channels, self.alpha)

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
            kernels = self._actions_on(images.device).kernels(target, source, noise)
            result = run(kernels, unit[:, : self.channels])
            if unit.shape[1] > self.channels:
                result = torch.cat([result, self._moved_alpha(kernels, unit)], 1)
        return where_active(active, from_unit(result, images.dtype), images)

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
            kernels = self._actions_on(images.device).kernels(target, source, noise)
            if not any(kernel.is_warp for kernel in kernels):
                return None
            return placements(kernels, self._unit(images.detach())[:, : self.channels])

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
        plain = images.dtype in ARRAY_DTYPES and images.shape[1] == self.channels <= OPENCV_CHANNELS
        if plain and suits_arrays(images) and not (reader.follows and _many_and_small(images)):
            limit_threads()
            return torch.from_numpy(self.arrays.reader(axis).batch(images.numpy()))
        unit = self._unit(images)
        return reader(unit[:, :-1] * unit[:, -1:] if unit.shape[1] > self.channels else unit)

    def _actions_on(self, device: torch.device) -> Actions:
        if self._parameter is None or self._parameter.device == device:
            return self.actions
        if device not in self._copies:
            with torch.inference_mode(False):
                self._copies[device] = copy.deepcopy(self.actions).to(device)
        return self._copies[device]

    def _moved_alpha(self, kernels: list[Kernel], unit: Tensor) -> Tensor:
        placement = placements(kernels, unit[:, :-1])
        return unit[:, -1:] if placement is None else placement.move_alpha(unit[:, -1:])

    def _is_faster_on_arrays(self, images: Tensor, axes: tuple[int, ...], random: bool) -> bool:
        if images.shape[1] > self.channels or self.arrays.has_network(axes):
            return False
        if not _many_and_small(images):
            return True
        kernels = self.arrays.examples(axes)
        finds_objects = any(getattr(kernel, "border", None) == "background" for kernel in kernels)
        return not finds_objects and self.arrays.holds_all(axes, random)

    def _apply_on_arrays(
        self, images: Tensor, target: Columns, source: Columns, noise: Columns | None, active: Tensor | None
    ) -> Tensor:
        limit_threads()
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
        sequences = list(map(self.arrays.sequence, zip(*by_factor, strict=True)))
        if active is not None:
            unchanged = self.arrays.sequence(())
            sequences = [
                each if on else unchanged for each, on in zip(sequences, active.tolist(), strict=True)
            ]
        if images.dtype in ARRAY_DTYPES:
            return run_each(sequences, images)
        return where_active(active, run_each(sequences, to_unit(images)).to(images.dtype), images)


def _many_and_small(images: Tensor) -> bool:
    return len(images) >= SMALL_BATCH and images.shape[2] * images.shape[3] < SMALL_IMAGE


def where_active(active: Tensor | None, changed: Tensor, images: Tensor) -> Tensor:
    return changed if active is None else torch.where(active[:, None, None, None], changed, images)


def suits_arrays(image: Tensor) -> bool:
    """Whether OpenCV can stand in for torch."""
    return image.is_cpu and not image.requires_grad and not torch.compiler.is_compiling()


def flat_batch(image: Tensor) -> Tensor:
    """(..., C, H, W) to (B, C, H, W)."""
    if image.ndim < 3 or 0 in image.shape[-3:]:
        raise EdtError(f"A tensor of shape {tuple(image.shape)} is no image. Give (..., C, H, W).")
    return image.reshape(-1, *image.shape[-3:])
