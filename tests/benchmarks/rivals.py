"""EDT beside every rival: `python -m tests.benchmarks.rivals mnist`, or `cameras`."""

import argparse

from edt_augment.commands.shell import console, progress_bars
from tests.benchmarks.cameras import eurosat_cameras
from tests.benchmarks.coloured_mnist import coloured_mnist
from training_hooks import Recipe, compare_methods
from training_hooks.compare.views import print_comparison

# ColorJitter's usual hue range cannot turn one ink into another, so it also runs with the widest.
# MixStyle also runs on the pixels alone.
METHODS = "all,colorjitter:hue=0.5,mixstyle:p=0"


def tasks(options):
    """The title, label, training part, test part, recipe and size of each comparison."""
    if options.data == "mnist":
        for split in options.splits:
            yield split, "digit", *coloured_mnist(split, seed=0), Recipe(steps=options.steps or 1000), None
    else:
        recipe = Recipe("resnet18.a1_in1k", pretrained=True, steps=options.steps or 100, batch_size=32)
        yield "EuroSAT cameras", "class", *eurosat_cameras(seed=0)[:2], recipe, 64


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["mnist", "cameras"])
    parser.add_argument("--splits", nargs="+", default=["AXIS", "STEP", "RAND-0.5"])
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--runs", default="edt-runs")
    options = parser.parse_args()
    for title, label, train, test, recipe, size in tasks(options):
        with progress_bars() as progress:
            comparison = compare_methods(
                train.images,
                train.table,
                label=label,
                test=(test.images, test.table),
                methods=options.methods,
                recipe=recipe,
                size=size,
                seeds=options.seeds,
                trials=options.trials,
                runs=options.runs,
                progress=progress,
            )
        print(f"\n{title}", flush=True)
        print_comparison(comparison, console())


if __name__ == "__main__":
    main()
