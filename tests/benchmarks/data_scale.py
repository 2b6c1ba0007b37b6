"""Time and memory of the commands that read and write users' data.

python -m tests.benchmarks.data_scale {audit,fit,large,fill,reading} [--folder SCRATCH]
"""

import argparse
import csv
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent


def measure(title, command, *arguments):
    """Run a command, and print its time and the peak memory of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [BIN / command, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed on {arguments}")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{title:58} {wall:6.2f} s  {cpu:6.2f} CPU-s  {usage.ru_maxrss / 1024:6.0f} MB", flush=True)


def prepare(folder, part):
    """Inputs are made in another process, because a child's peak memory starts at its parent's."""
    if not (folder / part).exists():
        subprocess.run([sys.executable, "-m", __spec__.name, f"write-{part}", "--folder", folder], check=True)
    return folder / part


def write_manifests(folder):
    import numpy as np
    import polars as pl

    rng, rows = np.random.default_rng(0), 1_000_000
    paths = pl.format("images/shard_{}/img_{}.jpg", pl.int_range(rows) // 1000, pl.int_range(rows)).alias(
        "image"
    )
    label = rng.integers(1000, size=rows)
    usual = pl.DataFrame(
        {
            "label": label,
            "camera": np.char.add("camera ", ((label + rng.integers(4, size=rows)) % 20).astype(str)),
            "light": rng.choice(["day", "dusk", "night"], rows),
        }
    ).with_columns(paths)
    spare = usual.with_columns(
        id=pl.int_range(rows),
        sharpness=rng.random(rows).round(6),
        caption=pl.format("a photo of class {}, by {}", "label", "camera"),
        split=rng.choice(["train", "val"], rows, p=[0.9, 0.1]),
    )
    usual.head(1000).write_csv(folder / "small.csv")
    usual.write_csv(folder / "usual.csv")
    usual.write_parquet(folder / "usual.parquet")
    usual.write_ndjson(folder / "usual.jsonl")
    spare.write_csv(folder / "spare.csv")
    names = ["label", *(f"factor_{number}" for number in range(11))]
    twelve = pl.DataFrame(rng.integers(10, size=(rows, 12)), schema=names, orient="row")
    twelve.with_columns(paths).write_csv(folder / "twelve.csv")


def shapes(count, seed):
    """Exactly `count` of the demo's images, spread evenly over its cells."""
    import numpy as np

    from edt_augment.demo import demo_data

    images, table = demo_data(per_cell=-(-count // len(demo_data(per_cell=1)[0])), seed=seed)
    rows = np.linspace(0, len(images) - 1, count).round().astype(int)
    return images[rows], {name: [column[row] for row in rows] for name, column in table.items()}


def write_shapes(folder):
    from edt_augment.demo import write_manifest

    for count in (10_000, 100_000):
        write_manifest(folder, str(count), *shapes(count, seed=1))


def write_photos(folder):
    """200 JPEG files of 1600 x 1200 px: the demo's shapes, enlarged, with grain."""
    import cv2
    import numpy as np

    images, table = shapes(200, seed=2)
    grain = np.random.default_rng(0).integers(0, 12, (1200, 1600, 3), dtype=np.uint8)
    names = [f"{index}.jpg" for index in range(len(images))]
    for name, image in zip(names, images, strict=True):
        cv2.imwrite(folder / name, cv2.add(cv2.resize(image[..., ::-1], (1600, 1200)), grain))
    write_rows(folder / "photos.csv", names, table)


def write_scenes(folder):
    """10,000 JPEG files of 224 px, unpaired, once under a gamma and once under a side light."""
    import cv2

    from tests.benchmarks.known_tasks import TASKS

    for name, task in (("gamma", "gamma, cells"), ("light", "side light, cells")):
        images, table = TASKS[task].data(seed=3, side=56, count=10_000)
        names = [f"{name}-{index}.jpg" for index in range(len(images))]
        for file, image in zip(names, images, strict=True):
            cv2.imwrite(folder / file, cv2.resize(image[..., ::-1], (224, 224)))
        write_rows(folder / f"{name}.csv", names, table)


def write_rows(path, names, table):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([["image", *table], *zip(names, *table.values(), strict=True)])


def audit(folder):
    manifests = prepare(folder, "manifests")
    for command in ("edt-audit", "edt-fill"):
        measure(f"{command} --help", command, "--help")
    for name in ("small.csv", "usual.csv", "usual.parquet", "usual.jsonl", "spare.csv", "twelve.csv"):
        options = ("--label", "label", "--out", folder / "audit.html", "--force")
        measure(f"edt-audit {name}", "edt-audit", manifests / name, *options)


def fit(folder):
    small, photos = prepare(folder, "shapes"), prepare(folder, "photos")
    for manifest in (small / "10000.csv", small / "100000.csv", photos / "photos.csv"):
        options = ("--label", "shape", "--out", folder / f"{manifest.stem}.edt", "--force")
        measure(f"edt-fit {manifest.name}", "edt-fit", manifest, *options)


def large(folder):
    for name in ("gamma", "light"):
        options = ("--label", "class", "--out", folder / f"{name}.edt", "--force")
        measure(f"edt-fit {name}.csv", "edt-fit", prepare(folder, "scenes") / f"{name}.csv", *options)


def fill(folder):
    """Run after `fit`."""
    options = ("--label", "shape", "--family", "unet", "--unet", "steps=300", "--force")
    measure("edt-fit, U-Net", "edt-fit", folder / "photos/photos.csv", *options, "--out", folder / "unet.edt")
    inputs = (("shapes/10000.csv", "png"), ("photos/photos.csv", "jpg"))
    for augmenter, (name, kind), workers in itertools.product(("10000.edt", "unet.edt"), inputs, (0, 2)):
        shutil.rmtree(folder / "filled", ignore_errors=True)
        options = ("--out", folder / "filled", "--format", kind, "--workers", workers)
        title = f"edt-fill {name} {augmenter}, {workers} workers"
        measure(title, "edt-fill", folder / name, folder / augmenter, *options)


def reading(folder):
    """Run after `fit`. Timed in turns with torchvision's way to the same small tensors."""
    import torch
    from torchvision.datasets.folder import pil_loader
    from torchvision.transforms.v2 import functional

    from edt_augment.data import open_images, read_data
    from edt_augment.data.sample import load_small

    def best(**functions):
        times = {name: [] for name in functions}
        for _ in range(3):
            for name, function in functions.items():
                start = time.perf_counter()
                function()
                times[name].append(time.perf_counter() - start)
        return {name: min(each) for name, each in times.items()}

    def report(title, count, **functions):
        rates = (f"{name} {count / seconds:,.0f}/s" for name, seconds in best(**functions).items())
        print(f"{title:34}", *rates, sep="  ", flush=True)

    def read(name, count):
        source = read_data(folder / name)[0]
        rows, size = range(count), load_small(source, [0])[0].shape[2:]
        paths = [source.path(row) for row in rows]

        def check():
            open_images(paths).check()

        def peer():
            images = (functional.resize(pil_loader(source.path(row)), size) for row in rows)
            return torch.stack([functional.pil_to_tensor(image) for image in images]).half() / 255

        report(name, count, check=check, load_small=lambda: load_small(source, rows), torchvision=peer)

    read("photos/photos.csv", 60)
    read("shapes/10000.csv", 3000)


def main():
    writers = {
        part.__name__.replace("_", "-"): part
        for part in (write_manifests, write_shapes, write_photos, write_scenes)
    }
    parts = {part.__name__: part for part in (audit, fit, large, fill, reading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="{audit,fit,large,fill,reading}")
    parser.add_argument("--folder", type=Path, help="keep the generated inputs here, for later runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        for part in options.parts:
            if part in writers:
                (inputs := folder / part.removeprefix("write-")).mkdir(parents=True)
                writers[part](inputs)
            else:
                parts[part](folder)


if __name__ == "__main__":
    main()
