"""The four sequence tasks of Mouli and Ribeiro (2021), with a CG sequence layer."""

import argparse
import json
import time

import torch
import torch.nn.functional as F
from torch import nn

from edt_augment.invariance import CGSequence
from training_hooks.cg_penalty import CGPenalty

LENGTH = 10
LABELS = {
    "sum": lambda x: x.sum(1),
    "sum-from-2": lambda x: x[:, 1:].sum(1),
    "alternating": lambda x: x[:, ::2].sum(1) - x[:, 1::2].sum(1),
    "geometric": lambda x: (x >= 22).cumprod(1).sum(1),
}


def make(task, count, shifted):
    if task in ("sum", "geometric"):
        values = torch.randint(1, 100, (count, LENGTH))
        if task == "sum" and not shifted:
            values = values.sort().values
    else:
        low, high = torch.randint(1, 50, (count // 2, LENGTH)), torch.randint(50, 100, (count // 2, LENGTH))
        if not shifted:
            low, high = low.sort().values, high.sort(descending=True).values
        values = torch.cat([low, high])
    return values, LABELS[task](values).float()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("embedding", torch.randn(100, 128))
        self.each = nn.Sequential(nn.Linear(128, 128), nn.ReLU())
        self.mix = CGSequence(LENGTH, 128)
        self.out = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, values):
        # The layer sums the features anyway, and there are only 100 tokens to compute them for.
        tokens = self.each(self.embedding).sum(1, keepdim=True)
        return self.out(self.mix(F.embedding(values, tokens)))[:, 0]


def run(task, epochs, strength, lr):
    model, penalty = Network(), CGPenalty(strength)
    values, labels = make(task, 6400, shifted=False)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, lr, epochs * 100, pct_start=0.05, cycle_momentum=False
    )
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(64):
            optimiser.zero_grad()
            (F.mse_loss(model(values[rows]), labels[rows]) + penalty(model)).backward()
            optimiser.step()
            schedule.step()
    result = {"shares": [round(share, 3) for share in model.mix.shares().values()]}
    with torch.no_grad():
        for name, shifted in (("like_training", False), ("accuracy", True)):
            values, labels = make(task, 2000, shifted)
            result[name] = round(100 * float((model(values).round() == labels).double().mean()), 2)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--strength", type=float, default=10)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for task in options.tasks:
        torch.manual_seed(options.seed)
        start = time.process_time()
        result = run(task, options.epochs, options.strength, options.lr)
        print(json.dumps({"task": task, **result, "cpu_s": round(time.process_time() - start)}), flush=True)


if __name__ == "__main__":
    main()
