"""A batch on the CPU through the array kernels, paying as few per-image costs as it can."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.formats import checked, interleaved, split_into
from edt_augment.kernels.gain_arrays import ArrayGain, multiply_planes
from edt_augment.kernels.sequence import ArraySequence

# The numbers in a part of a batch that stays in the processor's cache.
PART = 3 << 17


def run_each(sequences: Sequence[ArraySequence], images: Tensor) -> Tensor:
    """Send each of the (B, C, H, W) uint8, uint16 or float32 `images` through its own sequence."""
    _, channels, height, width = images.shape
    layout = torch.channels_last if images.stride(1) == 1 < channels else torch.contiguous_format
    result = torch.empty_like(images, memory_format=layout)
    sources, results = images.numpy(), result.numpy()
    step = max(PART // (channels * height * width), 1)
    for start in range(0, len(images), step):
        rows = slice(start, start + step)
        _run_part(sequences[rows], sources[rows], results[rows])
    return result


def _run_part(sequences: Sequence[ArraySequence], images: np.ndarray, results: np.ndarray) -> None:
    count, channels, height, width = images.shape
    groups = defaultdict(list)
    for row, sequence in enumerate(sequences):
        groups[sequence].append(row)
    gains = [sequence.steps[0] for sequence in groups if len(sequence.steps) == 1]
    if (
        len(gains) == len(groups)
        and results.flags.c_contiguous
        and all(isinstance(g, ArrayGain) for g in gains)
    ):
        places = {sequence: place for place, sequence in enumerate(groups)}
        multiply_planes(gains, [places[each] for each in sequences], checked(images), results)  # type: ignore[arg-type]
        return
    # As one picture with an image in each row, the part changes its layout in a single call.
    picture = checked(interleaved(images.reshape(count, channels, -1).swapaxes(0, 1)))
    changed = np.empty_like(picture)
    before, after = (array.reshape(count, height, width, channels) for array in (picture, changed))
    for sequence, rows in groups.items():
        if count == 1:
            changed = sequence(before[0]).reshape(picture.shape)
        elif sequence.pixelwise and len(rows) > 1:
            after[rows] = sequence(before.take(rows, 0).reshape(-1, width, channels)).reshape(
                -1, *after.shape[1:]
            )
        else:
            for row in rows:
                after[row] = sequence(before[row])
    split_into(changed, results.reshape(count, channels, -1).swapaxes(0, 1))
