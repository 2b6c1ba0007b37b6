"""3-D colour tables."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from numpy import float32, int32
from torch import Tensor

from edt_augment.kernels.compiled.base import BLOCK, Step, at, copied, flush
from edt_augment.kernels.compiled.jit import specialised
from edt_augment.kernels.compiled.machine import blend, clip, fma, item, load, part, stack, store, white


@dataclass(slots=True)
class Table(Step):
    """A `ColourTable`, whose `nodes` are (B, S, S * S, 4) pictures with an unused fourth channel."""

    nodes: np.ndarray
    maps_colours = True

    def __call__(self, images: np.ndarray, out: np.ndarray) -> None:
        _table(images, out, self.nodes)

    def fold(self, following: Step) -> Step | None:
        if not following.maps_colours:
            return None
        nodes = np.empty_like(self.nodes)
        following(self.nodes[..., :3], nodes[..., :3])
        return Table(nodes)


def nodes_of(tables: Tensor) -> np.ndarray:
    """(V, 3, S, S, S) tables as `Table` takes them."""
    return copied(F.pad(tables.clamp(0, 1).flatten(3).movedim(1, 3), (0, 1), value=1))


@specialised
def _table(channels, step):
    spacing, size = max(step, channels), 4 * BLOCK

    def loop(images, out, tables):
        pixels, side = images.shape[1] * images.shape[2], tables.shape[1]
        corners, shares, block = stack(int32, BLOCK), stack(float32, size), stack(out, size)
        green, blue = 4 * side, 4 * side * side
        for b in range(len(images)):
            image, nodes = item(images, b), item(tables, b)
            scale = float32(side - 1) / white(image)
            for start in range(0, pixels, BLOCK):
                count = min(BLOCK, pixels - start)
                for i in range(count):
                    corner = float32(0)
                    for c in range(2, -1, -1):
                        place = float32(image[at(start + i, c, step, pixels)]) * scale
                        below = np.floor(clip(place, 0, side - 2))
                        shares[c * BLOCK + i], corner = place - below, fma(corner, side, below)
                    corners[i] = int32(corner * float32(4))
                for i in range(count):
                    # Each load takes two nodes, which are neighbours in red.
                    node, share = corners[i], shares[BLOCK + i]
                    near = blend(load(nodes, node, 8), load(nodes, node + green, 8), share)
                    far = blend(load(nodes, node + blue, 8), load(nodes, node + blue + green, 8), share)
                    pair = blend(near, far, shares[2 * BLOCK + i])
                    colour = blend(part(pair, 0, 4), part(pair, 4, 4), shares[i])
                    store(block, i * spacing, fma(colour, white(block), 0))
                flush(block, count, item(out, b), start, channels, step, pixels)

    return loop
