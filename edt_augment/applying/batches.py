"""Applying and reading actions on batches of tensors, each image with its own codes."""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError
from edt_augment._support.formats import OVERSHOOT, RANGE_ADVICE, check_range, checked, from_unit, to_unit
from edt_augment._support.precision import full_precision
from edt_augment._support.recording import is_recording
from edt_augment.applying.arrays import ArrayActions, Change, suits_loops
from edt_augment.kernels.base import Kernel, folded, run
from edt_augment.kernels.compiled.base import run_steps
from edt_augment.kernels.compiled.jit import start_numba
from edt_augment.kernels.placement import Placement, placements
from edt_augment.model.actions import Actions, Columns

ARRAY_DTYPES = (torch.uint8, torch.uint16, torch.float32)
# A batch goes through in parts, so that their pixels and parameters stay in the processor's cache.
PART_NUMBERS, PART_IMAGES = 3 << 17, 32


class BatchApplier:
    """
    Args:
        channels: the colour channels that `actions` work on.
        alpha: whether images may have one more. It moves with a warp, and is otherwise kept.
    """

    def __init__(self, actions: Actions, channels: int, alpha: bool = False) -> None:
        self.actions, self.channels, self.alpha = actions, channels, alpha
        # Moving a module keeps its parameters, so one tells where the actions are now.
        self._parameter = next(actions.parameters(), None)
        self._copies: dict[torch.device, Actions] = {}
        self._checked: set[torch.device] = set()
        start_numba()

    def __reduce__(self) -> tuple:
        return type(self), (self.actions, self.channels, self.alpha)

    @cached_property
    def arrays(self) -> ArrayActions:
        return ArrayActions(self._actions_on(torch.device("cpu")))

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
        if not images.shape[0] or not target:
            return images.clone()
        if self._suits_loops(images):
            return self._apply_on_arrays(images, target, source, noise, active)
        with full_precision(images.device):
            unit = self._unit(images)
            kernels = self._kernels(images.device, target, source, noise)
            result = run(kernels, unit[:, : self.channels])
            if unit.shape[1] > self.channels:
                result = torch.cat([result, self._moved_alpha(kernels, unit)], 1)
        known = torch.stack([source[axis] >= 0 for axis in target]).any(0)
        changed = known if active is None else known & active
        return where_active(changed, from_unit(result, images.dtype), images)

    def read_batch(self, images: Tensor, axes: Iterable[int], frames: int = 1) -> dict[int, Tensor]:
        """Codes on the device of (B, C, H, W) `images`; one for each run of `frames`."""
        self._check_channels(images.shape[1])
        axes, images = tuple(axes), images.detach()
        if not axes or not images.shape[0]:
            return {axis: torch.zeros(0, dtype=torch.long, device=images.device) for axis in axes}
        if self._suits_loops(images):
            array, codes = _as_array(images), {}
            for axis in axes:
                reader = self.arrays.readers[axis]
                features = np.concatenate([reader.features(checked(array[rows])) for rows in _parts(array)])
                codes[axis] = torch.from_numpy(reader.codes(features, frames))
            return codes
        with full_precision(images.device):
            unit, actions = self._unit(images), self._actions_on(images.device)
            colours = unit[:, :-1] * unit[:, -1:] if unit.shape[1] > self.channels else unit
            return {axis: actions.reader(axis).codes(colours, frames) for axis in axes}

    def place_batch(
        self, images: Tensor, target: Columns, source: Columns, noise: Columns | None = None
    ) -> Placement | None:
        """Where `apply_batch` puts each image's pixels; None if they stay. It refuses what is no warp."""
        with full_precision(images.device):
            unit, kernels = self._unit(images.detach())[:, : self.channels], []
            for axis in self.actions.axes:
                if axis in target:
                    own = self._kernels(images.device, {axis: target[axis]}, source, noise)
                    if any((bent := kernel.bends(unit)) is not None and bent.any() for kernel in own):
                        raise EdtError(
                            f"The network for {self.actions.family(axis).factor.name!r} moves parts of the "
                            "image, and masks, boxes and keypoints cannot follow. Leave that factor out "
                            "with factors=, or transform the image without them."
                        )
                    kernels += own
            return placements(kernels, unit)

    def _kernels(
        self, device: torch.device, target: Columns, source: Columns, noise: Columns | None
    ) -> list[Kernel]:
        actions, kernels = self._actions_on(device), []
        for axis in actions.axes:
            if axis in target:
                known, drawn = source[axis] >= 0, noise[axis].float() if noise and axis in noise else None
                own = actions.family(axis).kernels(source[axis] * known, target[axis] * known, drawn)
                # Looking at the codes would stall a GPU, and break a compiled graph.
                all_known = known.is_cpu and not is_recording() and known.all()
                kernels += own if all_known else [kernel.only(known) for kernel in folded(own)]
        return kernels

    def _unit(self, images: Tensor) -> Tensor:
        unit = to_unit(images)
        if not images.is_floating_point():
            return unit
        if is_recording():
            torch._assert_async(((unit - 0.5).abs() <= 0.5 + OVERSHOOT).all(), RANGE_ADVICE)
            # ONNX's optimiser breaks a graph that clamps one input twice, as reading and applying would.
            return unit.relu().where(unit < 1, 1)
        if unit.device not in self._checked:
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

    def _suits_loops(self, images: Tensor) -> bool:
        _, channels, height, width = images.shape
        return suits_arrays(images) and channels == self.channels and suits_loops(height, width, channels)

    def _apply_on_arrays(
        self, images: Tensor, target: Columns, source: Columns, noise: Columns | None, active: Tensor | None
    ) -> Tensor:
        array = _as_array(images)
        layout = torch.channels_last if images.stride(1) == 1 < images.shape[1] else torch.contiguous_format
        result = torch.empty_like(torch.from_numpy(array).movedim(3, 1), memory_format=layout)
        out = result.movedim(1, 3).numpy()
        changes: list[Change] = []
        for axis in filter(target.__contains__, self.actions.axes):
            # The loops check no lengths, and `expand` refuses a wrong one.
            old, new = (codes[axis].long().expand(len(images)).numpy() for codes in (source, target))
            own = noise.get(axis) if noise else None
            drawn = None if own is None else own.float().expand(len(images)).numpy(force=True)
            changes.append((axis, old, new, drawn))
        # One bit for each factor that changes in an image.
        patterns = sum((change[1] >= 0) << bit for bit, change in enumerate(changes))
        patterns = np.asarray(patterns if active is None else patterns * active.numpy())
        for rows in _parts(array):
            self._change_part(checked(array[rows]), out[rows], _rows_of(changes, rows), patterns[rows])
        if images.dtype in ARRAY_DTYPES:
            return result
        return where_active(torch.from_numpy(patterns > 0), result.to(images.dtype), images)

    def _change_part(
        self, images: np.ndarray, out: np.ndarray, changes: list[Change], patterns: np.ndarray
    ) -> None:
        """Images that change the same factors go together."""
        distinct = set(patterns.tolist())
        for pattern in distinct:
            rows = slice(None) if len(distinct) == 1 else np.flatnonzero(patterns == pattern)
            chosen = [change for bit, change in enumerate(changes) if pattern >> bit & 1]
            if not chosen:
                out[rows] = images[rows]
            elif len(distinct) == 1 and images.strides[2] == out.strides[2]:
                run_steps(self.arrays.steps(chosen), images, out)
            else:
                some = checked(images[rows])
                changed = np.empty_like(some)
                run_steps(self.arrays.steps(_rows_of(chosen, rows)), some, changed)
                out[rows] = changed


