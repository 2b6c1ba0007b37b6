"""The paper's dSprites experiment: five MLPs, trained on ten paths and tested on all other cells."""

import argparse
from pathlib import Path

import numpy as np
import torch

from edt_augment.sampler import Sampler
from tests.benchmarks import sprites
from tests.benchmarks.kept import kept_figures, kept_fit
from tests.benchmarks.sprite_mlps import Recipe, errors, train

RECIPE = Recipe(steps=8000, batch_size=128, rate=2e-3)
# 830 images are learned by heart long before this.
ERM_RECIPE = Recipe(steps=500, batch_size=128, rate=2e-3)
FILLED_IMAGES = 300_000


def training_set(seed):
    """(830, 1, 64, 64) uint8 images, their cells, and a table in which a shape is its code."""
    cells = sprites.paths(seed)
    table = sprites.table(cells) | {"shape": cells[:, 0].tolist()}
    return torch.from_numpy(sprites.render(cells))[:, None], torch.from_numpy(cells), table


def geometric_augmenter(folder, seed):
    images, _, table = training_set(seed)
    return kept_fit(folder / f"geometry-{seed}.edt", images, table, label="shape", factors=sprites.GEOMETRY)


def even_shapes(cells, count):
    """Random rows, with each shape equally often."""
    return torch.multinomial(1 / cells[:, 0].bincount()[cells[:, 0]], count, replacement=True)


def filled(augmenter, images, cells, count):
    """`count` training images, each moved to a random cell."""
    sampler = Sampler(augmenter, augmenter.learned)
    rows = even_shapes(cells, count)
    images, cells = images[rows], cells[rows]
    for some_images, some_cells in zip(images.split(64), cells.split(64), strict=True):
        some_images[:], some_cells[:] = sampler.batch(some_images, some_cells)
    return images, cells


def run(method, seed, folder):
    torch.manual_seed(seed)
    images, cells, _ = training_set(seed)
    test = sprites.unseen(cells.numpy())
    if method == "erm":
        return errors(train(images, cells, ERM_RECIPE), test)
    if method == "edt":
        images, cells = filled(geometric_augmenter(folder, seed), images, cells, FILLED_IMAGES)
    else:
        # The ceiling for any augmenter: the test images themselves.
        images, cells = torch.from_numpy(sprites.render(test))[:, None], torch.from_numpy(test)
    return errors(train(images, cells, RECIPE), test)


def print_row(name, runs):
    figures = np.array([[run[factor] for factor in sprites.FACTORS] for run in runs])
    spreads = [f" ± {spread:.2g}" if len(runs) > 1 else "" for spread in figures.std(0, ddof=len(runs) > 1)]
    cells = [f"{mean:.3g}{spread}" for mean, spread in zip(figures.mean(0), spreads, strict=True)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def parser(description):
    """The options that the dSprites experiments share. Also readies torch for them."""
    # Adam's moments for pixels that are rarely lit decay into slow denormal numbers.
    torch.set_flush_denormal(True)
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--keep", type=Path, default=Path("edt-runs/sprites"), help="folder of finished runs"
    )
    return options


def main():
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options.add_argument("--methods", nargs="+", default=["edt", "erm"], choices=["edt", "erm", "renderer"])
    args = options.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)
    for seed in args.seeds if "edt" in args.methods else ():
        augmenter = geometric_augmenter(args.keep, seed)
        print(f"Seed {seed}: {augmenter}, fitted in {augmenter.summary['cpu_seconds']} CPU-seconds")
    for method in args.methods:
        runs = [
            kept_figures(args.keep / f"{method}-{seed}.json", lambda m=method, s=seed: run(m, s, args.keep))
            for seed in args.seeds
        ]
        print_row(method, runs)


if __name__ == "__main__":
    main()
