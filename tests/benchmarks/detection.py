"""A small detector of digits on EuroSAT scenes, whose classes are tied to five simulated cameras.

python -m tests.benchmarks.detection [SEED ...]
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import torch.nn.functional as F
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.ops import batched_nms, box_convert, masks_to_boxes
from torchvision.transforms.v2.functional import pil_to_tensor

import edt_augment as edt
from edt_augment.commands import fit
from tests.benchmarks.cameras import CAMERAS, Responses, record, split_scenes
from tests.benchmarks.public_data import archive

CLASSES, SIDE, DIGIT, STRIDE = 10, 48, 20, 8
TRAINING_IMAGES, TEST_IMAGES = 2000, 500
STEPS, BATCH = 500, 32
# Camera c sees classes 2c, 2c + 1 and 2c + 2 (mod 10).
SEEN = (np.arange(CLASSES) - 2 * np.arange(CAMERAS)[:, None]) % CLASSES < 3


def compose(scenes, digits, labels, allowed, rng):
    """Up to three digits on each scene, of its `allowed` classes. One scene in ten has none."""
    inks = F.interpolate(torch.from_numpy(digits[:, None] / 255).float(), DIGIT, mode="area")[:, 0]
    boxes, of_class = (
        masks_to_boxes(inks > 0.2).tolist(),
        [np.flatnonzero(labels == it) for it in range(CLASSES)],
    )
    scenes, objects = scenes[..., :SIDE, :SIDE].float(), []
    for row, scene in enumerate(scenes):
        for quarter in rng.permutation(4)[: rng.choice(4, p=[0.1, 0.3, 0.3, 0.3])]:
            label = int(rng.choice(np.flatnonzero(allowed[row])))
            digit = rng.choice(of_class[label])
            y, x = (np.array(divmod(quarter, 2)) * (SIDE - DIGIT - 6) + rng.integers(0, 7, 2)).tolist()
            paint = torch.tensor(rng.uniform(170, 255) * rng.uniform(0.85, 1, (3, 1, 1))).float()
            scene[:, y : y + DIGIT, x : x + DIGIT].lerp_(paint, inks[digit])
            left, top, right, bottom = boxes[digit]
            box = [x + left, y + top, right - left + 1, bottom - top + 1]
            found = {
                "image_id": row,
                "category_id": label + 1,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }
            objects.append({"id": len(objects) + 1, **found})
    return scenes.round().byte(), objects


def write_coco(folder, scenes, objects, cameras, responses):
    folder.mkdir()
    images = []
    for row, image in enumerate(record(responses, scenes, torch.from_numpy(cameras)).movedim(1, -1).numpy()):
        PIL.Image.fromarray(image).save(folder / f"{row}.png", compress_level=1)
        images.append(
            {
                "id": row,
                "file_name": f"{row}.png",
                "width": SIDE,
                "height": SIDE,
                "camera": f"cam{cameras[row]}",
            }
        )
    categories = [{"id": label + 1, "name": f"digit {label}"} for label in range(CLASSES)]
    content = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(content))


def write_sets(folder, seed):
    """`every` has the pictures of `tied`, each under any camera. `unseen` and `seen` are for testing."""
    rng, mnist = np.random.default_rng(seed), archive("mnist")
    responses = Responses(rng)
    (training, _), (testing, _) = split_scenes(rng)
    cameras = rng.integers(CAMERAS, size=TRAINING_IMAGES)
    content = compose(
        training[: len(cameras)], mnist["x_train"][:10_000], mnist["y_train"][:10_000], SEEN[cameras], rng
    )
    write_coco(folder / "tied", *content, cameras, responses)
    write_coco(folder / "every", *content, rng.permutation(cameras), responses)
    cameras = rng.integers(CAMERAS, size=TEST_IMAGES)
    for name, allowed in {"unseen": ~SEEN, "seen": SEEN}.items():
        content = compose(testing[: len(cameras)], mnist["x_test"], mnist["y_test"], allowed[cameras], rng)
        write_coco(folder / name, *content, cameras, responses)


class Detector(nn.Sequential):
    """Each cell of a grid scores the classes, and gives the box of an object whose centre is near it."""

    def __init__(self):
        layers = []
        for before, after, stride in ((3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 48, 1)):
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        super().__init__(*layers, nn.Conv2d(48, 1 + CLASSES + 4, 1))
        ticks = torch.arange(0.0, SIDE, STRIDE)
        self.centres = torch.cartesian_prod(ticks, ticks).flip(1)

    def forward(self, images):
        cells = super().forward((images / 255).contiguous(memory_format=torch.channels_last)).flatten(2).mT
        logits, shifts, sides = cells.split([1 + CLASSES, 2, 2], -1)
        return logits, torch.cat([self.centres + shifts * STRIDE, (sides + 1.5) * STRIDE], -1)

    def loss(self, images, targets):
        logits, boxes = self(images)
        wanted = box_convert(torch.cat([it["boxes"] for it in targets]).float(), "xyxy", "cxcywh")
        rows = torch.arange(len(targets)).repeat_interleave(
            torch.tensor([len(it["boxes"]) for it in targets])
        )
        objects, cells = ((wanted[:, None, :2] - self.centres).abs() <= 0.75 * STRIDE).all(-1).nonzero().T
        labels = torch.zeros(logits.shape[:2], dtype=torch.int64)
        labels[rows[objects], cells] = torch.cat([it["labels"] for it in targets])[objects]
        return (
            F.cross_entropy(logits.mT, labels)
            + F.l1_loss(boxes[rows[objects], cells], wanted[objects]) / STRIDE
        )


def loaded(folder):
    """As torchvision reads a COCO file, held in memory."""
    empty = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}
    dataset = wrap_dataset_for_transforms_v2(CocoDetection(folder, folder / "annotations.json"))
    return [
        (pil_to_tensor(image), empty | target)
        for image, target in map(dataset.__getitem__, range(len(dataset)))
    ]


def train(dataset, seed):
    torch.manual_seed(seed)
    model = Detector().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, STEPS)
    loader = DataLoader(
        dataset, BATCH, shuffle=True, drop_last=True, collate_fn=lambda it: zip(*it, strict=True)
    )
    batches = (batch for _ in range(STEPS) for batch in loader)
    for _, (images, targets) in zip(range(STEPS), batches, strict=False):
        optimiser.zero_grad()
        model.loss(torch.stack(images), targets).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def average_precision(model, folder):
    """COCO's AP over all overlaps, and at an overlap of 0.5."""
    results = []
    for row, (logits, boxes) in enumerate(
        zip(*model(torch.stack([it for it, _ in loaded(folder)])), strict=True)
    ):
        chances = logits.softmax(-1)[:, 1:]
        cells, labels = (chances > 0.02).nonzero().T
        corners, scores = box_convert(boxes[cells], "cxcywh", "xyxy"), chances[cells, labels]
        found = torch.column_stack([box_convert(corners, "xyxy", "xywh"), scores, labels + 1])
        results += [[row, *it] for it in found[batched_nms(corners, scores, labels, 0.4)].tolist()]
    truth = COCO(folder / "annotations.json")
    evaluation = COCOeval(truth, truth.loadRes(np.array(results)), "bbox")
    evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., -1]
    return 100 * precision.mean(), 100 * precision[0].mean()


