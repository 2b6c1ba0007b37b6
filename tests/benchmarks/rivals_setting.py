"""The paper's rivals on AXIS, by inks and network: `python -m tests.benchmarks.rivals_setting`."""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import edt_augment as edt
from tests.benchmarks.coloured_mnist import INKS, coloured_mnist
from tests.benchmarks.kept import kept_figures
from training_hooks.classifier import Classifier
from training_hooks.compare.entries import parse_methods
from training_hooks.examples import Examples
from training_hooks.methods import METHODS
from training_hooks.training import Recipe, evaluate, train

ENTRIES = parse_methods("erm,irm,coral,dann,fish,mixup,mixstyle:pixels=0,mixstyle,edt")
# The same five hues, with some of every channel in each.
MIXED_INKS = np.array([(214, 39, 40), (255, 200, 30), (44, 160, 44), (31, 119, 180), (148, 103, 189)]) / 255
SETTINGS = [("mixed", "small"), ("pure", "spectral"), ("mixed", "spectral")]


def spectral_classifier():
    """Spectral normalisation, as in the paper, in place of batch normalisation. The widths are ours."""
    stages = [
        nn.Sequential(nn.utils.spectral_norm(nn.Conv2d(inputs, outputs, 4, 2, 1)), nn.LeakyReLU(0.2))
        for inputs, outputs in ((3, 16), (16, 32), (32, 64))
    ]
    return Classifier(nn.Sequential(*stages, nn.Flatten()), 64 * 4 * 4, 10, early_stages=("0", "1"))


@cache
def inked(inks):
    palette = torch.from_numpy(INKS if inks == "pure" else MIXED_INKS).float()[:, :, None, None]
    return [
        Examples(
            (torch.from_numpy(part.images.max(-1))[:, None] * palette[part.colours]).round().byte(),
            torch.from_numpy(np.stack([part.digits, part.colours], 1)),
        )
        for part in coloured_mnist("AXIS", seed=0)
    ]


@cache
def fitted(inks):
    seen = inked(inks)[0]
    return edt.fit(seen.images, {"digit": seen.cells[:, 0], "colour": seen.cells[:, 1]}, label="digit")


def accuracy(inks, network, entry):
    seen, unseen = inked(inks)
    settings = {"augmenter": fitted(inks)} if entry.method == "edt" else entry.settings

    def method(small, examples):
        return METHODS[entry.method](
            small if network == "small" else spectral_classifier(), examples, **settings
        )

    recipe = Recipe(steps=1000, learning_rate=None if network == "small" else 1e-3)
    return 100 * evaluate(train(seen, method, recipe), unseen).accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/setting"), help="finished runs are kept here")
    runs = parser.parse_args().runs
    for setting in SETTINGS:
        for number, (name, entry) in enumerate(ENTRIES.items()):
            figure = kept_figures(
                runs / f"{'-'.join(setting)}-{number}.json", partial(accuracy, *setting, entry)
            )
            print(*setting, name, f"{figure:.2f}", flush=True)
