"""Training a backbone through the invariant head, on EuroSAT and the blood cells, beside ttach.

Training on one view is plain training with random turns and flips, draw for draw (`test_head.py` checks it).
So one run gives the backbone of `mean`, of `canonical` and of ttach.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
import torch.nn.functional as F
import ttach
from scipy.stats import sem
from torch import nn

from edt_augment import GInvariantHead
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.public_data import archive
from training_hooks.precision import autocast

SETS = {"eurosat5k": "y", "wbc_labs": "label"}
SIDE, SHIFT, RATE, SEEDS = 32, 2, 5e-3, 3
# Whether it trains on one view, its images a step, and its steps. The last two see the same images, and
# the first and last put as many views through the backbone.
RUNS = {"one view": (True, 32, 6016), "one view, short": (True, 32, 752), "whole orbit": (False, 32, 752)}
DIFFERENCES = [
    ("one view: mean", "one view: ttach"),
    ("one view: canonical", "one view: mean"),
    ("one view, short: canonical", "one view, short: mean"),
    ("whole orbit: mean", "one view: ttach"),
    ("whole orbit: mean", "one view, short: ttach"),
]


def load(name):
    """(images, labels) to train on, to validate on and to test on: 50, 20 and 30 % at random."""
    data = archive(name)
    files = np.split(data["jpeg"], data["offsets"][1:-1])
    decoded = (cv2.imdecode(file, cv2.IMREAD_COLOR_RGB) for file in files)
    pixels = np.stack([cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for image in decoded])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.from_numpy(np.unique(data[SETS[name]], return_inverse=True)[1])
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    parts = order.tensor_split([len(order) // 2, len(order) * 7 // 10])
    return [(images[rows], labels[rows]) for rows in parts]


def two_stages(classes):
    """Pretrained ResNet-18 without its last two stages."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    model.layer3 = model.layer4 = nn.Identity()
    model.num_features = 128
    model.reset_classifier(classes)
    return model.to(memory_format=torch.channels_last)


def train(model, images, labels, batch, steps, seed):
    rng, padded = np.random.default_rng(seed), F.pad(images, [SHIFT] * 4, "reflect")
    order = np.concatenate([rng.permutation(len(labels)) for _ in range(steps * batch // len(labels) + 1)])
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, steps, pct_start=0.1, cycle_momentum=False
    )
    for rows in order[: steps * batch].reshape(steps, batch):
        corners = zip(rows, *rng.integers(2 * SHIFT + 1, size=(2, batch)), strict=True)
        crops = [padded[row, :, top : top + SIDE, left : left + SIDE] for row, top, left in corners]
        optimiser.zero_grad()
        with autocast(images.device):
            loss = F.cross_entropy(model(torch.stack(crops)), labels[rows])
        loss.backward()
        optimiser.step()
        schedule.step()


def measure(run, seed, training, scored):
    """The CPU seconds of training, and for each way to predict, which images it gets right."""
    one_view, batch, steps = RUNS[run]
    torch.manual_seed(seed)
    model = GInvariantHead.swap(two_stages(int(training[1].max()) + 1), train_on_one_view=one_view)
    start = time.process_time()
    train(model, *training, batch, steps, seed)
    seconds = time.process_time() - start
    predictors = {"mean": model.eval()}
    if one_view:
        predictors["plain"] = model.backbone
        predictors["ttach"] = ttach.ClassificationTTAWrapper(model.backbone, ttach.aliases.d4_transform())
        predictors["canonical"] = GInvariantHead.swap(model.backbone, pool="canonical")
    images, labels = scored
    with torch.no_grad():
        right = {
            name: (torch.cat([predict(part) for part in images.split(64)]).argmax(1) == labels).tolist()
            for name, predict in predictors.items()
        }
    return {"seconds": seconds, "right": right}


def report(scores):
    """`scores` holds (seeds, images) arrays. A standard error is the larger of those over the two axes."""
    for name, score in scores.items():
        print(f"  {name}: {score.mean():.2f}, from {score.mean(1).round(2)}")
    for first, second in DIFFERENCES:
        gain = scores[first] - scores[second]
        print(f"  {first} - {second}: {gain.mean():+.2f} ± {max(sem(gain.mean(0)), sem(gain.mean(1))):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps each finished run")
    parser.add_argument("--develop", action="store_true", help="score the validation images")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    parts, scores = {name: load(name) for name in SETS}, {name: {} for name in SETS}
    for run in RUNS:
        for name, (training, validation, test) in parts.items():
            results = [
                kept_figures(
                    options.folder / f"{name} {run} {seed}{' develop' * options.develop}.json",
                    partial(measure, run, seed, training, validation if options.develop else test),
                )
                for seed in range(SEEDS)
            ]
            print(f"{name}, {run}: {np.mean([result['seconds'] for result in results]):.0f} s", flush=True)
            for way in results[0]["right"]:
                scores[name][f"{run}: {way}"] = 100.0 * np.array([each["right"][way] for each in results])
    for name in SETS:
        print(name)
        report(scores[name])


if __name__ == "__main__":
    main()
