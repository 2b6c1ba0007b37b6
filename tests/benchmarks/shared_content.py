"""Simulated domains whose images show different things, with and without a known change of colour."""

import argparse
from functools import cache
from itertools import product

import cv2
import numpy as np

import edt_augment as edt
from tests.benchmarks.known_tasks import as_bytes
from tests.benchmarks.public_data import archive, eurosat

SIDE = 64
land = cache(eurosat)


@cache
def tissue():
    data = archive("scanner_pairs")
    files = np.split(data["jpeg"], data["offsets"][1:-1])
    rows = np.flatnonzero(data["domain"] == "aperio")
    return np.stack([cv2.imdecode(files[row], cv2.IMREAD_COLOR_RGB) for row in rows])


def ground():
    patches, classes = land()
    return patches[classes != 9]


def blobs(rng):
    return cv2.resize(rng.random((4, 4)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def horizon(rng):
    return -np.indices((SIDE, SIDE))[0] + rng.uniform(-0.2, 0.2) * np.arange(SIDE)


def stain(image):
    return image * [0.93, 1.0, 1.04] + [0.0, -0.07, 0.0]


def camera(image):
    return (image @ [[0.85, 0.05, 0], [0.1, 0.9, 0.05], [0, 0.05, 0.8]]) ** [0.8, 0.9, 1.15]


# The subject, the background's colour and shape, each domain's range of the subject's share, and the change.
CASES = {
    "tissue": (tissue, (0.94, 0.93, 0.95), blobs, [(0.3, 0.7), (0.6, 1.0)], stain),
    "tissue, shares apart": (tissue, (0.94, 0.93, 0.95), horizon, [(0.2, 0.4), (0.7, 0.9)], camera),
    "tissue, no glass in one": (tissue, (0.94, 0.93, 0.95), blobs, [(0.4, 0.8), (1.0, 1.0)], stain),
    "sky and ground": (ground, (0.55, 0.72, 0.92), horizon, [(0.7, 0.95), (0.3, 0.7)], camera),
    "dark background": (tissue, (0.06, 0.06, 0.08), blobs, [(0.1, 0.5), (0.5, 0.9)], camera),
}


def pictures(case, domain, count, rng):
    """Float pictures with one domain's content, before any change of colour."""
    subject, background, shape, shares, _ = CASES[case]
    for patch in subject()[rng.integers(len(subject()), size=count)]:
        top, left = rng.integers(len(patch) - SIDE + 1, size=2)
        field = shape(rng)
        inside = field <= np.quantile(field, rng.uniform(*shares[domain]))
        behind = rng.normal(background, 0.008, (SIDE, SIDE, 3))
        yield np.where(inside[..., None], patch[top : top + SIDE, left : left + SIDE] / 255, behind)


def two_domains(case, seed, count=200):
    rng, change = np.random.default_rng(seed), CASES[case][-1]
    first, second = (np.stack(list(pictures(case, domain, count, rng))) for domain in (0, 1))
    table = {"site": np.arange(2 * count) // count, "kind": np.arange(2 * count) % 2}
    return as_bytes(np.concatenate([first, change(second)])), table


def errors(case, move):
    """Of `move(images, source, target)` and of doing nothing, in levels, both ways on new pictures."""
    rng, found = np.random.default_rng(1000), []
    for source in (0, 1):
        plain = np.stack(list(pictures(case, source, 24, rng)))
        before, after = [as_bytes(plain), as_bytes(CASES[case][-1](plain))][:: 1 - 2 * source]
        found.append(
            [np.abs(x - after.astype(float)).mean() for x in (move(before, source, 1 - source), before)]
        )
    return np.mean(found, 0)


def two_cameras(first, second, seed, change=None, count=200):
    """Patches of EuroSAT from two lists of classes. A class that is listed twice is twice as common."""
    (patches, classes), rng = land(), np.random.default_rng(seed)
    halves = np.split(rng.permutation(len(classes)), 2)
    sides = []
    for half, listed in zip(halves, (first, second), strict=True):
        chances = np.bincount(listed, minlength=10)[classes[half]]
        sides.append(patches[rng.choice(half, count, replace=False, p=chances / chances.sum())] / 255)
    images = np.concatenate([sides[0], change(sides[1]) if change else sides[1]])
    return as_bytes(images), {"site": np.arange(2 * count) // count}


def dimmer(image):
    return 0.85 * image


EVERY_CLASS = list(range(10))
# Each camera's classes, and the change of colour between the two, if there is one.
SCENES = {
    "forest, houses": ([1], [7], None),
    "crops, industry": ([0], [4], None),
    "sea, grass": ([9], [5], None),
    "five classes, the other five": (EVERY_CLASS[::2], EVERY_CLASS[1::2], None),
    "overlapping": ([0, 1, 2, 3, 4, 5], [3, 4, 5, 6, 7, 8], None),
    "three to one, one to three": ([1, 1, 1, 7], [1, 7, 7, 7], None),
    "one mix, another camera": (EVERY_CLASS, EVERY_CLASS, camera),
    "one mix, 15 % dimmer": (EVERY_CLASS, EVERY_CLASS, dimmer),
}


def shares(case, seed, labelled):
    images, table = two_domains(case, seed)
    label = "kind" if labelled else None
    augmenter = edt.fit(images, table if label else {"site": table["site"]}, label=label, seed=seed)

    def move(before, source, target):
        return augmenter.apply(before, {"site": target}, {"site": source}) if augmenter.learned else before

    fitted, nothing = errors(case, move)
    return f"{augmenter}, {fitted:.1f} levels against {nothing:.1f}"


def scenes(case, seed):
    first, second, change = SCENES[case]
    return edt.fit(*two_cameras(first, second, seed, change), seed=seed).summary["factors"]["site"]["verdict"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--only", nargs="+", default=[*CASES, *SCENES], choices=[*CASES, *SCENES])
    options = parser.parse_args()
    for case, seed in product(options.only, options.seeds):
        if case in SCENES:
            print(f"{case}, seed {seed}: {scenes(case, seed)}", flush=True)
        for labelled in (False, True) if case in CASES else ():
            print(f"{case}, seed {seed}, label {labelled}: {shares(case, seed, labelled)}", flush=True)


if __name__ == "__main__":
    main()
