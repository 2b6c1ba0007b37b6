"""Real photographs: half of the objects or people are seen at only some values, and tested at the others.

python -m tests.benchmarks.unet_photos FOLDER [--tasks angle pose sunglasses] [--seeds 0 1 2]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch

from edt_augment._support.formats import to_unit
from edt_augment.algebra import row_ids
from tests.benchmarks.kept import kept_figures, kept_fit
from tests.benchmarks.public_data import archive
from training_hooks.examples import Examples
from training_hooks.methods import EDT, Method, TrivialAugment
from training_hooks.training import Recipe, evaluate, train

FACES = ("person", "pose", "expression", "sunglasses")
# The archive, its columns (the label first), the factor's kind, and the values a held-out subject shows.
TASKS = {
    "angle": ("coil20", ("object", "angle"), "cyclic", 18),
    "pose": ("cmu_faces", FACES, "categorical", 1),
    "sunglasses": ("cmu_faces", FACES, "categorical", 1),
}
RECIPE = Recipe(steps=400, batch_size=32)


def split(cells, axis, shown, rng):
    """Which rows are seen: all of ten subjects', and a run of `shown` values for each of the other ten."""
    count = cells[:, axis].max() + 1
    complete, start = rng.permutation(20) < 10, rng.integers(count, size=20)
    return complete[cells[:, 0]] | ((cells[:, axis] - start[cells[:, 0]]) % count < shown)


def image_errors(augmenter, name, images, cells, seen, axis, rng):
    """Mean absolute error, of 255, against each unseen photograph, from a random seen one of its subject."""
    groups = row_ids(np.delete(cells, axis, 1))
    wanted = np.flatnonzero(~seen & np.isin(groups, groups[seen]))
    sources = np.array([rng.choice(np.flatnonzero(seen & (groups == groups[row]))) for row in wanted])
    made, real, values = to_unit(images[sources]), to_unit(images[wanted]), torch.tensor(cells[:, axis])
    errors = {"error of doing nothing": 255 * (made - real).abs().mean().item()}
    if augmenter.learned:
        made = augmenter.family(name)(made, values[sources], values[wanted])
    return errors | {"image error": 255 * (made - real).abs().mean().item()}


def run(folder, name, seed, family):
    source, columns, kind, shown = TASKS[name]
    data, rng, axis = archive(source), np.random.default_rng(seed), columns.index(name)
    cells = np.stack([np.unique(data[column], return_inverse=True)[1] for column in columns], 1)
    seen, images = split(cells, axis, shown, rng), torch.tensor(data["x"])[:, None]
    augmenter = kept_fit(
        folder / f"{name}-{family}-{seed}.edt",
        data["x"][seen],
        dict(zip(columns, cells[seen].T, strict=True)),
        label=columns[0],
        factors={name: kind},
        family=family,
        seed=seed,
    )
    print(
        name, seed, augmenter.summary["cpu_seconds"], "CPU s.", augmenter.summary["factors"][name]["verdict"]
    )
    examples = Examples(images, torch.tensor(cells))
    training, test = (examples.select(torch.tensor(rows)) for rows in (seen, ~seen))

    def accuracy(title, method):
        return kept_figures(
            folder / f"{name}-{title}-{seed}.json",
            lambda: 100 * evaluate(train(training, method, RECIPE, seed), test).accuracy,
        )

    figures = {"none": accuracy("none", Method), "TrivialAugment": accuracy("trivial", TrivialAugment)}
    filling = partial(EDT, augmenter=augmenter)
    figures["EDT"] = accuracy(f"edt-{family}", filling) if augmenter.learned else figures["none"]
    return figures | image_errors(augmenter, name, images, cells, seen, axis, rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--family", default="auto")
    options = parser.parse_args()
    for name in options.tasks:
        runs = [run(options.folder, name, seed, options.family) for seed in options.seeds]
        for title in runs[0]:
            values = np.array([figures[title] for figures in runs])
            print(f"{name}, {title}: {values.mean():.2f} {values.round(2).tolist()}", flush=True)


if __name__ == "__main__":
    main()
