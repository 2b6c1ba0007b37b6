"""Applying one action to any kind of image, and reading one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from edt_augment._support.formats import FLOAT32, blank_like, blank_picture, checked, from_array, to_array
from edt_augment.applying.arrays import suits_loops
from edt_augment.applying.batches import BatchApplier, flat_batch, suits_arrays
from edt_augment.kernels.compiled.base import Step, run_steps
from edt_augment.kernels.placement import Placement
from edt_augment.model.reader import UNKNOWN

# Below this many pixels, a network is several times as fast on a batch as on single images.
SMALL_IMAGE = 96 * 96

# Each is keyed by a factor's axis.
Codes = Mapping[int, int]
Noise = Mapping[int, float] | None
StepsFor = Callable[..., list[Step] | None]


class Draw(NamedTuple):
    """The last arguments of `Applier.apply`, or with (B,) tensors as values, of `Applier.apply_batch`."""

    target: dict[int, Any]
    source: dict[int, Any]
    noise: dict[int, Any]


class Applier(BatchApplier):
    """An augmenter's actions and readers, on codes."""

    def apply(self, image: Any, target: Codes, source: Codes, noise: Noise = None) -> Any:
        """Give an image, or every image of a batch, the `target` codes. Missing `source` codes are read.

        A factor without `noise` gets its typical image, and is left alone if it keeps its value.
        """
        return self.edited(image, self._steps, self._in_torch, target, source, noise)

    def edited(self, image: Any, steps_for: StepsFor, in_torch: Callable[..., Tensor], *edit: Any) -> Any:
        """A new image of the same kind, made by whichever of two forms of one edit suits it.

        Args:
            steps_for: from an (H, W, C) array and `edit`, the steps for its colours; None to use torch.
            in_torch: acts on (B, C, H, W) tensors and `edit`.
        """
        if isinstance(image, Tensor):
            if type(image) is not Tensor:
                plain = image.as_subclass(Tensor)
                return self.edited(plain, steps_for, in_torch, *edit).as_subclass(type(image))
            if image.ndim != 3 or not suits_arrays(image):
                return in_torch(flat_batch(image), *edit).reshape(image.shape)
        elif isinstance(image, np.ndarray) and image.ndim > 3:
            results = [self.edited(each, steps_for, in_torch, *edit) for each in image]
            return np.stack(results) if results else image.copy()
        array = to_array(image)
        has_alpha = self.alpha and array.shape[2] == self.channels + 1
        steps = steps_for(array, *edit) if self.is_plain(array[..., :-1] if has_alpha else array) else None
        if steps is None:
            return from_array(in_torch(_as_tensor(array), *edit)[0].movedim(0, 2).numpy(), image)
        if not steps:
            return image.clone() if isinstance(image, Tensor) else image.copy()
        images = checked(array[..., :-1])[None] if has_alpha else array[None]
        if images.strides[2] > images.itemsize * self.channels:
            # Pillow's own memory, with its unused fourth channel.
            picture, pixels = blank_picture(image)
            if pixels is not None:
                run_steps(steps, images, pixels[None])
                return picture
        run_steps(steps, images, out := blank_like(images, images.dtype))
        return from_array(np.concatenate([out[0], array[..., -1:]], 2) if has_alpha else out[0], image)

    def _steps(self, array: np.ndarray, target: Codes, source: Codes, noise: Noise) -> list[Step] | None:
        arrays, changes = self.arrays, []
        if array.shape[2] > self.channels:
            # A warp moves alpha too, and a reader needs it.
            if not arrays.warps.isdisjoint(target):
                return None
            source = {**source, **self.read(array, [axis for axis in target if axis not in source])}
        for axis in self.actions.axes:
            if axis in target:
                present = np.array([source[axis]]) if axis in source else arrays.read(array[None], axis)
                code = present.item()
                drawn = np.array([noise[axis]], FLOAT32) if noise and axis in noise else None
                if code >= 0 and (drawn is not None or code != target[axis]):
                    changes.append((axis, present, np.array([target[axis]]), drawn))
        return arrays.steps(changes)

    def _in_torch(self, images: Tensor, target: Codes, source: Codes, noise: Noise) -> Tensor:
        return self.apply_batch(images, *self._columns(images, target, source, noise))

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
            batch = torch.from_numpy(np.stack(arrays)).movedim(-1, 1)
            changed = self.apply_batch(batch, target, source, noise)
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
        array = to_array(image)
        if self.is_plain(array):
            return {axis: self.arrays.read(array[None], axis).item() for axis in axes}
        return {axis: codes.item() for axis, codes in self.read_batch(_as_tensor(array), axes).items()}

    def placement(self, image: Any, target: Codes, source: Codes, noise: Noise = None) -> Placement | None:
        """Where `apply` puts one image's pixels; None if they stay."""
        if self.arrays.warps.isdisjoint(target) and self.arrays.in_torch.isdisjoint(target):
            return None
        images = _as_tensor(to_array(image))
        targets, sources, noises = self._columns(images, target, source, noise)
        return self.place_batch(images, {a: targets[a] for a in targets if sources[a] >= 0}, sources, noises)

    def is_plain(self, array: np.ndarray) -> bool:
        """Whether the compiled kernels take it as it is."""
        return array.shape[2] == self.channels and suits_loops(*array.shape)

    def _array_for_a_batch(self, image: Any, axes: Iterable[int]) -> np.ndarray | None:
        """The image as an array, if it gains from waiting for others. A Dataset may reuse its buffer."""
        is_single = type(image) is Tensor and image.ndim == 3 and suits_arrays(image)
        if self.arrays.in_torch.isdisjoint(axes) or (isinstance(image, Tensor) and not is_single):
            return None
        array = to_array(image)
        return array.copy() if array.shape[0] * array.shape[1] < SMALL_IMAGE else None

    def _columns(self, images: Tensor, target: Codes, source: Codes, noise: Noise) -> tuple[Any, Any, Any]:
        """One action as the arguments of `apply_batch`."""

        def columns(values: Mapping[int, Any], dtype: torch.dtype = torch.long) -> dict[int, Tensor]:
            shape, device = (len(images),), images.device
            return {
                axis: torch.full(shape, value, dtype=dtype, device=device) for axis, value in values.items()
            }

        sources = columns(source) | self.read_batch(images, [axis for axis in target if axis not in source])
        noise = noise or {}
        changing = {axis: code for axis, code in target.items() if axis in noise or source.get(axis) != code}
        # An image that is read to have its target already is left alone, as an unknown one is.
        for axis in changing.keys() - noise.keys():
            sources[axis] = sources[axis].where(sources[axis] != changing[axis], UNKNOWN)
        return columns(changing), sources, columns(noise, torch.float32)


def _as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.transpose(2, 0, 1)[None].copy())
