"""Does edt-audit tell a model with a shortcut from one without? Are its picks worth more than random labels?

python -m tests.benchmarks.checking models|labels [--sets ...] [--splits step] [--runs runs/checking]
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
import warnings
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import timm
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax

import edt_augment as edt
from edt_augment.commands import audit
from edt_augment.data import open_images
from edt_augment.demo import write_manifest
from edt_augment.discovery.encoder import Encoder
from edt_augment.swapping import Normalisation
from tests.benchmarks.real import FEWEST_TEST_IMAGES, SETS, SPARE, TRAINING, fit, load
from training_hooks.training import Recipe, train

BACKBONE = "resnet18.a1_in1k"
SEEN_TEST, UNSEEN_TEST = [3], [4]
KINDS = {"plain": TRAINING, "every": TRAINING + SPARE}
PENALTY = 0.3
# Each draw takes this share of the pool, then picks once, and labels at random several times.
POOL_SHARE, RANDOM_PER_DRAW = 0.8, 4


def pixels(examples):
    return examples.images.movedim(1, -1).numpy()


def checkpoint(folder, name, splits, split, kind):
    """A timm state dict, trained unless it is there."""
    path = folder / f"{name}-{splits}-{split}-{kind}.pt"
    if not path.exists():
        side, flip = SETS[name]
        recipe = Recipe(BACKBONE, pretrained=True, steps=100, batch_size=48, crop=0.7, flip=flip)
        model = train(*load(name, splits, split, side, KINDS[kind]), recipe=recipe, seed=split).model
        torch.save(model.backbone.model.state_dict() | model.head.state_dict(prefix="fc."), path)
    return path


def check(name, splits, split, kind, folder, with_augmenter):
    """The command's JSON, and its CPU seconds. It is told no size, normalisation or order of classes."""
    training, held_out = load(name, splits, split, SETS[name][0], TRAINING, SEEN_TEST)
    augmenter = folder / f"{name}-{splits}-{split}.edt"
    if with_augmenter and not augmenter.exists():
        fit(training, split).save(augmenter)
    weights = checkpoint(folder, name, splits, split, kind)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()) as printed:
        table = {"kind": held_out.labels.tolist(), "domain": held_out.cells[:, 1].tolist()}
        manifest = write_manifest(scratch, "val", pixels(held_out), table)
        start = time.process_time()
        with contextlib.suppress(SystemExit):
            options = ["--model", "resnet18", "--checkpoint", weights]
            options += ["--augmenter", augmenter] * with_augmenter
            audit.main([manifest, "--label", "kind", *options, "--json"])
    return json.loads(printed.getvalue()), time.process_time() - start


def models(options):
    print("| Set | Split | Model | Leans | Pull | Generated cells | Size | Seconds |\n" + "|---" * 8 + "|")
    right = []
    for name, split, kind in product(options.sets, range(3), KINDS):
        result, seconds = check(name, options.splits, split, kind, options.runs, options.augmenter)
        found = result["domains"]["domain"]
        pull = found["pull"] and f"{found['pull']['value']:.1%} ± {2 * found['pull']['error']:.1%}"
        made = [cell["accuracy"] for cell in found["cells"] if cell["source"] == "generated"]
        row = (
            name,
            split,
            kind,
            result["leans"],
            pull,
            f"{np.mean(made):.0%}" if made else "",
            result["size"][0],
        )
        print("|", " | ".join(map(str, row)), f"| {seconds:.0f} |", flush=True)
        right.append(bool(result["leans"]) == (kind == "plain"))
    print(f"\n{sum(right)} of {len(right)} are told rightly.")


def frozen_features(path, images):
    if not path.exists():
        model = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
        normalisation = Normalisation.of(model)
        with torch.no_grad():
            np.save(path, torch.cat([model(normalisation.apply(part / 255)) for part in images.split(48)]))
    return np.load(path)


