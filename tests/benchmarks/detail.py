"""The detail family on real pairs, and its speed: `python -m tests.benchmarks.detail [--parts ...]`."""

import argparse
import itertools
import time
from functools import partial

import albumentations as A
import cv2
import numpy as np
import torch
import torch.nn.functional as F

import edt_augment as edt
from edt_augment import albumentations as edt_albumentations
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import handmade
from tests.benchmarks.public_data import archive
from tests.benchmarks.speed import DTYPES, PICTURES, SIZES, Albumentations, picture, print_table, race

SETS = ("scanner", "defocus", "noise")
LAPLACIAN = torch.tensor([[[[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]]])
COLUMNS = "Nothing, dB", "`apply`, dB", "Fine detail, mean", "RMS", "Draws read, %", "Real read, %", "Fit, s"


def psnr(images, truth):
    return float(10 * (255**2 / (images.float() - truth).square().mean((1, 2, 3))).log10().mean())


def figures(augmenter, images, truth, source, target):
    action = RandomFactorAction(augmenter, {"domain": [target]})
    drawn = action({"image": images, "factors": {"domain": source}})["image"]
    ours, real = (F.conv2d(each.float().mean(1, keepdim=True), LAPLACIAN) for each in (drawn, truth))
    return (
        psnr(images, truth),
        psnr(augmenter.apply(images, {"domain": target}, {"domain": source}), truth),
        float(ours.abs().mean() / real.abs().mean()),
        float(ours.std() / real.std()),
        *(100 * augmenter.read(each)["domain"].count(target) / len(each) for each in (drawn, truth)),
    )


def accuracy(sets, seeds, cells):
    """With `cells`, the fit gets one image of each pair, and does not know of pairs."""
    rows = {}
    for name, seed in itertools.product(sets, seeds):
        data = archive(f"{name}_pairs")
        files = np.split(data["jpeg"], data["offsets"][1:-1])
        images = np.stack([cv2.imdecode(file, cv2.IMREAD_COLOR_RGB) for file in files])
        test, places = data["test"].astype(bool), np.arange(len(images))
        train = ~test & ((places // 2 + places) % 2 == 0) if cells else ~test
        table = {column: data[column][train].tolist() for column in ("domain", "pair")[: 2 - cells]}
        start = time.process_time()
        augmenter = edt.fit(images[train], table, pair_by=None if cells else "pair", seed=seed)
        seconds = time.process_time() - start
        print(name, seed, augmenter, flush=True)
        torch.manual_seed(seed)
        sides = [torch.from_numpy(images[test][first::2]).movedim(3, 1) for first in (0, 1)]
        for way in (1, -1) if augmenter.learned else ():
            values = data["domain"][:2].tolist()[::way]
            rows.setdefault(" to ".join(values), []).append(
                (*figures(augmenter, *sides[::way], *values), seconds)
            )
    texts = {
        name: list(map(spanned, zip(*runs, strict=True), (2, 2, 2, 2, 0, 0, 1)))
        for name, runs in rows.items()
    }
    print_table("From cells" if cells else "From pairs", COLUMNS, texts)


def spanned(numbers, places):
    return " to ".join(dict.fromkeys(f"{end(numbers):.{places}f}" for end in (min, max)))


def speed():
    """Every call blurs and adds noise, and reads the image's value first."""
    ours = {form: handmade(form, reading={"native": [5, 10]}) for form in ("detail", "wide detail")}
    columns, rows = [], {}
    for size, dtype in itertools.product(SIZES, DTYPES):
        images = [picture(size, size, dtype, seed) for seed in range(PICTURES)]
        pipeline, turns = A.Compose([A.GaussianBlur(p=1), A.GaussNoise(p=1)]), itertools.cycle(images)
        calls = {"peer": lambda pipeline=pipeline, turns=turns: pipeline(image=next(turns))}
        for name, augmenter in ours.items():
            # A reader that always names the sharpest value, so that no draw is spared any work.
            augmenter.reader(name).output.bias[0] = 1e6
            action = edt_albumentations.RandomFactorAction(augmenter, {name: ["b", "d"]})
            calls[name] = Albumentations().call(action, images)
        seconds = race(calls)
        columns.append(f"{size} {dtype}")
        rows.setdefault("*`GaussianBlur` and `GaussNoise`, µs*", []).append(f"{seconds['peer'] * 1e6:,.0f}")
        for name in ours:
            rows.setdefault(name, []).append(f"{seconds['peer'] / seconds[name]:.1f}")
    print_table("albumentations", columns, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=("pairs", "cells", "speed"), default=("pairs", "cells", "speed")
    )
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    fits = partial(accuracy, options.sets, options.seeds)
    for part in options.parts:
        speed() if part == "speed" else fits(cells=part == "cells")


if __name__ == "__main__":
    main()
