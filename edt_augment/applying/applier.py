"""Applying one action to any kind of image, and reading one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from edt_augment._support.formats import from_array, from_unit_tensor, to_array, to_unit_tensor
from edt_augment.applying.batches import SMALL_IMAGE, BatchApplier, flat_batch, suits_arrays, where_active
from edt_augment.applying.cache import Change, limit_threads
from edt_augment.kernels.placement import Placement, placements
from edt_augment.kernels.sequence import OPENCV_CHANNELS

# Each is keyed by a factor's axis.
Codes = Mapping[int, int]
Noise = Mapping[int, float] | None


class Draw(NamedTuple):
    """The last arguments of `Applier.apply`, or with (B,) tensors as values, of `Applier.apply_batch`."""

    target: dict[int, Any]
    source: dict[int, Any]
    noise: dict[int, Any]


class Applier(BatchApplier):
    """An augmenter's actions and readers, on codes."""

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
        sequence = self.arrays.sequence(self._changes(array, target, source, noise))
        if not sequence.kernels:
            return image.clone() if isinstance(image, Tensor) else image.copy()
        if array.shape[2] == self.channels:
            return from_array(sequence(array), image)
        alpha = array[..., -1:]
        if sequence.warps:
            unit = to_unit_tensor(array)[None]
            alpha = from_unit_tensor(self._moved_alpha(sequence.kernels, unit)[0], array.dtype)
        return from_array(np.concatenate([sequence(array[..., :-1].copy()), alpha], 2), image)

    def apply_each(self, jobs: Iterable[tuple[Any, Draw]]) -> Iterator[tuple[int, Any]]:
        """`apply` to single images whose source codes are known. Yields each job's position and result.

        Small images that need a network come last: they go through it together, several times as fast.
        """
        waiting = defaultdict(list)
        for position, (image, draw) in enumerate(jobs):
            array = self._array_for_a_batch(image, draw.target)
            if array is None:
                yield position, self.apply(image, *draw)
            else:
                waiting[tuple(draw.target), array.shape, array.dtype].append((position, image, array, draw))
        for group in waiting.values():
            positions, images, arrays, draws = zip(*group, strict=True)
            target, source, noise = default_collate(list(draws))
            noise = {axis: column.float() for axis, column in noise.items()}
            changed = self.apply_batch(
                torch.from_numpy(np.stack(arrays)).movedim(-1, 1), target, source, noise
            )
            results = map(from_array, changed.movedim(1, -1).contiguous().numpy(), images)
            yield from zip(positions, results, strict=True)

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
        sequence = self.arrays.sequence(self._changes(array, target, source, noise))
        if not sequence.warps:
            return None
        return placements(sequence.kernels, to_unit_tensor(array[..., : self.channels])[None])

    def _array(self, image: Any) -> np.ndarray:
        limit_threads()
        array = to_array(image)
        if array.shape[2] != self.channels:
            self._check_channels(array.shape[2])
        return array

    def _array_for_a_batch(self, image: Any, axes: Iterable[int]) -> np.ndarray | None:
        """The image as an array, if it gains from waiting for others. A Dataset may reuse its buffer."""
        if not self.arrays.has_network(axes):
            return None
        if isinstance(image, Tensor) and not (
            type(image) is Tensor and image.ndim == 3 and suits_arrays(image)
        ):
            return None
        array = self._array(image)
        return array.copy() if array.shape[0] * array.shape[1] < SMALL_IMAGE else None

    def _read_array(self, array: np.ndarray, axis: int) -> int:
        if array.shape[2] > min(OPENCV_CHANNELS, self.channels):
            return int(self.read_batch(to_unit_tensor(array)[None], [axis])[axis])
        return int(self.arrays.reader(axis)(array).argmax())

    def _changes(self, array: np.ndarray, target: Codes, source: Codes, noise: Noise) -> tuple[Change, ...]:
        changes = []
        for axis in self.actions.axes:
            if axis in target:
                present = source[axis] if axis in source else self._read_array(array, axis)
                if noise is not None or present != target[axis]:
                    changes.append((axis, present, target[axis], None if noise is None else noise[axis]))
        return tuple(changes)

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
            result = where_active(rows, moved[(rows.cumsum(0) - 1).clamp_min(0)], result)
        return result.reshape(image.shape)
