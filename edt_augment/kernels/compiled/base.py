"""What every compiled kernel offers, and running several in a row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import FLOAT32, blank_like, from_unit, to_depth, to_unit
from edt_augment._support.precision import full_precision
from edt_augment.kernels.base import Kernel, folded, run
from edt_augment.kernels.compiled.jit import compiled, inlined
from edt_augment.kernels.compiled.machine import item
from edt_augment.kernels.tiles import Tiled, is_large

# Loops take this many pixels through one stage after another, so that the stages meet in the fastest cache.
BLOCK = 256
# Stands for None, so that a loop is compiled only once.
NO_NOISE = np.zeros(0, FLOAT32)


class Step(ABC):
    """A `Kernel` for arrays. Its parameters are contiguous float32, with one set for each image."""

    # True if it maps colours alone, whatever the pixel's place and the rest of the image.
    maps_colours = False

    @abstractmethod
    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        """Write the result to `out`, of the same layout and any depth. An unused channel gets white."""

    def fold(self, following: "Step") -> "Step | None":
        """As `Kernel.fold`."""
        return None

    def floats(self, images: np.ndarray) -> np.ndarray:
        out = blank_like(images, FLOAT32)
        self(images, out)
        return out

    def in_tiles(self, image: Tiled) -> Tiled:
        """The result for a very large image. A step that can spare itself the whole of it overrides this."""
        if self.maps_colours:
            return Tiled(image.like, lambda rows, out: self(image.tile(rows), out))
        result = self.floats(image.whole(FLOAT32))
        return Tiled(image.like, lambda rows, out: np.copyto(out, to_depth(result[:, rows], out.dtype)))


# `Family.kernels` for arrays: from (B,) source codes, target codes and noise.
Steps = Callable[[np.ndarray, np.ndarray, np.ndarray | None], list[Step]]


class InTorch(Step):
    """Kernels that have no compiled form."""

    def __init__(self, kernels: list[Kernel]) -> None:
        self.kernels = kernels

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        unit = to_unit(torch.from_numpy(images.transpose(0, 3, 1, 2).copy()))
        _paint_in_torch(partial(run, self.kernels), unit, out)

    def fold(self, following: Step) -> Step | None:
        return InTorch(self.kernels + following.kernels) if isinstance(following, InTorch) else None

    def in_tiles(self, image: Tiled) -> Tiled:
        for kernel in folded(self.kernels):
            with torch.inference_mode(), full_precision(torch.device("cpu")):
                image = Tiled(image.like, partial(_paint_in_torch, kernel.by_rows(image.whole())))
        return image


@torch.inference_mode()
def _paint_in_torch(make: Callable[[Any], Tensor], given: Any, out: np.ndarray) -> None:
    result = torch.from_numpy(out).movedim(3, 1)
    with full_precision(result.device):
        result.copy_(from_unit(make(given), result.dtype))


def run_steps(steps: list[Step], images: np.ndarray, out: np.ndarray) -> None:
    """Floats lie between the steps, since a steep curve would enlarge the rounding to 8 bits."""
    if is_large(images):
        tiled(steps, images).write(out)
        return
    if len(steps) > 1:
        steps = folded(steps)
        for step in steps[:-1]:
            images = step.floats(images)
    steps[-1](images, out)


def tiled(steps: list[Step], images: np.ndarray) -> Tiled:
    """The result for one very large image, still to be made."""
    image = Tiled(images)
    for step in folded(steps):
        image = step.in_tiles(image)
    return image


def copied(parameter: Tensor) -> np.ndarray:
    """Never a view: torch frees a tensor's memory when it moves the tensor to share it with a worker."""
    return np.array(parameter.float().numpy(force=True), order="C")


def products(seconds: np.ndarray, target: np.ndarray, firsts: np.ndarray, source: np.ndarray) -> np.ndarray:
    """`seconds[target] @ firsts[source]` for square matrices, at a fraction of NumPy's cost per call."""
    out = np.empty((len(source), *firsts.shape[1:]), FLOAT32)
    _products(out, seconds, target, firsts, source)
    return out


@compiled
def _products(out, seconds, target, firsts, source):
    side = out.shape[1]
    for b in range(len(out)):
        second, first = of_value(seconds, target[b]), of_value(firsts, source[b])
        for i in range(side):
            for j in range(side):
                total = np.float32(0)
                for k in range(side):
                    total += second[i * side + k] * first[k * side + j]
                item(out, b)[i * side + j] = total


@compiled
def nearest_rows(old, new, source, target, bins, shift):
    """`Smooth.rows` for both ends of the actions."""
    half = (1 << (shift - 1)) - bins
    for b in range(len(old)):
        item(old, b)[0] = source[b] if source[b] < bins else bins + ((source[b] + half) >> shift)
        item(new, b)[0] = target[b] if target[b] < bins else bins + ((target[b] + half) >> shift)


@inlined
def of_value(parameters, code):
    """`item` for a code that a user gave, which is checked."""
    if not 0 <= code < len(parameters):
        raise IndexError("A code is not one of the factor's.")
    return item(parameters, code)


@inlined
def at(pixel, channel, step, pixels):
    """Where a number lies in an image of so many `pixels`, which are `step` apart. 1 means planes."""
    return pixel * step + channel * (pixels if step == 1 else 1)


@inlined
def flush(block, count, result, start, channels, step, pixels):
    """Copy `count` pixels, whose channels lie together in `block`, to an image from pixel `start` on."""
    planes = channels if step == 1 else 1
    for i in range(count * step):
        for c in range(planes):
            result[c * pixels + start * step + i] = block[i * planes + c]
