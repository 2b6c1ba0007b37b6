"""The eight MNIST tasks of Mouli and Ribeiro (2021), by `select_invariance` or by `train_cg`."""

import argparse
import json
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edt_augment.invariance import CGConv2d, select_invariance
from tests.benchmarks.public_data import archive
from training_hooks import train_cg

CANDIDATES = ("rot90", "rgb", "vflip")
# Each candidate's number of elements in the data, and how to apply the g-th.
MOVES = {
    "rot90": (4, lambda images, g: images.rot90(g, (2, 3))),
    "rgb": (3, lambda images, g: images.roll(g, 1)),
    "vflip": (2, lambda images, g: images.flip(2) if g else images),
}
IGNORED = {"none": (), "colour": ("rgb",), "pose": ("rot90", "vflip"), "all": CANDIDATES}
TASKS = [f"{digits}-{ignored}" for digits in ("34", "all") for ignored in IGNORED]


def make(grey, digits, task, shifted):
    """Red 32 px digits, moved and labelled as `task` says. Only a shifted set shows the ignored groups."""
    which, ignored = task.split("-")
    keep = np.isin(digits, (3, 4)) if which == "34" else slice(None)
    labels = torch.tensor(digits[keep]).long() - (3 if which == "34" else 0)
    images = F.pad(torch.tensor(grey[keep] > 50)[:, None], (2, 2, 2, 2, 0, 2))
    for name, (count, move) in MOVES.items():
        if name not in IGNORED[ignored]:
            drawn = torch.randint(count, labels.shape)
            labels = count * labels + drawn if which == "34" else 2 * labels + (drawn >= count // 2)
        else:
            drawn = torch.randint(1, count, labels.shape) * shifted
        for element in range(count):
            images[drawn == element] = move(images[drawn == element], element)
    return images, labels


class Batches:
    def __init__(self, images, labels, size, shuffle=False):
        self.images, self.labels, self.size, self.shuffle = images, labels, size, shuffle

    def __iter__(self):
        order = (torch.randperm if self.shuffle else torch.arange)(len(self.labels))
        for rows in order.split(self.size):
            yield self.images[rows].to(torch.float32, memory_format=torch.channels_last), self.labels[rows]


def load(task, develop):
    """Training, validation and shifted test batches. To develop, training digits stand in for the test."""
    data = archive("mnist")
    grey, digits = data["x_train"], data["y_train"]
    test = (grey[50_000:], digits[50_000:]) if develop else (data["x_test"], data["y_test"])
    images, labels = make(
        grey[: 50_000 if develop else None], digits[: 50_000 if develop else None], task, False
    )
    return (
        Batches(images[2000:], labels[2000:], 64, shuffle=True),
        Batches(images[:2000], labels[:2000], 250),
        Batches(*make(*test, task, True), 250),
    )


@torch.no_grad()
def accuracy(model, batches):
    model.eval()
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in batches)
    return round(100 * right / len(batches.labels), 2)


def plain_network(classes):
    layers = []
    for into, out, kernel in ((3, 16, 4), (16, 32, 4), (32, 64, 4)):
        layers += [nn.Conv2d(into, out, kernel, 2, 1, bias=False), nn.BatchNorm2d(out), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(1024, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, classes)]
    return nn.Sequential(*layers)


def by_selection(train, validation, test, classes, options):
    model = plain_network(classes).to(memory_format=torch.channels_last)
    with torch.autocast("cpu"):
        found = select_invariance(model, train, validation, CANDIDATES, steps=options.steps or 2000, lr=5e-3)
        return {"chosen": found.invariances, "accuracy": accuracy(found.model, test)}


def cg_network(classes):
    """For 28 px. The last kernel covers its whole map, so pruning it also pools over the poses."""
    layers, into = [nn.ZeroPad2d(-2)], 3
    for out, *shape in ((16, 4, 2, 1), (32, 4, 2, 1), (48, 3, 1, 1), (64, 3, 2, 0), (192, 3, 1, 0)):
        kernel, stride, padding = shape
        candidates = CANDIDATES if into == 3 else ("rot90", "vflip")
        layers += [CGConv2d(into, out, kernel, candidates, stride, padding, bias=False)]
        layers += [nn.BatchNorm2d(out), nn.ReLU(inplace=True)]
        into = out
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(into, classes))


def by_cg_layers(train, validation, test, classes, options):
    train.size = 128
    steps = options.steps or min(750, int(2.5 * len(train.labels) / train.size))
    found = train_cg(cg_network(classes), train, validation, steps=steps, seed=options.seed)
    return {"chosen": found.invariances, "accuracy": accuracy(found.model, test)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["select", "cg"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--develop", action="store_true", help="another seed, and no test digits")
    options = parser.parse_args()
    for task in options.tasks:
        torch.manual_seed(options.seed + 100 * options.develop)
        train, validation, test = load(task, options.develop)
        start = time.process_time()
        method = by_selection if options.method == "select" else by_cg_layers
        result = method(train, validation, test, int(train.labels.max()) + 1, options)
        seconds = round(time.process_time() - start)
        print(json.dumps({"task": task, **result, "cpu_s": seconds}), flush=True)


if __name__ == "__main__":
    main()
