"""What each pool costs on ResNet-18 over rotations and flips, beside a plain pass and ttach."""

import json
import time
from statistics import median

import timm
import torch
import ttach

from edt_augment.invariance import GInvariantHead
from edt_augment.invariance.pooling import POOLS

# Batch, side and rounds.
CASES = ((1, 64, 15), (32, 64, 7), (1, 224, 7), (4, 224, 5))


@torch.no_grad()
def main():
    plain = timm.create_model("resnet18", num_classes=10).eval()
    models = {"plain": plain, "ttach": ttach.ClassificationTTAWrapper(plain, ttach.aliases.d4_transform())}
    models |= {pool: GInvariantHead.swap(plain, "rot90+hflip", pool) for pool in POOLS}
    for batch, side, rounds in CASES:
        images, seconds = torch.randn(batch, 3, side, side), {name: [] for name in models}
        for _ in range(rounds + 1):
            for name, model in models.items():
                # The one-pass models run several times, so that each is timed with its weights in the cache.
                repeats = 4 if name in ("plain", "canonical") else 1
                start = time.perf_counter()
                for _ in range(repeats):
                    model(images)
                seconds[name].append((time.perf_counter() - start) / repeats)
        passes = {
            name: round(
                median(ours / base for ours, base in zip(times[1:], seconds["plain"][1:], strict=True)), 2
            )
            for name, times in seconds.items()
        }
        milliseconds = round(1000 * median(seconds["plain"][1:]), 1)
        print(
            json.dumps({"batch": batch, "side": side, "plain_ms": milliseconds, "passes": passes}), flush=True
        )


if __name__ == "__main__":
    main()
