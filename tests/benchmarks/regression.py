"""A regressor whose target is tied to simulated cameras: plain, with EDT, and on every combination."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tests.benchmarks.cameras import CAMERAS, Responses, record, split_scenes
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.public_data import archive
from training_hooks import Recipe, compare_methods

# In training, each camera sees this share of the targets, so that it shares some with its neighbours.
SHARE = 0.3


def tilt(scenes, rng):
    """An MNIST digit is drawn on each scene. The target is its tilt, in degrees."""
    digits = archive("mnist")["x_train"]
    digits = torch.from_numpy(digits[rng.choice(len(digits), len(scenes), replace=False)])[:, None] / 255
    degrees = rng.uniform(-45, 45, len(scenes))
    cos, sin = (torch.tensor(part(np.radians(degrees))).float() for part in (np.cos, np.sin))
    maps = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], 1).view(-1, 2, 3)
    ink = functional.grid_sample(
        digits, functional.affine_grid(maps, (len(maps), 1, 32, 32), False), align_corners=False
    )
    return torch.lerp(scenes, torch.tensor(230.0), ink), degrees


def parts(seed):
    """Images and a table: with the tie, with every combination, and to test those that the tie lacks."""
    rng = np.random.default_rng(seed)
    responses = Responses(rng)
    scenes = torch.cat([functional.avg_pool2d(part.float(), 2) for part, _ in split_scenes(rng)])
    scenes, numbers = tilt(scenes, rng)
    ranks = (numbers.argsort().argsort() + 0.5) / len(numbers)
    seen = abs(ranks[:, None] - np.linspace(SHARE / 2, 1 - SHARE / 2, CAMERAS)) <= SHARE / 2

    def part(rows, allowed):
        cameras = (rng.random(seen.shape) * allowed).argmax(1)[rows]
        images = record(responses, scenes[rows], torch.from_numpy(cameras))
        return images, {"target": numbers[rows], "camera": cameras}

    return part(slice(4000), seen), part(slice(4000), True), part(slice(4000, None), ~seen)


def run(seed, steps):
    tied, every, test = parts(seed)

    def errors(training, methods):
        recipe = Recipe(steps=steps)
        result = compare_methods(
            *training, label="target", test=test, methods=methods, recipe=recipe, seed=seed
        )
        print(*(note for note in result.notes if note.startswith("EDT")), sep="\n")
        # Over all the test images, since which cells count as unseen depends on the training set.
        counts = result.testing.grid.counts
        return [float(np.average(figures["cells"], weights=counts)) for figures in result.methods.values()]

    return dict(zip(("plain", "edt", "every"), errors(tied, "erm,edt") + errors(every, "erm"), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/regression"), help="finished runs are kept here"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    runs = []
    for seed in options.seeds:
        path = options.runs / f"{options.steps}-{seed}.json"
        runs.append(kept_figures(path, partial(run, seed, options.steps)))
        print(seed, runs[-1], flush=True)
    plain, edt, every = (np.mean([each[key] for each in runs]) for key in ("plain", "edt", "every"))
    print(f"{plain:.2f}, {edt:.2f}, {every:.2f}; {(plain - edt) / (plain - every):.0%} of the gap")


if __name__ == "__main__":
    main()
