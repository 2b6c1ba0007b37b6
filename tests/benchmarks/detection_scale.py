"""CPU time and memory of reading, auditing and filling annotated data sets.

python -m tests.benchmarks.detection_scale [audit] [calls]
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import msgspec
import numpy as np
import PIL.Image
import PIL.ImageDraw

CLASSES, CAMERAS, OBJECTS_PER_IMAGE = 80, "abcde", 10


def make_coco(images, size, corners):
    """Each camera sees 32 classes. Objects are polygons, or with no `corners` only boxes."""
    rng, (height, width) = np.random.default_rng(0), size
    rows = rng.integers(images, size=images * OBJECTS_PER_IMAGE)
    classes = (16 * (rows % len(CAMERAS)) + rng.integers(32, size=len(rows))) % CLASSES
    sides = rng.uniform(0.05, 0.3, (len(rows), 2)) * [width, height]
    boxes = np.column_stack([rng.random(sides.shape) * ([width, height] - sides), sides]).round(2)
    turns = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    circle = (1 + np.column_stack([np.cos(turns), np.sin(turns)])) / 2

    def record(index):
        box = boxes[index]
        fields = {"id": index + 1, "image_id": int(rows[index]), "category_id": int(classes[index]) + 1}
        fields |= {"bbox": box.tolist(), "area": round(float(box[2] * box[3]), 2), "iscrowd": 0}
        if corners:
            fields["segmentation"] = [(box[:2] + circle * box[2:]).round(2).ravel().tolist()]
        return msgspec.Raw(msgspec.json.encode(fields))

    return {
        "images": [
            {
                "id": row,
                "file_name": f"images/{row}.jpg",
                "width": width,
                "height": height,
                "camera": CAMERAS[row % 5],
            }
            for row in range(images)
        ],
        "annotations": list(map(record, range(len(rows)))),
        "categories": [{"id": number + 1, "name": f"class {number}"} for number in range(CLASSES)],
    }


def write_large(folder, corners):
    Path(folder, "large.json").write_bytes(msgspec.json.encode(make_coco(100_000, (480, 640), int(corners))))


def in_process(*arguments):
    """CPU seconds and peak megabytes of a new Python process."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def audit(folder):
    path = folder / "large.json"
    for corners in (0, 12):
        # A child's peak memory starts from its parent's.
        in_process("-c", f"from {__spec__.name} import *; write_large({str(folder)!r}, {corners})")
        print(f"{corners} corners, {path.stat().st_size / 2**20:.0f} MB")
        print("  edt-audit:", in_process("-c", "from edt_augment.commands.audit import main; main()", path))
        print(
            "  pycocotools:",
            in_process("-c", f"from pycocotools.coco import COCO; COCO({str(path)!r})"),
            flush=True,
        )


def write_sets(folder, images, size):
    """One set of images, annotated in each format."""
    from tests.benchmarks.public_data import eurosat

    content, (height, width) = make_coco(images, size, 12), size
    for name in ("images", "labels", "masks"):
        (folder / name).mkdir(parents=True)
    (folder / "coco.json").write_bytes(msgspec.json.encode(content))
    (folder / "data.yaml").write_text(f"train: images\nnc: {CLASSES}")
    (folder / "metadata.csv").write_text(
        "file,camera\n" + "".join(f"{n}.jpg,{CAMERAS[n % 5]}\n" for n in range(images))
    )
    objects = [[] for _ in range(images)]
    for record in map(msgspec.json.decode, content["annotations"]):
        objects[record["image_id"]].append((record["category_id"], record["segmentation"][0]))
    for row, scene in enumerate(eurosat()[0][:: 5000 // images][:images]):
        PIL.Image.fromarray(scene).resize((width, height)).save(folder / f"images/{row}.jpg")
        mask, lines = PIL.Image.new("L", (width, height)), []
        for number, outline in objects[row]:
            PIL.ImageDraw.Draw(mask).polygon(outline, number)
            lines.append(
                " ".join(
                    map(str, [number - 1, *(np.reshape(outline, (-1, 2)) / [width, height]).ravel().round(6)])
                )
            )
        mask.save(folder / f"masks/{row}.png")
        (folder / f"labels/{row}.txt").write_text("\n".join(lines))
    (folder / "by-masks").mkdir()
    for name in ("images", "masks", "metadata.csv"):
        (folder / "by-masks" / name).symlink_to(folder / name)
    return {"COCO": folder / "coco.json", "YOLO": folder / "data.yaml", "masks": folder / "by-masks"}


def timed(function, count):
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        function()
    return f"{(time.process_time() - start) / count * 1000:.2f}"


def cameras(form):
    import torch

    from edt_augment.algebra import Factor, Grid
    from edt_augment.augmenter import Augmenter
    from edt_augment.model.actions import Actions
    from tests.benchmarks.handmade import family, reader

    factor = Factor("camera", tuple(CAMERAS))
    with torch.no_grad():
        actions = Actions({0: family(form, factor, 3)}, {0: reader(len(factor), 3)})
    return Augmenter(Grid([factor], np.arange(len(factor))), [], actions, 3)


def time_set(path, images, samples, peer):
    """Milliseconds for each image: reading, then a sample and a file under each kind of action."""
    import edt_augment as edt
    from edt_augment.commands import fill

    source, table = edt.read_data(path)
    cells = [timed(lambda: edt.read_data(path), images)]
    for form in ("curves and matrix", "warp"):
        augmenter, out = cameras(form), Path(tempfile.mkdtemp(dir=path.parent.parent))
        dataset = edt.FilledDataset(source, augmenter, table)
        dataset[0]
        cells.append(timed(lambda it=dataset: [it[index] and None for index in range(samples)], samples))
        cells += [timed(lambda form=form: peer(form), samples)] if peer else [""]
        augmenter.save(out / "a.edt")
        arguments = [path, out / "a.edt", "--out", out / "filled", "--workers", 0, "--per-cell", 2]

        def run(arguments=arguments):
            with contextlib.suppress(SystemExit):
                fill.main(arguments)

        total = float(timed(run, 1))
        made = sum(
            "generated" in str(it) or "images-" in str(it)
            for it in out.rglob("*.png")
            if "masks" not in it.parts
        )
        cells.append(f"{total / made:.2f}")
    return cells


def calls(folder):
    from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
    from torchvision.transforms import v2

    warnings.simplefilter("ignore")
    steps = {
        "curves and matrix": v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
        "warp": v2.RandomAffine(15, (0.1, 0.1), interpolation=2),
    }
    print("| Set | Reading | Colour: sample | torchvision | file | Warp: sample | torchvision | file |")
    for images, size, samples in ((500, (64, 64), 200), (50, (720, 1280), 20)):
        for name, path in write_sets(folder / str(images), images, size).items():
            peer = None
            if name == "COCO":
                with contextlib.redirect_stdout(io.StringIO()):
                    plain = wrap_dataset_for_transforms_v2(
                        CocoDetection(path.parent, path), ("boxes", "labels", "masks")
                    )

                def peer(form, plain=plain, samples=samples):
                    for index in range(samples):
                        steps[form](*plain[index])

            print(
                f"| {name}, {size[1]} x {size[0]} |",
                " | ".join(time_set(path, images, samples, peer)),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("audit", "calls"):
        with tempfile.TemporaryDirectory() as scratch:
            {"audit": audit, "calls": calls}[part](Path(scratch))