def command(main, *arguments):
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.suppress(SystemExit):
        main([*arguments, "--json"])
    return json.loads(printed.getvalue())


def measure(folder, seed):
    write_sets(folder, seed)
    data, augmenter, start = folder / "tied/annotations.json", folder / "cameras.edt", time.process_time()
    family = command(fit.main, data, "--out", augmenter, "--seed", seed)["factors"]["camera"]["family"]
    print(f"seed {seed}: {family}, fitted in {time.process_time() - start:.0f} s", flush=True)
    images, table = edt.read_data(data)
    sets = {
        "plain": lambda: loaded(folder / "tied"),
        "FilledDataset": lambda: edt.FilledDataset(
            images, augmenter, table, lambda image, target: (pil_to_tensor(image), target), seed=seed
        ),
        "every combination": lambda: loaded(folder / "every"),
    }
    rows = {}
    for name, dataset in sets.items():
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            model = train(dataset(), seed)
            rows[name] = [
                *average_precision(model, folder / "unseen"),
                *average_precision(model, folder / "seen"),
            ]
        print(f"  {name}: {np.round(rows[name], 1)} in {time.process_time() - start:.0f} s", flush=True)
    return rows


def main(seeds):
    torch.set_num_threads(1)
    runs = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            runs.append(measure(Path(folder), seed))
    figures = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    plain, ceiling = figures["plain"][:, 0], figures["every combination"][:, 0]
    print("| Training | Unseen AP | Unseen AP50 | Seen AP | Seen AP50 | Gap in unseen AP closed, by seed |")
    for name, values in figures.items():
        closed = ", ".join(f"{share:.0%}" for share in (values[:, 0] - plain) / (ceiling - plain))
        print("|", name, *(f"| {mean:.1f}" for mean in values.mean(0)), "|", closed, "|")


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [0, 1, 2])
