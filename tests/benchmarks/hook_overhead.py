"""What `FillingHook.fill` adds to a resnet18 training step: `python -m tests.benchmarks.hook_overhead`."""

import argparse
import statistics
import time
from collections import defaultdict
from functools import partial

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision.transforms.v2.functional import normalize

from tests.benchmarks.handmade import FORMS, handmade
from training_hooks import FillingHook
from training_hooks.precision import autocast

BATCH_SIZES = {32: 128, 64: 64, 224: 16}
STATISTICS = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
ROUNDS = 7


def shares(size, device):
    """Seconds for a step, and each form's time as a share of it. The hook has to read each image's value."""
    model = timm.create_model("resnet18", num_classes=2).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    images = normalize(torch.rand(BATCH_SIZES[size], 3, size, size, device=device), **STATISTICS)
    labels = torch.randint(2, (len(images),), device=device)

    def step():
        with autocast(device):
            logits = model(images.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()

    fills = {
        form: partial(FillingHook(handmade(form), **STATISTICS).fill, (images, labels)) for form in FORMS
    }
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for name, call in {"step": step, **fills}.items():
            start = time.perf_counter()
            call()
            torch.get_device_module(device).synchronize()
            times[name].append(time.perf_counter() - start)
    seconds = statistics.median(times.pop("step"))
    return seconds, {form: statistics.median(each) / seconds for form, each in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    for size, count in BATCH_SIZES.items():
        seconds, added = shares(size, device)
        print(f"{count} images of {size} px: a step takes {1000 * seconds:.0f} ms")
        print(*(f"  {form:20}{share:6.1%}" for form, share in added.items()), sep="\n")
