"""The transforms' speed beside that of the built-ins, on one thread: `python -m tests.benchmarks.speed`."""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_OFFLINE="1")

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import PIL.Image
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from edt_augment import albumentations as edt_albumentations
from edt_augment import torchvision as edt_torchvision
from edt_augment._support.formats import from_unit, to_unit
from edt_augment.fitting.readers import LIGHTING, OBJECT, OUTLINE
from tests.benchmarks.handmade import COLOUR_FORMS, FORMS, GAIN_FORMS, WARP_FORMS, handmade, in_levels

SIZES = (32, 224, 1024)
DTYPES = ("uint8", "float32")
BATCH = {32: 128, 224: 16, 1024: 2}
ROUNDS = 7
SECONDS_A_TURN = 0.008
FAMILY = (
    dict.fromkeys(COLOUR_FORMS, "colour")
    | dict.fromkeys(GAIN_FORMS, "gain")
    | dict.fromkeys(WARP_FORMS, "warp")
)
# The readers that these forms usually get. Colour has the plainest.
READERS = {"gain": LIGHTING, "warp": OUTLINE, "object warp": OBJECT}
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


def race(calls, rounds=ROUNDS):
    """Seconds per call: the median of rounds in which every contestant has a turn."""
    repeats = {}
    for name, call in calls.items():
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 3 * SECONDS_A_TURN:
            call()
            count += 1
        repeats[name] = max(count // 3, 1)
    turns = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            # The other contestants have emptied the processor's caches.
            for _ in range(repeats[name] // 2):
                call()
            start = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            turns[name].append((time.perf_counter() - start) / repeats[name])
    return {name: statistics.median(times) for name, times in turns.items()}


class Albumentations:
    name = "albumentations"

    def __init__(self, image):
        self.image = image

    def peers(self):
        affine = A.Affine(rotate=(-20, 20), translate_percent=(-0.1, 0.1), scale=(0.9, 1.1), p=1)
        mirrored = A.Affine(affine.scale, (-0.1, 0.1), rotate=(-20, 20), border_mode=cv2.BORDER_REFLECT, p=1)
        return {
            "colour": [A.ColorJitter(**JITTER, p=1)],
            "gain": [A.Illumination(mode=mode, p=1) for mode in ("linear", "corner", "gaussian")],
            "warp": [affine],
            "mirrored warp": [mirrored],
            "nothing": [A.NoOp(p=1)],
        }

    def action(self, augmenter):
        return edt_albumentations.RandomFactorAction(augmenter)

    def call(self, transform, factor=None):
        pipeline = A.Compose([transform])
        if factor is None:
            return lambda: pipeline(image=self.image)
        sources = itertools.cycle(values_of(transform.augmenter))
        return lambda: pipeline(image=self.image, factors={factor: next(sources)})


class Torchvision:
    name = "torchvision"

    def __init__(self, image):
        self.image = tv_tensors.Image(torch.from_numpy(image).permute(2, 0, 1).contiguous())

    def peers(self):
        # It has no gain field, so ColorJitter stands in. Its default warp is the faster, nearest-pixel one.
        return {"colour": [v2.ColorJitter(**JITTER)], "warp": [v2.RandomAffine(**AFFINE)]}

    def action(self, augmenter):
        return edt_torchvision.RandomFactorAction(augmenter)

    def call(self, transform, factor=None):
        pipeline = v2.Compose([transform])
        if factor is None:
            return partial(pipeline, self.image)
        sources = itertools.cycle(self.sources(values_of(transform.augmenter)))
        return lambda: pipeline({"image": self.image, "factors": {factor: next(sources)}})

    def sources(self, values):
        return values


class Kornia(Torchvision):
    name = "kornia"

    def __init__(self, image):
        super().__init__(image)
        self.image = self.image.as_subclass(torch.Tensor).repeat(BATCH[len(image)], 1, 1, 1)

    def peers(self):
        lights = (K.RandomLinearIllumination, K.RandomLinearCornerIllumination, K.RandomGaussianIllumination)
        return {
            "colour": [K.ColorJitter(**JITTER, p=1)],
            "gain": [light(p=1) for light in lights],
            "warp": [K.RandomAffine(**AFFINE, p=1)],
        }

    def call(self, transform, factor=None):
        if isinstance(transform, v2.Transform):
            return super().call(transform, factor)
        pipeline = K.ImageSequential(transform)
        return lambda: from_unit(pipeline(to_unit(self.image)), self.image.dtype)

    def sources(self, values):
        return np.random.default_rng(0).choice(values, (64, len(self.image))).tolist()


def values_of(augmenter):
    return augmenter.factors[1].values


def warmed(form, count):
    """An augmenter with its actions cached, as after the first seconds of training."""
    augmenter = handmade(
        form, values=tuple(f"value {code}" for code in range(count)), reading=READERS.get(form, {})
    )
    library = Albumentations(picture(32, 32))
    call = library.call(library.action(augmenter), form)
    for _ in range(max(2000, 5 * count**2)):
        call()
    return augmenter


def bare_warp(image, augmenter):
    """The floor: the same movements by nothing but the call that the built-in ends in."""
    codes = itertools.product(range(len(values_of(augmenter))), repeat=2)
    places = [
        augmenter.applier.placement(image, {1: target}, {1: source}, {1: 0.3}) for source, target in codes
    ]
    matrices = itertools.cycle([place.first()[:2] for place in places])
    return lambda: cv2.warpAffine(image, next(matrices), image.shape[1::-1])


def against_peers(library_type, augmenters, sizes):
    """Print each form's speed as a multiple of its fastest peer's, and the times behind it."""
    columns, rows = [], {}
    for size, dtype in itertools.product(sizes, DTYPES):
        image = picture(size, size, dtype)
        library, plain = library_type(image), library_type(on_plain_background(image))
        peers = library.peers()
        calls = {(kind, i): library.call(peer) for kind in peers for i, peer in enumerate(peers[kind])}
        for form, augmenter in augmenters.items():
            call = (plain if form == "object warp" else library).call
            calls[form] = call(library.action(augmenter), form)
            if form in COLOUR_FORMS or form in READERS:
                calls[f"{form}, from the image alone"] = call(library.action(augmenter))
            if form == "warp" and library_type is Albumentations:
                calls["*floor: warpAffine*"] = bare_warp(library.image, augmenter)
        seconds = race(calls)
        fastest = {kind: min(seconds[kind, i] for i in range(len(peers[kind]))) for kind in peers}
        columns.append(f"{size} {dtype}")
        for kind, best in fastest.items():
            rows.setdefault(f"*built-in: {kind}*", []).append(f"{best * 1e6:,.0f} µs")
        for name in (name for name in calls if isinstance(name, str)):
            form, cell = name.split(",")[0], f"{seconds[name] * 1e6:,.0f} µs"
            if form in FAMILY:
                peer = fastest.get(form) or fastest.get(FAMILY[form]) or fastest["colour"]
                cell = f"**{peer / seconds[name]:.1f}x** {cell}"
            rows.setdefault(name, []).append(cell)
    print_table(library_type.name, columns, rows)


def loader_speed(augmenters):
    """Print the share of a JPEG loader's speed that is left with the transform added."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "class").mkdir()
        for index in range(16):
            PIL.Image.fromarray(picture(375, 500, seed=index)).save(f"{folder}/class/{index}.jpg", quality=90)
        crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
        finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]

        def epoch(*steps):
            loader = DataLoader(ImageFolder(folder, v2.Compose([*steps, *finish])), batch_size=16)

            def run():
                torch.manual_seed(0)
                next(iter(loader))

            return run

        calls = {"plain": epoch(*crop)}
        # Photographs have no plain background for an object warp to find.
        augmenters = {form: augmenter for form, augmenter in augmenters.items() if form != "object warp"}
        for form, augmenter in augmenters.items():
            action = edt_torchvision.RandomFactorAction(augmenter)
            calls[form, "after the crop"] = epoch(*crop, action)
            calls[form, "before the crop"] = epoch(action, *crop)
        seconds = race(calls, rounds=15)
    places = ("after the crop", "before the crop")
    rows = {
        form: [f"{seconds['plain'] / seconds[form, place]:.0%}" for place in places] for form in augmenters
    }
    print_table(f"JPEG loader ({16 / seconds['plain']:.0f} images/s)", places, rows)


def agreement(augmenters):
    """Print the largest difference, in levels of 255, between any two interfaces and dtypes."""
    array = picture(96, 128)
    tensor = torch.from_numpy(array).permute(2, 0, 1).contiguous()
    inputs = [array, array.astype(np.uint16) * 257, array / np.float32(255), PIL.Image.fromarray(array)]
    inputs += [tensor, tensor / 255, (tensor / 255)[None].requires_grad_()]
    rows = {}
    for form, augmenter in augmenters.items():
        worst = 0
        for source, target in itertools.permutations(values_of(augmenter)[:5], 2):
            results = [in_levels(augmenter.apply(image, {form: target}, {form: source})) for image in inputs]
            worst = max(worst, np.ptp(results, axis=0).max())
        rows[form] = [f"{worst:.2f}"]
    print_table("Agreement", ["levels of 255"], rows)


def print_table(title, columns, rows):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    libraries = {library.name: library for library in (Albumentations, Torchvision, Kornia)}
    parts = [*libraries, "loader", "agreement", "unet"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--values", type=int, default=5, help="how many values the factor has")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    augmenters = {form: warmed(form, options.values) for form in options.forms}
    for part in options.parts:
        if part in libraries:
            against_peers(libraries[part], augmenters, options.sizes)
        elif part == "loader":
            loader_speed(augmenters)
        elif part == "agreement":
            agreement(augmenters)
        else:
            from tests.benchmarks import unet_speed

            unet_speed.main()


if __name__ == "__main__":
    main()
