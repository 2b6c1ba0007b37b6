"""EuroSAT under forty random light fields."""

import numpy as np
import torch

from tests.benchmarks.cameras import Part, record, split_scenes

LIGHTS = 40
SHARED_SCENES = 10


class Fields:
    """Light `i` has its own strength, comes from its own side, and has a soft spot and a vignette."""

    def __init__(self, rng):
        def uniform(low, high):
            return torch.tensor(rng.uniform(low, high, (LIGHTS, 1, 1, 1)), dtype=torch.float32)

        y, x = torch.meshgrid(*[torch.linspace(-0.5, 0.5, 64)] * 2, indexing="ij")
        angle = uniform(0, 2 * np.pi)
        spot = (-((x - uniform(-0.4, 0.4)) ** 2 + (y - uniform(-0.4, 0.4)) ** 2) / 0.08).exp()
        side = uniform(0.5, 2) * (x * angle.cos() + y * angle.sin())
        fields = (side + uniform(0, 0.7) * spot - uniform(0, 1.5) * (x * x + y * y)).exp()
        self.fields = uniform(0.7, 1.5) * fields / fields.amax((2, 3), keepdim=True)

    def __call__(self, scenes, lights):
        return (scenes * self.fields[lights]).clamp(0, 1)


def eurosat_lights(seed):
    """The training part, the test part, the fields, and which patch each training image shows.

    Class c is seen under the lights 4c to 4c + 3, and tested under the others. Ten patches, one of each
    class, are seen under all forty. A part's `cameras` are its lights.
    """
    rng = np.random.default_rng(seed)
    fields = Fields(rng)
    (scenes, classes), (test_scenes, test_classes) = split_scenes(rng)
    shared = torch.stack([(classes == c).nonzero()[0, 0] for c in range(SHARED_SCENES)])
    others = torch.arange(len(scenes))[~torch.isin(torch.arange(len(scenes)), shared)]
    patches = torch.cat([shared.repeat_interleave(LIGHTS), others])
    own = 4 * classes[others] + torch.from_numpy(rng.integers(4, size=len(others)))
    lights = torch.cat([torch.arange(LIGHTS).repeat(SHARED_SCENES), own])
    unseen = (4 * test_classes + torch.from_numpy(rng.integers(4, LIGHTS, len(test_classes)))) % LIGHTS
    train = Part(scenes[patches], record(fields, scenes[patches], lights), classes[patches], lights)
    return (
        train,
        Part(test_scenes, record(fields, test_scenes, unseen), test_classes, unseen),
        fields,
        patches,
    )
