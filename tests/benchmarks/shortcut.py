"""Whether `shortcut_left` ranks the accuracy that filling leaves: `python -m tests.benchmarks.shortcut`.

It shares its trainings with `real` and `unseen_accuracy`, whose kept results it reuses.
"""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from tests.benchmarks import real, unseen_accuracy
from tests.benchmarks.kept import kept_figures

SIMULATED = ("AXIS", "cameras")


def shortcut_left(augmenter):
    (figures,) = augmenter.summary["factors"].values()
    return figures["shortcut_left"]


def of_real(name, split):
    def unseen(method, label):
        file = Path(f"runs/real/{name}-step-{method}-{split}.json")
        return kept_figures(file, partial(real.run, name, "step", split, method))[label][0]

    (training,) = real.load(name, "step", split, real.SETS[name][0], real.TRAINING)
    gap = unseen(real.EVERY_CELL, real.EVERY_CELL) - unseen("edt", "edt:head=0")
    return shortcut_left(real.fit(training, split)), gap


def of_simulated(name, seed=1):
    truth, filled = (
        kept_figures(
            Path(f"runs/unseen/{name}-{it}-{seed}.json"), partial(unseen_accuracy.run, name, it, seed)
        )
        for it in ("truth", "edt")
    )
    return shortcut_left(unseen_accuracy.problem(name, seed).fit()), truth["accuracy"] - filled["accuracy"]


def main():
    rows = {name: np.mean([of_real(name, split) for split in range(3)], 0) for name in real.SETS}
    rows |= {name: of_simulated(name) for name in SIMULATED}
    for name, (left, gap) in rows.items():
        print(f"| {name} | {left:.2f} | {gap:.1f} |")
    print(f"Spearman: {spearmanr(*np.array(list(rows.values())).T).statistic:.2f}")


if __name__ == "__main__":
    main()
