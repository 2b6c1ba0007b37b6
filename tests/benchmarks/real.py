"""Four sets of real images whose classes are tied to their domains: every method, on every split.

python -m tests.benchmarks.real [--sets ...] [--methods ...] [--splits step] [--frozen]
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch

import edt_augment as edt
from edt_augment.demo import write_manifest
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.library_rivals import AUGMENTATIONS, augmentation
from tests.benchmarks.public_data import archive
from training_hooks.compare.entries import parse_methods
from training_hooks.examples import Examples
from training_hooks.methods import METHODS
from training_hooks.scores import among
from training_hooks.training import Recipe, evaluate, train

# Each set's side in training, and whether its classes survive a flip.
SETS = {"wbc_labs": (64, True), "pacs": (64, True), "digits4": (48, False), "fashion_colour": (64, True)}
EVERY_CELL = "every-cell"
NAMES = ("erm", "colorjitter:hue=0.5", "mixstyle", "groupdro", "crm", *AUGMENTATIONS, "edt", EVERY_CELL)
TRAINING, SPARE, TEST = [1], [2], [3, 4]
FEWEST_TEST_IMAGES = 4


def load(name, splits, split, side, *parts):
    """For each list of roles in `parts`, the images that have one of them, with (class, domain) cells."""
    data = archive(name)
    roles = data[splits][split]
    files = np.split(data["jpeg"], data["offsets"][1:-1])
    cells = np.stack(
        [np.unique(data[column][roles == 1]).searchsorted(data[column]) for column in ("label", "domain")], 1
    )

    def read(row):
        image = cv2.cvtColor(cv2.imdecode(files[row], cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
        method = cv2.INTER_AREA if len(image) > side else cv2.INTER_LINEAR
        return cv2.resize(image, (side, side), interpolation=method)

    def examples(rows):
        images = torch.from_numpy(np.stack([read(row) for row in rows]))
        return Examples(images.movedim(-1, 1), torch.from_numpy(cells[rows]))

    return [examples(np.flatnonzero(np.isin(roles, part))) for part in parts]


def write_blood_cells(folder):
    """The tutorial's `train.csv` and `test.csv`, with their images."""
    data = archive("wbc_labs")
    for name, roles in (("train", TRAINING), ("test", TEST)):
        (examples,) = load("wbc_labs", "step", 0, 64, roles)
        rows = np.isin(data["step"][0], roles)
        table = {"kind": data["label"][rows].tolist(), "lab": data["domain"][rows].tolist()}
        write_manifest(folder, name, examples.images.movedim(1, -1).numpy(), table)


def unlabelled(examples):
    return Examples(examples.images, examples.cells * torch.tensor([0, 1]) - torch.tensor([1, 0]))


def fit(examples, seed):
    parts = [examples, *[examples.unlabelled] * bool(examples.unlabelled)]
    columns = torch.cat([part.cells for part in parts]).T.tolist()
    kinds, domains = ([None if code < 0 else code for code in column] for column in columns)
    images = torch.cat([part.images for part in parts]).movedim(1, -1).numpy()
    return edt.fit(images, {"kind": kinds, "domain": domains}, label="kind", seed=seed)


def accuracies(scores, training):
    """The mean accuracy of the unseen cells and of the seen ones, in %."""
    seen, enough = among(scores.cells, training.cells.numpy()), scores.counts >= FEWEST_TEST_IMAGES
    return [100 * float(scores.by_cell[enough & half].mean()) for half in (~seen, seen)]


def fine_tuning(name, steps=200):
    return Recipe(
        "resnet18.a1_in1k", pretrained=True, steps=steps, batch_size=48, crop=0.7, flip=SETS[name][1]
    )


def setting(name, frozen):
    """The side of the images, and the recipe."""
    if frozen:
        return 126, Recipe("vit_small_patch14_dinov2.lvd142m", pretrained=True, freeze=True)
    return SETS[name][0], fine_tuning(name)


def run(name, splits, split, method, frozen=False, cache=None):
    """The unseen and the seen accuracy by method. The head leaves training alone, so `edt` gives two."""
    side, recipe = setting(name, frozen)
    roles = TRAINING + SPARE * (method == EVERY_CELL)
    training, examples, test = load(name, splits, split, side, TRAINING, roles, TEST)
    if method in AUGMENTATIONS:
        learner = train(training, augmentation(method, training.images, split), recipe, split)
        return {method: accuracies(evaluate(learner, test), training)}
    (entry,) = parse_methods("erm" if method == EVERY_CELL else method).values()
    settings = dict(entry.settings) | ({"augmenter": fit(training, split)} if entry.method == "edt" else {})
    learner = train(examples, partial(METHODS[entry.method], **settings), recipe, split, cache=cache)
    models = {method: learner}
    if method == "edt":
        print(f"{name} {split}: {settings['augmenter']}, strength {learner.model.head.strength:.2f}")
        models = {"edt:head=0": learner.model.backbone} | models
    return {label: accuracies(evaluate(model, test), training) for label, model in models.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--methods", nargs="+", default=NAMES)
    parser.add_argument("--splits", default="step", choices=["step", "hub"])
    parser.add_argument("--frozen", action="store_true", help="DINOv2's features, in place of ResNet-18")
    parser.add_argument("--runs", type=Path, default=Path("runs/real"))
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the tutorial's files")
    options = parser.parse_args()
    if options.write:
        write_blood_cells(options.write)
        return
    rows, cache = ["| Set | Method | Unseen | Seen | Unseen, by split |", "|---" * 5 + "|"], {}
    for name, method in product(options.sets, options.methods):
        stem = f"{name}-{options.splits}-{method.replace(':', '-')}" + "-frozen" * options.frozen
        runs = [
            kept_figures(
                options.runs / f"{stem}-{split}.json",
                partial(run, name, options.splits, split, method, options.frozen, cache),
            )
            for split in range(3)
        ]
        for label in runs[0]:
            unseen, seen = np.array([figures[label] for figures in runs]).T
            each = ", ".join(f"{figure:.1f}" for figure in unseen)
            rows.append(f"| {name} | {label} | {unseen.mean():.1f} | {seen.mean():.1f} | {each} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
