"""The coloured MNIST of Zhang et al. (2022). Run it to write a split as PNG files and CSV."""

import argparse
from dataclasses import dataclass

import numpy as np

from edt_augment.algebra import Factor, Grid
from edt_augment.demo import write_manifest
from tests.benchmarks.public_data import archive

COLOURS = ("red", "yellow", "green", "blue", "purple")
INKS = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1)], np.uint8)
SPLITS = ("AXIS", "STEP", "RAND-0.5", "RAND-0.7", "RAND-0.9")


@dataclass
class Part:
    images: np.ndarray  # (N, 32, 32, 3) uint8
    digits: np.ndarray
    colours: np.ndarray  # positions in COLOURS

    @property
    def table(self):
        return {"digit": self.digits.tolist(), "colour": [COLOURS[code] for code in self.colours]}


def seen_cells(split, rng):
    """(10, 5) booleans. A random split is drawn again until it links every digit and colour."""
    digit, colour = np.indices((10, 5))
    if split == "AXIS":
        return (digit == 0) | (colour == 0)
    if split == "STEP":
        return (digit - 2 * colour) % 10 < 3
    factors = [Factor("digit", tuple(range(10))), Factor("colour", COLOURS)]
    while True:
        seen = rng.permutation(50).reshape(10, 5) < round(50 * float(split.removeprefix("RAND-")))
        if seen.any(1).all() and not Grid(factors, np.argwhere(seen)).components("colour").any():
            return seen


def coloured_mnist(split, seed, digits_from="train"):
    """The parts in seen and in unseen cells. `digits_from="test"` gives other digits, to develop on."""
    data, rng = archive("mnist"), np.random.default_rng(seed)
    grey = np.pad(data[f"x_{digits_from}"], ((0, 0), (2, 2), (2, 2)))
    digits = data[f"y_{digits_from}"].astype(np.int64)
    seen = seen_cells(split, rng)
    colours = rng.integers(5, size=len(grey))
    images = grey[..., None] * INKS[colours][:, None, None]
    train = seen[digits, colours]
    return tuple(Part(images[rows], digits[rows], colours[rows]) for rows in (train, ~train))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write train.csv, test.csv and their PNG files.")
    parser.add_argument("folder")
    parser.add_argument("--split", choices=SPLITS, default="AXIS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name, part in zip(("train", "test"), coloured_mnist(options.split, options.seed), strict=True):
        write_manifest(options.folder, name, part.images, part.table)
