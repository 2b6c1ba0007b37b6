"""EuroSAT as five cameras with random non-linear responses would have recorded it."""

from dataclasses import dataclass

import numpy as np
import torch

from tests.benchmarks.public_data import eurosat

CAMERAS = 5


class Responses:
    """Camera `c` mixes the channels a little, balances them, and applies its own curve to each."""

    def __init__(self, rng):
        def uniform(low, high, *shape):
            return torch.tensor(rng.uniform(low, high, (CAMERAS, *shape)), dtype=torch.float32)

        crosstalk = torch.eye(3) + uniform(0, 0.12, 3, 3)
        self.matrices = uniform(0.7, 1, 3, 1) * crosstalk / crosstalk.sum(-1, keepdim=True)
        self.gammas = (uniform(-0.5, 0.4, 1, 1, 1) + uniform(-0.15, 0.15, 3, 1, 1)).exp()
        self.contrasts = uniform(-0.4, 0.6, 1, 1, 1)

    def __call__(self, scenes, cameras):
        """(B, 3, H, W) floats in [0, 1], as the (B,) cameras record them."""
        x = torch.einsum("boc,bchw->bohw", self.matrices[cameras], scenes) ** self.gammas[cameras]
        return torch.lerp(x, x * x * (3 - 2 * x), self.contrasts[cameras])


@dataclass
class Part:
    scenes: torch.Tensor  # (N, 3, 64, 64) uint8, before any camera
    images: torch.Tensor  # the same, as recorded
    classes: torch.Tensor
    cameras: torch.Tensor

    @property
    def table(self):
        return {"class": self.classes.tolist(), "camera": self.cameras.tolist()}


def record(effect, scenes, values):
    chunks = zip(scenes.split(256), values.split(256), strict=True)
    return torch.cat([(effect(x / 255, codes) * 255).round().byte() for x, codes in chunks])


def split_scenes(rng):
    """4,000 training and 1,000 test patches, each with their classes."""
    scenes, classes = (torch.from_numpy(array) for array in eurosat())
    scenes = scenes.movedim(-1, 1).contiguous()
    order = torch.from_numpy(rng.permutation(len(scenes)))
    return [(scenes[rows], classes[rows]) for rows in order.split([4000, 1000])]


def eurosat_cameras(seed):
    """The training part, the test part and the responses.

    Camera c sees classes 2c, 2c + 1 and 2c + 2 (mod 10) in training. Every patch is recorded once, so there
    are no exact pairs; a test patch is recorded by a camera that never saw its class.
    """
    rng = np.random.default_rng(seed)
    responses = Responses(rng)
    seen = (np.arange(10)[:, None] - 2 * np.arange(CAMERAS)) % 10 < 3
    parts = []
    for (scenes, classes), allowed in zip(split_scenes(rng), (seen, ~seen), strict=True):
        cameras = torch.from_numpy((rng.random((len(scenes), CAMERAS)) * allowed[classes]).argmax(1))
        parts.append(Part(scenes, record(responses, scenes, cameras), classes, cameras))
    return *parts, responses
