"""How often right images are refused or left alone, which mistakes are caught, and what the checks cost.

Each set gets one cheap fit, a colour matrix, which is kept even where `edt.fit` would reject it.
"""

import time
import warnings
from functools import partial

import albumentations as A
import cv2
import numpy as np
import torch
from torchvision.transforms import v2

import edt_augment as edt
from edt_augment._support.progress import silent
from edt_augment.albumentations import RandomFactorAction
from edt_augment.data import build_table, open_images
from edt_augment.fitting.appearance import fit_appearance
from edt_augment.fitting.colour.forms import Forms
from edt_augment.fitting.readers import train_readers
from edt_augment.fitting.sampling import draw_sample
from edt_augment.model.actions import Actions
from edt_augment.sampler import Sampler
from tests.benchmarks.public_data import archive

FITTED, STREAMED, STARTS = 320, 400, 10


def some(mask, count):
    return np.sort(np.random.default_rng(1).permutation(np.flatnonzero(mask))[:count])


def decoded(data, rows):
    files = (data["jpeg"][data["offsets"][row] : data["offsets"][row + 1]] for row in rows)
    return [cv2.imdecode(file, cv2.IMREAD_COLOR_RGB) for file in files]


def parts(read, domain, other, fitted, spare, order, paired=False):
    """The arguments of a fit; and other images, sorted by domain and then by `order`, with their domains."""
    rows = some(fitted, FITTED)
    if paired:
        rows = np.flatnonzero(np.isin(other, other[some(fitted & (domain == domain[0]), FITTED // 2)]))
    streamed = some(spare & ~np.isin(np.arange(len(domain)), rows), STREAMED)
    streamed = streamed[np.lexsort((order[streamed], domain[streamed]))]
    table, role = {"domain": domain[rows], "other": other[rows]}, "pair_by" if paired else "label"
    return read(rows), table, {role: "other"}, read(streamed), domain[streamed]


def class_by_domain(name):
    data = archive(name)
    split, label = data["step"][1], data["label"]
    return parts(partial(decoded, data), data["domain"], label, split == 1, split > 0, label)


def pairs(name):
    data = archive(name)
    test = data["test"].astype(bool)
    return parts(partial(decoded, data), data["domain"], data["pair"], ~test, test, data["scene"], True)


def low_light(name):
    data = archive(name)
    images, scene = np.concatenate([data["low"], data["high"]]), np.tile(data["scene"], 2)
    domain, pair = np.divmod(np.arange(len(images)), len(data["low"]))
    return parts(lambda rows: list(images[rows]), domain, pair, scene % 3 != 1, scene % 3 == 1, scene, True)


def half_dimmed(pixels, classes, name):
    """For a set with no domains: a random half is put under a dim, warm light."""
    data = archive(name)
    label = data[classes].reshape(len(data[classes]), -1)[:, 0]
    domain, everything = np.random.default_rng(1).integers(2, size=len(label)), np.ones(len(label), bool)
    white = 255 if pixels != "jpeg" and data[pixels].max() == 1 else 1

    def read(rows):
        images = map(np.atleast_3d, decoded(data, rows) if pixels == "jpeg" else data[pixels][rows] * white)
        lights = np.array([[1, 1, 1], [0.7, 0.6, 0.45]])[domain[rows]]
        return [
            np.uint8(image * light[: image.shape[2]]) for image, light in zip(images, lights, strict=True)
        ]

    return parts(read, domain, label, everything, everything, label)


SETS = {
    **dict.fromkeys(["wbc_labs", "pacs", "digits4", "fashion_colour"], class_by_domain),
    **dict.fromkeys(["scanner_pairs", "defocus_pairs", "noise_pairs"], pairs),
    "lol": low_light,
    "eurosat5k": partial(half_dimmed, "jpeg", "y"),
    "coil20": partial(half_dimmed, "x", "object"),
    "cmu_faces": partial(half_dimmed, "x", "person"),
    "mnist": partial(half_dimmed, "x_test", "y_test"),
    **dict.fromkeys(["dsprites_grid", "dsprites_random20k"], partial(half_dimmed, "x", "latents_classes")),
}


def cheap_fit(images, columns, roles):
    source, table = open_images(images), build_table(columns, **roles)
    sample, evidence = draw_sample(source, table, 0, silent)
    families = {table.grid.axis("domain"): Forms(evidence["domain"]).matrix()}
    actions = Actions(families, train_readers(sample, families, silent)[0])
    appearance = fit_appearance(sample, families)
    return edt.Augmenter(table.grid, table.labels, actions, source.channels, appearance=appearance)


def right_streams(images):
    """Whole images, resized crops and padded crops, as lists of tensors. The crops are also flipped."""
    whole, flip = [torch.from_numpy(image).movedim(2, 0) for image in images], v2.RandomHorizontalFlip()
    resized = v2.RandomResizedCrop(64)
    return [
        whole,
        [flip(resized(image)) for image in whole],
        [flip(v2.RandomCrop(image.shape[1:], padding=image.shape[1] // 8)(image)) for image in whole],
    ]


def refusal(augmenter, images):
    """The message with which the stream is stopped, if it is."""
    sampler = Sampler(augmenter)
    try:
        for image in images:
            sampler.draw(image, None, lambda: 0.5)
    except edt.EdtError as error:
        return str(error)
    return ""


def refusals(augmenter, images):
    """From how many of several starting points the stream is refused."""
    starts = range(0, len(images), -(-len(images) // STARTS))
    return sum(bool(refusal(augmenter, images[start:] + images[:start])) for start in starts)


def row(name, augmenter, images, domains):
    streams = right_streams(images)
    read = [np.array([augmenter.read(image)["domain"] for image in stream], object) for stream in streams]
    unknown = [np.equal(values, None) for values in read]
    misread = [~none & (values != domains) for values, none in zip(read, unknown, strict=True)]
    shuffled = [streams[0][index] for index in torch.randperm(len(images))]
    mistakes = {
        "channel_order": lambda image: image.flip(0),
        "twice": lambda image: image / 255 / 255,
        "ColorJitter": v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    }
    caught = [cause in refusal(augmenter, map(alter, shuffled)) for cause, alter in mistakes.items()]
    cells = [
        name,
        sum(refusals(augmenter, stream) for stream in streams),
        *(" / ".join(f"{100 * mask.mean():.0f}" for mask in masks) for masks in (unknown, misread)),
        *("yes" if each else "no" for each in caught),
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def cost(augmenter, images, calls=4000):
    """Microseconds a call on 32 px images, without and with the check of the stream, once under way."""
    unchecked = edt.Augmenter(augmenter.grid, augmenter.labels, augmenter.actions, augmenter.channels)
    pipelines = [A.Compose([RandomFactorAction(each)]) for each in (unchecked, augmenter)]
    small = [cv2.resize(image, (32, 32), interpolation=cv2.INTER_NEAREST) for image in images]

    def turn(pipeline):
        start = time.process_time()
        for call in range(calls):
            pipeline(image=small[call % len(small)])
        return (time.process_time() - start) / calls * 1e6

    return np.median([[turn(pipeline) for pipeline in pipelines] for _ in range(32)][1:], 0)


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("| Set | Refused | Left alone, % | Misread, % | BGR | Twice scaled | Jitter |")
    for name, load in SETS.items():
        torch.manual_seed(0)
        *fitted, images, domains = load(name)
        augmenter = cheap_fit(*fitted)
        print(row(name, augmenter, images, domains), flush=True)
        if name == "wbc_labs":
            times = cost(augmenter, images)
    print(f"A call takes {times[0]:.2f} µs without the stream's check, and {times[1]:.2f} µs with it.")


if __name__ == "__main__":
    main()
