"""Each laboratory of the blood cells in turn as a new site, which gives only unlabelled images.

python -m tests.benchmarks.new_site
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tests.benchmarks.kept import kept_figures
from tests.benchmarks.library_rivals import augmentation, normalised
from tests.benchmarks.real import (
    FEWEST_TEST_IMAGES,
    SPARE,
    TEST,
    TRAINING,
    fine_tuning,
    fit,
    load,
    unlabelled,
)
from training_hooks.examples import Examples
from training_hooks.methods import EDT, Method
from training_hooks.training import evaluate, train

LABORATORIES = ("barcelona", "bccd", "jiangxi", "lisc")
NAMES = ("erm", "macenko", "reinhard", "fda", "edt")
STEPS = 120


def run(site, split, method):
    """The mean accuracy of the site's classes, in %."""
    training, pool, test = load("wbc_labs", "step", split, 64, TRAINING, TRAINING + SPARE, TEST)
    training, pool, test = (
        Examples(part.images[rows], part.cells[rows])
        for part, is_new in ((training, False), (pool, True), (test, True))
        for rows in [(part.cells[:, 1] == site) == is_new]
    )
    learner = Method
    if method in ("macenko", "reinhard"):
        reference = pool.images[torch.randperm(len(pool), generator=torch.Generator().manual_seed(0))[:16]]
        training, test = (
            replace(it, images=normalised(method, it.images, reference)) for it in (training, test)
        )
    elif method == "fda":
        learner = augmentation(method, pool.images, split)
    elif method == "edt":
        training = replace(training, unlabelled=unlabelled(pool))
        learner = partial(EDT, augmenter=fit(training, split))
    scores = evaluate(train(training, learner, fine_tuning("wbc_labs", STEPS), split), test)
    return 100 * float(scores.by_cell[scores.counts >= FEWEST_TEST_IMAGES].mean())


def kept_run(site, split, method):
    return kept_figures(
        Path(f"runs/new-site/{method}-{site}-{split}.json"), partial(run, site, split, method)
    )


def main():
    print(f"| Method | {' | '.join(LABORATORIES)} | Mean |", "|---" * 6 + "|", sep="\n")
    for method in NAMES:
        each = [
            np.mean([kept_run(site, split, method) for split in range(3)])
            for site in range(len(LABORATORIES))
        ]
        print(f"| {method} | {' | '.join(f'{figure:.1f}' for figure in [*each, np.mean(each)])} |")


if __name__ == "__main__":
    main()
