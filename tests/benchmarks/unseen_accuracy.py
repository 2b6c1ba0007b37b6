"""Accuracy on unseen cells through the public transform, beside training with the true change."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

import edt_augment as edt
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.cameras import CAMERAS, eurosat_cameras
from tests.benchmarks.coloured_mnist import INKS, SPLITS, coloured_mnist
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.lights import LIGHTS, eurosat_lights
from training_hooks.examples import Examples
from training_hooks.methods import METHODS
from training_hooks.training import Recipe, augmented, evaluate, train


@dataclass
class Problem:
    train: Examples
    test: Examples
    fit: Callable  # from nothing to an augmenter
    truth: Callable  # from a batch to its images under the true change, drawn at random
    steps: int


def examples(images, labels, domains):
    return Examples(images, torch.stack([torch.as_tensor(labels), torch.as_tensor(domains)], 1))


def mnist(split, seed):
    parts = coloured_mnist(split, seed)
    inks = torch.from_numpy(INKS)[:, :, None, None]
    return Problem(
        *(examples(torch.from_numpy(p.images).movedim(-1, 1), p.digits, p.colours) for p in parts),
        fit=lambda: edt.fit(parts[0].images, parts[0].table, label="digit", seed=seed),
        truth=lambda batch: batch.images.amax(1, keepdim=True) * inks[torch.randint(5, batch.labels.shape)],
        steps=2500,
    )


def eurosat(parts, effect, values, fit):
    def truth(batch):
        moved = effect(parts[0].scenes[batch.rows] / 255, torch.randint(values, batch.labels.shape))
        return (moved * 255).round() / 255

    return Problem(*(examples(p.images, p.classes, p.cameras) for p in parts), fit, truth, steps=1500)


@lru_cache(1)
def problem(name, seed):
    if name == "cameras":
        *parts, responses = eurosat_cameras(seed)
        return eurosat(
            parts,
            responses,
            CAMERAS,
            lambda: edt.fit(parts[0].images, parts[0].table, label="class", seed=seed),
        )
    if name == "lights":
        *parts, fields, patches = eurosat_lights(seed)
        table = parts[0].table | {"patch": patches.tolist()}
        return eurosat(
            parts,
            fields,
            LIGHTS,
            lambda: edt.fit(parts[0].images, table, label="class", pair_by="patch", seed=seed),
        )
    return mnist(name, seed)


def run(name, method, seed):
    task, figures = problem(name, seed), {}
    if method == "edt":
        start = time.process_time()
        augmenter = task.fit()
        figures = {"fit_seconds": time.process_time() - start, "augmenter": repr(augmenter)}
        transform = RandomFactorAction(augmenter)
        learner = augmented(lambda batch: transform(batch.images))
    else:
        learner = augmented(task.truth) if method == "truth" else METHODS[method]
    model = train(task.train, learner, Recipe(steps=task.steps), seed)
    return figures | {"accuracy": 100 * evaluate(model, task.test).accuracy}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=[*SPLITS, "cameras", "lights"])
    parser.add_argument("--methods", nargs="+", default=["edt", "truth"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, default=Path("runs/unseen"), help="finished runs are kept here")
    options = parser.parse_args()
    for name in options.problems:
        accuracies = {method: [] for method in options.methods}
        for seed in options.seeds:
            for method in options.methods:
                figures = kept_figures(
                    options.runs / f"{name}-{method}-{seed}.json", partial(run, name, method, seed)
                )
                print(name, method, seed, figures, flush=True)
                accuracies[method].append(figures["accuracy"])
        for method, values in accuracies.items():
            print(f"{name}, {method}: {np.mean(values):.2f} ± {np.std(values):.2f}", flush=True)


if __name__ == "__main__":
    main()
