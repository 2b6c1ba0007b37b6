"""The U-Net in batches beside single images, on one thread: `python -m tests.benchmarks.unet_speed`."""

from functools import partial

import torch

from edt_augment._support.formats import to_unit_tensor
from edt_augment._support.precision import computes_in_bfloat16
from edt_augment.algebra import Factor
from edt_augment.families.unet import UNetFamily
from tests.benchmarks.speed import SIZES, picture, race

BATCH = {32: 64, 224: 16, 1024: 2}
FACTOR = Factor("value", tuple("abcde"))


def one_by_one(act, images, source, target):
    for parts in zip(images.split(1), source.split(1), target.split(1), strict=True):
        act(*parts)


def under_autocast(act, *batch):
    with torch.autocast("cpu", torch.bfloat16):
        act(*batch)


@torch.no_grad()
def measure(size, moves):
    """Images a second. "Plain" is the network run over every pixel of one image, as the paper's is."""
    images = to_unit_tensor(picture(size, size)).expand(BATCH[size], -1, -1, -1).contiguous()
    source = torch.arange(len(images)) % len(FACTOR)
    batch = images, source, (source + 1) % len(FACTOR)
    fitted, plain = (
        UNetFamily(FACTOR, 3, size=(side, side), moves=moves).requires_grad_(False).eval()
        for side in (min(size, 64), size)
    )
    calls = {
        "plain": partial(one_by_one, plain, *batch),
        "single": partial(one_by_one, fitted, *batch),
        "batch": partial(fitted, *batch),
    }
    if computes_in_bfloat16(images.device):
        calls["batch, autocast"] = partial(under_autocast, fitted, *batch)
    return {name: len(images) / seconds for name, seconds in race(calls, rounds=3).items()}


def main():
    torch.set_num_threads(1)
    print("U-Net, float32: images a second, and the ratios to plain and to single calls")
    for moves in (False, True):
        for size in SIZES:
            rates = measure(size, moves)
            figures = (
                f"{name} {rate:,.1f}"
                + (
                    f" ({rate / rates['plain']:.1f}x, {rate / rates['single']:.1f}x)"
                    if "batch" in name
                    else ""
                )
                for name, rate in rates.items()
            )
            print(f"{size:>5} px, {'flow and paint' if moves else 'paint only'}: {'; '.join(figures)}")


if __name__ == "__main__":
    main()
