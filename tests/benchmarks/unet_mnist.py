"""Coloured MNIST with the paper's own augmenter: a U-Net and the GAN distance.

python -m tests.benchmarks.unet_mnist FOLDER [--split AXIS] [--seeds 0 1 2] [--distance gan]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tests.benchmarks.coloured_mnist import COLOURS, SPLITS, coloured_mnist
from tests.benchmarks.kept import kept_figures, kept_fit
from training_hooks.examples import Examples
from training_hooks.methods import EDT
from training_hooks.training import Recipe, evaluate, train


def run(folder, split, distance, seed):
    parts = coloured_mnist(split, seed)
    name = f"{split}-{distance}-{seed}"
    augmenter = kept_fit(
        folder / f"{name}.edt",
        parts[0].images,
        parts[0].table,
        label="digit",
        family="unet",
        unet={"distance": distance},
        seed=seed,
    )
    codes = np.array([augmenter.family("colour").factor.code(colour) for colour in COLOURS])
    training, test = (
        Examples(
            torch.tensor(part.images).permute(0, 3, 1, 2),
            torch.tensor(np.stack([part.digits, codes[part.colours]], 1)),
        )
        for part in parts
    )
    method = partial(EDT, augmenter=augmenter)
    accuracy = kept_figures(
        folder / f"{name}.json",
        lambda: 100 * evaluate(train(training, method, Recipe(), seed), test).accuracy,
    )
    print(
        f"{name}: {accuracy:.2f} % in unseen cells; fitted in {augmenter.summary['cpu_seconds']} CPU s",
        flush=True,
    )
    return accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", choices=SPLITS, default="AXIS")
    parser.add_argument("--distance", default="gan")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    accuracies = [run(options.folder, options.split, options.distance, seed) for seed in options.seeds]
    print(f"mean {np.mean(accuracies):.2f} %")


if __name__ == "__main__":
    main()
