"""The real sets with labels missing: unlabelled images, a hundred domain labels, or none.

python -m tests.benchmarks.few_labels [--sets ...] [--cases ...] [--splits step] [--frozen]
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from tests.benchmarks.discovery import domain_codes
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.real import SETS, SPARE, TEST, TRAINING, accuracies, fit, load, setting, unlabelled
from training_hooks.examples import Examples
from training_hooks.methods import EDT, SelfTraining
from training_hooks.training import evaluate, train

CASES = ("unlabelled", "selftraining", "unlabelled-mixed", "few-domains", "no-domains")
STRANGERS = 150


def mixed_pool(name, training, spare):
    """A third of the training images lose their labels, and join the spare ones and images of no class."""
    hidden = torch.arange(len(training)) % 3 == 0
    other = "pacs" if name == "fashion_colour" else "fashion_colour"
    strangers = load(other, "hub", 0, spare.images.shape[-1], TRAINING)[0].images
    strangers = strangers[torch.linspace(0, len(strangers) - 1, STRANGERS).long()]
    claimed = spare.cells[torch.linspace(0, len(spare) - 1, STRANGERS).long()]
    pool = Examples(
        torch.cat([spare.images, training.images[hidden], strangers]),
        torch.cat([spare.cells, training.cells[hidden], claimed]),
    )
    return Examples(training.images[~hidden], training.cells[~hidden]), pool


def run(name, splits, split, case, frozen=False, cache=None):
    """The unseen and the seen accuracy."""
    side, recipe = setting(name, frozen)
    training, pool, test = load(name, splits, split, side, TRAINING, SPARE, TEST)
    if case.endswith("domains"):
        mode = "few" if case == "few-domains" else "none"
        domains = domain_codes(training.images, training.labels, training.cells[:, 1], mode, split)
        examples = replace(training, cells=torch.stack([training.labels, torch.as_tensor(domains)], 1))
    else:
        examples, pool = mixed_pool(name, training, pool) if case.endswith("mixed") else (training, pool)
        examples = replace(examples, unlabelled=unlabelled(pool))
    method = SelfTraining if case == "selftraining" else partial(EDT, augmenter=fit(examples, split))
    return accuracies(evaluate(train(examples, method, recipe, split, cache=cache), test), training)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    parser.add_argument("--splits", default="step", choices=["step", "hub"])
    parser.add_argument("--frozen", action="store_true", help="DINOv2's features, in place of ResNet-18")
    options, cache = parser.parse_args(), {}
    print("| Set | Case | Unseen | Seen | Unseen, by split |", "|---" * 5 + "|", sep="\n")
    for name, case in product(options.sets, options.cases):
        stem = f"runs/few-labels/{name}-{options.splits}-{case}" + "-frozen" * options.frozen
        runs = (partial(run, name, options.splits, split, case, options.frozen, cache) for split in range(3))
        unseen, seen = np.array([kept_figures(Path(f"{stem}-{n}.json"), it) for n, it in enumerate(runs)]).T
        each = ", ".join(f"{figure:.1f}" for figure in unseen)
        print(f"| {name} | {case} | {unseen.mean():.1f} | {seen.mean():.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
