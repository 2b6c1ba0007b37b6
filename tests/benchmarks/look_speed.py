"""A donor's look beside other stain and style transforms: `python -m tests.benchmarks.look_speed`."""

import itertools

import albumentations as A
import cv2
import numpy as np
import torch
import torchstain

from edt_augment.albumentations import RandomFactorAction
from tests.benchmarks.handmade import handmade
from tests.benchmarks.public_data import archive
from tests.benchmarks.speed import print_table, race

SIZES = (32, 96, 224, 500, 1024)


def tissue(side, count=4):
    """Mosaics of real stained patches, since the stain normalisers fail on other images."""
    data = archive("scanner_pairs")
    files = np.split(data["jpeg"], data["offsets"][1:-1])[::2]
    patches, across = (cv2.imdecode(file, cv2.IMREAD_COLOR)[..., ::-1] for file in files), -(-side // 128)
    rows = (np.hstack(list(itertools.islice(patches, across))) for _ in range(count * across))
    return [np.vstack(list(itertools.islice(rows, across)))[:side, :side].copy() for _ in range(count)]


def contestants(side):
    *images, donor = tissue(side)
    augmenter = handmade("matrix and look")

    def each(call, inputs=images):
        inputs = itertools.cycle(inputs)
        return lambda: call(next(inputs))

    def composed(transform):
        pipeline = A.Compose([transform])
        return each(lambda image: pipeline(image=image, donors=[donor]))

    calls = {
        "random": composed(RandomFactorAction(augmenter)),
        "like": each(lambda image: augmenter.apply(image, like=donor)),
        "PixelDistributionAdaptation": composed(A.PixelDistributionAdaptation(metadata_key="donors", p=1)),
        "HEStain": composed(A.HEStain(p=1)),
        "FDA": composed(A.FDA(metadata_key="donors", p=1)),
    }
    for name, backend in itertools.product(("Macenko", "Reinhard"), ("numpy", "torch")):
        normaliser = getattr(torchstain.normalizers, f"{name}Normalizer")(backend=backend)
        *inputs, target = (
            it if backend == "numpy" else torch.tensor(it).movedim(2, 0) for it in (*images, donor)
        )
        normaliser.fit(target)
        options = {"stains": False} if name == "Macenko" else {}
        calls[name, backend] = each(
            lambda image, it=normaliser, how=options: it.normalize(image, **how), inputs
        )
    return calls


def main():
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    rows = {}
    for side in SIZES:
        seconds = race(contestants(side), rounds=5, least=2)
        ours = seconds.pop("random"), seconds.pop("like")
        rows.setdefault("*ours, µs*", []).append(" / ".join(f"{1e6 * it:,.0f}" for it in ours))
        for name in ("Macenko", "Reinhard"):
            seconds[f"torchstain's {name}"] = min(seconds.pop((name, it)) for it in ("numpy", "torch"))
        for name, peer in seconds.items():
            rows.setdefault(name, []).append(" / ".join(f"{peer / it:.1f}" for it in ours))
    print_table("Times as fast: a random action / `like=`", [f"{side} px" for side in SIZES], rows)


if __name__ == "__main__":
    main()