def _as_array(images: Tensor) -> np.ndarray:
    return (images if images.dtype in ARRAY_DTYPES else to_unit(images)).numpy().transpose(0, 2, 3, 1)


def _parts(images: np.ndarray) -> Iterator[slice]:
    step = min(max(PART_NUMBERS * len(images) // images.size, 1), PART_IMAGES)
    return (slice(start, start + step) for start in range(0, len(images), step))


def _rows_of(changes: list[Change], rows: slice | np.ndarray) -> list[Change]:
    return [(axis, old[rows], new[rows], u if u is None else u[rows]) for axis, old, new, u in changes]


def where_active(active: Tensor | None, changed: Tensor, images: Tensor) -> Tensor:
    if active is None:
        return changed
    if images.dtype == torch.uint16:
        # Torch 2.8 cannot select among unsigned 16-bit numbers.
        return where_active(active, changed.view(torch.int16), images.view(torch.int16)).view(torch.uint16)
    return torch.where(active[:, None, None, None], changed, images)


def suits_arrays(image: Tensor) -> bool:
    """Whether the compiled kernels can stand in for torch."""
    return image.is_cpu and not image.requires_grad and not is_recording()


def flat_batch(image: Tensor) -> Tensor:
    """(..., C, H, W) to (B, C, H, W)."""
    if image.ndim < 3 or 0 in image.shape[-3:]:
        raise EdtError(f"A tensor of shape {tuple(image.shape)} is no image. Give (..., C, H, W).")
    return image.reshape(-1, *image.shape[-3:])
