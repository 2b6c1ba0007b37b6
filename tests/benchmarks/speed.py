"""The transforms' speed beside that of the built-ins, on one thread: `python -m tests.benchmarks.speed`."""

import argparse
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_OFFLINE="1")

import albumentations as A
import cv2
import kornia.augmentation as K
import numba
import numpy as np
import PIL.Image
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from edt_augment import albumentations as edt_albumentations
from edt_augment import torchvision as edt_torchvision
from edt_augment._support.formats import from_unit, to_unit
from edt_augment.fitting.readers import LIGHTING, OBJECT, OUTLINE
from tests.benchmarks.handmade import COLOUR_FORMS, FORMS, GAIN_FORMS, WARP_FORMS, handmade

SIZES = (32, 224, 1024)
DTYPES = ("uint8", "float32")
VALUES = (5, 100)
PICTURES = 4
SECONDS_A_TURN = 0.01
FAMILY = (
    dict.fromkeys(COLOUR_FORMS, "colour")
    | dict.fromkeys(GAIN_FORMS, "gain")
    | dict.fromkeys(WARP_FORMS, "warp")
)
# The readers that these forms usually get. Colour has the plainest.
READERS = dict.fromkeys(GAIN_FORMS, LIGHTING) | dict.fromkeys(WARP_FORMS, OUTLINE) | {"object warp": OBJECT}
JITTER = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.1}
AFFINE = {"degrees": 20, "translate": (0.1, 0.1), "scale": (0.9, 1.1)}


