"""Time and memory of edt-compare outside its training steps, and of the calls that go into a loop.

python -m tests.benchmarks.hook_scale [command] [calls] [--folder SCRATCH]
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.data_scale import measure

CLASSES, CAMERAS = 500, 20


def tinted(count, classes, cameras, side):
    """Blocky patterns under each camera's tint, in about half of the cells."""
    import numpy as np

    rng = np.random.default_rng(0)
    patterns, tints = rng.integers(200, size=(classes, 4, 4, 3)), rng.uniform(0.4, 1, (cameras, 1, 1, 3))
    labels = rng.integers(classes, size=count)
    domains = (labels + rng.integers(cameras // 2 + 1, size=count)) % cameras
    blocks = ((patterns[labels] + rng.integers(56, size=(count, 4, 4, 3))) * tints[domains]).astype(np.uint8)
    images = blocks.repeat(side // 4, 1).repeat(side // 4, 2)
    return images, {"class": labels.tolist(), "camera": domains.tolist()}


def write_inputs(folder):
    import cv2
    import numpy as np

    from edt_augment.demo import write_manifest

    write_manifest(folder, "small", *tinted(1000, 10, 5, 32))
    write_manifest(folder, "large", *tinted(100_000, CLASSES, CAMERAS, 32))
    images, table = tinted(100, 4, 4, 32)
    manifest = write_manifest(folder, "photos", images, table)
    grain = np.random.default_rng(0).integers(12, size=(3000, 4000, 3), dtype=np.uint8)
    for file, image in zip(sorted((folder / "photos").iterdir()), images, strict=True):
        cv2.imwrite(file.with_suffix(".jpg"), cv2.add(cv2.resize(image, (4000, 3000)), grain))
    manifest.write_text(manifest.read_text().replace(".png", ".jpg"))


def command(folder):
    if not (folder / "photos.csv").exists():
        # In another process, because a child's peak memory starts at its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_inputs, [folder])
    for name, *options in (
        ("small.csv", "--methods", "erm"),
        ("large.csv", "--methods", "erm"),
        ("large.csv", "--methods", "crm"),
        ("large.csv", "--methods", "edt", "--family", "colour"),
        ("photos.csv", "--methods", "erm", "--size", "224"),
    ):
        with tempfile.TemporaryDirectory() as runs:
            fixed = ("--label", "class", "--steps", 1, "--batch-size", 8, "--runs", runs)
            measure(" ".join(["edt-compare", name, *options]), "edt-compare", folder / name, *options, *fixed)


def report(title, call, rounds=9):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(f"{title:58} {1000 * statistics.median(times):9.2f} ms", flush=True)


def calls(folder):
    import torch
    from torch import nn

    import edt_augment as edt
    from edt_augment.algebra import Factor, Grid
    from edt_augment.families.unet import UNetFamily
    from edt_augment.invariance import CGSequence
    from edt_augment.model.actions import Actions
    from tests.benchmarks.handmade import colour, reader
    from training_hooks import (
        CGPenalty,
        EquivarianceLoss,
        FillingHook,
        JointTraining,
        Recipe,
        compare_methods,
    )

    def backward(loss, *arguments):
        loss(*arguments).backward()

    def validate(hook, batches, logits):
        for batch in batches:
            hook.observe(batch, logits)
        hook.report()

    for count, classes, cameras, size, side in ((1000, 10, 5, 32, 32), (100_000, CLASSES, CAMERAS, 64, 224)):
        print(f"{count:,} images, {classes} classes, {cameras} cameras; batches of {size} at {side} px")
        data = tinted(count, classes, cameras, 32)
        compare = partial(compare_methods, *data, label="class", methods="erm", recipe=Recipe(steps=1))
        report("  compare_methods, one step", compare, rounds=3)

        factors = [Factor("class", tuple(range(classes))), Factor("camera", tuple(range(cameras)))]
        cells, images = torch.tensor(list(data[1].values())).T, torch.rand(size, 3, side, side)
        with torch.no_grad():
            families = colour(factors[1], 3, matrix=True), UNetFamily(factors[1], 3, width=16, size=(32, 32))
            simple, network = (
                edt.Augmenter(Grid(factors, cells), ["class"], Actions({1: it}, {1: reader(cameras, 3)}), 3)
                for it in families
            )
        # As good as free, so that the time is the library's own.
        model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
        hook = FillingHook(simple)
        batches = [(images, part[:, 0], {"camera": part[:, 1]}) for part in cells.split(size)[:-1]]
        report("  FillingHook.fill", partial(hook.fill, batches[0]))
        report("  FillingHook.observe, all images", partial(validate, hook, batches, model(images)), rounds=3)
        report("  EquivarianceLoss", partial(backward, EquivarianceLoss(simple), model, images, cells[:size]))
        join = partial(JointTraining, EquivarianceLoss(network), *data)
        report("  JointTraining, set-up", join, rounds=3)
        optimiser = torch.optim.SGD(model.parameters(), 0.01)
        report("  JointTraining.step", partial(join().step, model, optimiser, images, cells[:size]), rounds=3)

    for length in (5, 200):
        layer = CGSequence(length, 64)
        report(f"CGPenalty, a layer of {len(layer.blocks)} blocks", partial(backward, CGPenalty(), layer))


def main():
    parts = {part.__name__: part for part in (command, calls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="{command,calls}")
    parser.add_argument("--folder", type=Path, help="keep the generated inputs here, for later runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options.folder or Path(scratch))


if __name__ == "__main__":
    main()