def probe_accuracies(features, cells, roles, added):
    """Unseen and seen, of logistic regression with the `added` labels. Each cell weighs the same."""
    ids = cells[:, 0] * (cells[:, 1].max() + 1) + cells[:, 1]
    rows = np.union1d(np.flatnonzero(roles == TRAINING), added).astype(int)
    inputs, truth = features[rows], np.eye(cells[:, 0].max() + 1, dtype=np.float32)[cells[rows, 0]]
    weights = (1 / np.bincount(ids[rows])[ids[rows], None] / len(set(ids[rows]))).astype(np.float32)

    def scores(inputs, flat):
        return inputs @ flat.reshape(inputs.shape[1], -1).astype(np.float32)

    def loss(flat):
        logs = log_softmax(scores(inputs, flat), 1)
        gradient = (inputs.T @ (weights * (np.exp(logs) - truth))).ravel() + PENALTY * flat
        return PENALTY / 2 * flat @ flat - (weights * truth * logs).sum(), gradient

    start = np.zeros(inputs.shape[1] * truth.shape[1])
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-4}).x
    figures = []
    for role in (UNSEEN_TEST, SEEN_TEST):
        test = np.setdiff1d(np.flatnonzero(roles == role), added)
        counts = np.bincount(ids[test])
        hits = np.bincount(ids[test], scores(features[test], best).argmax(1) == cells[test, 0])
        figures.append(100 * (hits / counts.clip(1))[counts >= FEWEST_TEST_IMAGES].mean())
    return figures


def label_runs(name, splits, split, options):
    """Each way of labelling, with its pool, and the accuracies of one run."""
    parts = load(name, splits, split, SETS[name][0], TRAINING, SPARE, SEEN_TEST, UNSEEN_TEST)
    images, cells = (torch.cat([getattr(part, key) for part in parts]) for key in ("images", "cells"))
    cells, roles = cells.numpy(), np.arange(1, 5).repeat([len(part.images) for part in parts])
    training = np.flatnonzero(roles == TRAINING)
    frozen = frozen_features(options.runs / f"{name}-{splits}-{split}.npy", images)
    built_in = Encoder().contents(open_images(images), range((roles != UNSEEN_TEST).sum()))
    spread = frozen[training].std(0)
    standard = (frozen - frozen[training].mean(0)) / (spread + 0.05 * spread.mean())
    # A large constant feature is a bias that is hardly penalised.
    standard = np.pad(standard, [(0, 0), (0, 1)], constant_values=5)
    rng = np.random.default_rng(split)

    def picked(pool, features):
        rows = np.concatenate([training, pool])
        table = {"kind": cells[training, 0].tolist() + [None] * len(pool), "domain": cells[rows, 1].tolist()}
        return rows[edt.pick_to_label(images[rows], table, 20, label="kind", features=features[rows])]

    yield "", "none", probe_accuracies(standard, cells, roles, [])
    for (title, members), _ in product(
        {"mixed": SPARE + SEEN_TEST, "spare": SPARE}.items(), range(options.draws)
    ):
        pool = rng.permutation(np.flatnonzero(np.isin(roles, members)))
        pool = pool[: round(POOL_SHARE * len(pool))]
        ways = [("20 random", rng.choice(pool, 20, replace=False))]
        ways += [("40 random", rng.choice(pool, 40, replace=False)) for _ in range(RANDOM_PER_DRAW)]
        ways += [("20 picked", picked(pool, frozen))]
        ways += [("20 picked, no encoder", picked(pool, built_in))] if title == "mixed" else []
        for way, added in ways:
            yield title, way, probe_accuracies(standard, cells, roles, added)


def labels(options):
    results = defaultdict(lambda: defaultdict(list))
    for name, split in product(options.sets, range(3)):
        for pool, way, figures in label_runs(name, options.splits, split, options):
            results[pool, way][name].append(figures)
    print(f"| Pool | Labels | {' | '.join(options.sets)} | Mean |\n" + "|---" * (len(options.sets) + 3) + "|")
    for key, by_set in results.items():
        means = [np.mean(runs, 0) for runs in by_set.values()]
        texts = [f"{unseen:.1f} / {seen:.0f}" for unseen, seen in [*means, np.mean(means, 0)]]
        print("|", " | ".join([*key, *texts]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["models", "labels"])
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--splits", default="step", choices=["step", "hub"])
    parser.add_argument("--augmenter", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--runs", type=Path, default=Path("runs/checking"), help="keeps models and features")
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", edt.EdtWarning)
    {"models": models, "labels": labels}[options.part](options)


if __name__ == "__main__":
    main()