def picture(height, width, dtype="uint8", seed=0):
    """Random colours with detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    octaves = (
        rng.normal(size=(side, side, 3)).astype(np.float32) / side**0.4 for side in (2, 8, 32, 128, 512)
    )
    image = (0.45 + 0.3 * sum(cv2.resize(octave, (width, height)) for octave in octaves)).clip(0, 1)
    return image if dtype == "float32" else (image * np.iinfo(dtype).max).round().astype(dtype)


def on_plain_background(image):
    """The picture inside a disc half as wide, for the warp that looks for an object."""
    side = len(image)
    disc = cv2.circle(np.zeros((side, side, 1), np.uint8), (side // 2, side // 2), side // 4, (1,), -1)
    return np.where(disc, image, image[0, 0])


@cache
def augmenter(form, count=5):
    return handmade(
        form, values=tuple(f"value {code}" for code in range(count)), reading=READERS.get(form, {})
    )


def race(calls, rounds=7, least=PICTURES):
    """This thread's CPU seconds per call: the median of rounds in which every contestant has a turn."""

    def turn(call, count):
        # The other contestants have emptied the processor's caches.
        for _ in range(count // 4):
            call()
        start = time.thread_time()
        for _ in range(count):
            call()
        return (time.thread_time() - start) / count

    counts = {}
    for name, call in calls.items():
        call()
        counts[name] = max(int(SECONDS_A_TURN / turn(call, least)), least)
    turns = [{name: turn(call, counts[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in turns) for name in calls}


class Albumentations:
    """Single arrays, through `A.Compose`."""

    title = "albumentations"

    def peers(self):
        affine = {"rotate": (-20, 20), "translate_percent": (-0.1, 0.1), "scale": (0.9, 1.1), "p": 1}
        return {
            "colour": [A.ColorJitter(**JITTER, p=1)],
            "gain": [A.Illumination(mode=mode, p=1) for mode in ("linear", "corner", "gaussian")],
            "warp": [A.Affine(**affine)],
            "mirrored warp": [A.Affine(**affine, border_mode=cv2.BORDER_REFLECT)],
        }

    def ours(self, augmenter, images):
        return self.call(edt_albumentations.RandomFactorAction(augmenter), images)

    def call(self, transform, images):
        pipeline, images = A.Compose([transform]), itertools.cycle(images)
        return lambda: pipeline(image=next(images))


class Kornia:
    """Batches of tensors, with a draw for each image. Ours goes through `v2.Compose`."""

    title = "kornia"

    def peers(self):
        # The linear illumination is the fastest of its three, by two or three times.
        return {
            "colour": [K.ColorJitter(**JITTER, p=1)],
            "gain": [K.RandomLinearIllumination(p=1)],
            "warp": [K.RandomAffine(**AFFINE, p=1)],
        }

    def ours(self, augmenter, images):
        pipeline, batch = v2.Compose([edt_torchvision.RandomFactorAction(augmenter)]), self.batch(images)
        return lambda: pipeline(batch)

    def call(self, transform, images):
        pipeline, batch = K.ImageSequential(transform), self.batch(images)
        return lambda: from_unit(pipeline(to_unit(batch)), batch.dtype)

    def batch(self, images):
        side = len(images[0])
        count = 128 if side < 100 else 16 if side < 500 else 2
        return torch.from_numpy(np.stack((images * count)[:count])).movedim(3, 1).contiguous()


def bare_warp(images):
    """Movements like ours, by nothing but the call that the built-in ends in."""
    height, width = images[0].shape[:2]
    codes = itertools.product(range(5), repeat=2)
    places = [augmenter("warp").applier.placement(images[0], {1: t}, {1: s}, {1: 0.3}) for s, t in codes]
    matrices, images = itertools.cycle([place.first()[:2] for place in places]), itertools.cycle(images)
    return lambda: cv2.warpAffine(next(images), next(matrices), (width, height))


def against(library, forms, sizes):
    """Print each form's speed from the image alone, as a multiple of its fastest peer's."""
    columns, rows = [], {}
    for size, dtype in itertools.product(sizes, DTYPES):
        images = [picture(size, size, dtype, seed) for seed in range(PICTURES)]
        peers = library.peers()
        calls = {(kind, peer): library.call(peer, images) for kind in peers for peer in peers[kind]}
        for form, count in itertools.product(forms, VALUES):
            shown = list(map(on_plain_background, images)) if form == "object warp" else images
            calls[form, count] = library.ours(augmenter(form, count), shown)
        if isinstance(library, Albumentations):
            seconds = race(calls | {"bare": bare_warp(images)})
        else:
            seconds = race(calls, rounds=5, least=2)
        fastest = {kind: min(seconds[kind, peer] for peer in peers[kind]) for kind in peers}
        columns.append(f"{size} {dtype}")
        for kind, best in fastest.items():
            rows.setdefault(f"*built-in {kind}, µs*", []).append(f"{best * 1e6:,.0f}")
        for form in forms:
            peer = fastest.get(form) or fastest[FAMILY[form]]
            rows.setdefault(form, []).append(" / ".join(f"{peer / seconds[form, n]:.1f}" for n in VALUES))
        if "bare" in seconds and "warp" in forms:
            ratios = (f"{seconds['bare'] / seconds['warp', n]:.2f}" for n in VALUES)
            rows.setdefault("warp, against a bare `warpAffine`", []).append(" / ".join(ratios))
    print_table(library.title, columns, rows)


def loader_speed(forms):
    """Print the share of a JPEG loader's speed that is left with the transform before the crop."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "class").mkdir()
        for index in range(16):
            PIL.Image.fromarray(picture(375, 500, seed=index)).save(f"{folder}/class/{index}.jpg", quality=90)
        crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
        finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]

        def epoch(*first):
            loader = DataLoader(ImageFolder(folder, v2.Compose([*first, *crop, *finish])), batch_size=16)
            return lambda: next(iter(loader))

        # Photographs have no plain background for an object warp to find.
        calls = {
            f: epoch(edt_torchvision.RandomFactorAction(augmenter(f))) for f in forms if f != "object warp"
        }
        seconds = race(calls | {"plain": epoch()}, rounds=31, least=1)
    rows = {form: [f"{100 * seconds['plain'] / seconds[form]:.0f} %"] for form in calls}
    print_table(f"JPEG loader, {16 / seconds['plain']:.0f} images/s", ["Kept"], rows)


def first_call(form, folder):
    numba.config.CACHE_DIR = folder
    image, start = picture(224, 224), time.process_time()
    # Making the augmenter starts numba, as unpickling it does in a spawned worker.
    Albumentations().ours(augmenter(form), [image])()
    return time.process_time() - start


def start_up(forms):
    """Print a new worker's first call. It must run first: a worker inherits what its parent has compiled."""
    rows = {}
    for form in forms:
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
                    rows.setdefault(form, []).append(
                        f"{worker.submit(first_call, form, folder).result():.2f}"
                    )
    program = "import torch, time; t = time.process_time(); import numba; print(time.process_time() - t)"
    seconds = float(subprocess.check_output([sys.executable, "-c", program]))
    rows["*importing numba*"] = [f"{seconds:.2f}"] * 2
    print_table("First call, s", ["First time ever", "Once compiled"], rows)


def print_table(title, columns, rows):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parts = {
        "start": lambda: start_up(options.forms),
        "albumentations": lambda: against(Albumentations(), options.forms, options.sizes),
        "kornia": lambda: against(Kornia(), options.forms, options.sizes),
        "loader": lambda: loader_speed(options.forms),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    for name, part in parts.items():
        if name in options.parts:
            part()


if __name__ == "__main__":
    main()
