"""The four sequence tasks of Mouli and Ribeiro (2021), by `train_cg`."""

import argparse
import json
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from edt_augment.invariance import CGSequence
from training_hooks import train_cg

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


def loader(task, count):
    data = TensorDataset(*make(task, count, shifted=False))
    return DataLoader(data, None, sampler=BatchSampler(RandomSampler(data), 128, drop_last=False))


def run(task, seed):
    found = train_cg(Network(), loader(task, 6400), loader(task, 1600), loss=F.mse_loss, seed=seed)
    model, result = found.model, {"tied": found.invariances}
    with torch.no_grad():
        for name, shifted in (("like_training", False), ("accuracy", True)):
            values, labels = make(task, 2000, shifted)
            result[name] = round(100 * float((model(values).round() == labels).double().mean()), 2)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for task in options.tasks:
        torch.manual_seed(options.seed)
        start = time.process_time()
        result = run(task, options.seed)
        print(json.dumps({"task": task, **result, "cpu_s": round(time.process_time() - start)}), flush=True)


if __name__ == "__main__":
    main()
