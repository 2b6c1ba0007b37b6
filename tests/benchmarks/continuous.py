"""Continuous factors on real photographs under simulated light: time to fit, and error at unseen values.

python -m tests.benchmarks.continuous [--seeds 3] [--factors exposure] [--ways cells] [--speed]
"""

import argparse
import itertools
import time

import numpy as np
import torch

import edt_augment as edt
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import dial, handmade
from tests.benchmarks.public_data import eurosat

VALUES, SCENES, TRIALS = 5000, 4000, 300


def _linear(images):
    unit = images / 255
    return np.where(unit < 0.04045, unit / 12.92, ((unit + 0.055) / 1.055) ** 2.4)


def _photographed(light):
    light = light.clip(0, 1)
    unit = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (unit * 255).round().astype(np.uint8)


def _lit(images, gains):
    """Each of (N, H, W, 3) sRGB images with its light scaled by (N, 3) gains."""
    curves = _photographed(_linear(np.arange(256))[None, :, None] * gains[:, None])
    return np.stack([curve[image, [0, 1, 2]] for image, curve in zip(images, curves, strict=True)])


def exposure(stops):
    return 2.0 ** stops[:, None] * np.ones(3)


def daylight(hours):
    """Dim and blue at night, warm at dawn and dusk, and white at noon."""
    sun = -np.cos(hours / 24 * 2 * np.pi)
    day, twilight = 1 / (1 + np.exp(-4 * sun)), np.exp(-((sun / 0.45) ** 2))
    stops = np.outer(1 - day, [-2.4, -2.1, -1.4]) + np.outer(twilight, [0.45, 0, -0.5]) + 0.3 * sun[:, None]
    return 2.0**stops


# The kind, the range, the gains of the light, and two stretches that are each an eighth of the range.
FACTORS = {
    "exposure": ("continuous", (-2, 2), exposure, [(-1.15, -0.65), (0.4, 0.9)]),
    "hour": ("cyclic:24", (0, 24), daylight, [(5, 8), (13, 16)]),
}


def draw(rng, count, span, stretches, inside=False):
    values = rng.uniform(*span, 20 * count)
    within = np.any([(a < values) & (values < b) for a, b in stretches], 0)
    return values[within == inside][:count]


def errors(augmenter, name, scenes, old, new, given=True):
    """The mean absolute error in levels of 255, of the action and of doing nothing."""
    before, truth = (_lit(scenes, FACTORS[name][2](values)) for values in (old, new))
    moved = [
        augmenter.apply(x, {name: b}, {name: a} if given else None)
        for x, a, b in zip(before, old, new, strict=True)
    ]
    return [np.abs(np.asarray(each, float) - truth).mean() for each in (moved, before)]


def unavoidable(name, scenes, old, new):
    """What the true change leaves, since the source is clipped and has eight bits."""
    light = FACTORS[name][2]
    before, truth = _lit(scenes, light(old)), _lit(scenes, light(new))
    return np.abs(_lit(before, light(new) / light(old)).astype(float) - truth).mean()


def run(images, classes, name, paired, seed, count=VALUES):
    """One fit, without the values in the factor's stretches. It is tested on other scenes."""
    kind, span, light, stretches = FACTORS[name]
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(images))
    train, test = order[:SCENES], images[order[SCENES:][:TRIALS]]
    rows = np.resize(train[: count // 4] if paired else train, count)
    values = draw(rng, count, span, stretches)
    table = {"class": classes[rows], name: values} | ({"scene": rows} if paired else {})
    photographs, start = _lit(images[rows], light(values)), time.process_time()
    augmenter = edt.fit(
        photographs,
        table,
        label="class",
        factors={name: kind},
        pair_by="scene" if paired else None,
        seed=seed,
    )
    figures = {"seconds": time.process_time() - start}
    old = rng.choice(values, TRIALS)
    targets = {
        "seen": rng.choice(values, TRIALS),
        "unseen": draw(rng, TRIALS, span, stretches),
        "stretch": draw(rng, TRIALS, span, stretches, inside=True),
    }
    for key, new in targets.items():
        figures[key], figures[f"{key} nothing"] = errors(augmenter, name, test, old, new)
        figures[f"{key} floor"] = unavoidable(name, test, old, new)
    figures["read"], _ = errors(augmenter, name, test, old, targets["unseen"], given=False)
    summary = augmenter.summary["factors"][name]
    return augmenter, figures | {"% left": 100 * summary["error"] / summary["baseline_error"]}


def accuracy(seeds, names, ways):
    images, classes = eurosat()
    for name, way in itertools.product(names, ways):
        for seed in range(seeds):
            augmenter, figures = run(images, classes, name, way == "pairs", seed)
            shown = ", ".join(f"{key} {value:.2f}" for key, value in figures.items())
            print(f"{name}, {way}, seed {seed}: {augmenter.family(name).form}; {shown}", flush=True)


def speed():
    """Microseconds per image, for a continuous factor and for a categorical one with the same family."""
    for form, side in itertools.product(("curves and matrix", "gain", "warp"), (32, 512)):
        image = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
        rivals = {0.37: dial(form), "b": handmade(form)}
        calls = {value: _calls(augmenter, form, value, image) for value, augmenter in rivals.items()}
        for call in calls["b"]:
            times = [[_timed(*each[call], side) for each in calls.values()] for _ in range(3)]
            ours, theirs = np.min(times, 0)
            print(f"{form}, {side} px, {call}: {ours:.1f} against {theirs:.1f} us, {ours / theirs:.2f}x")


def _calls(augmenter, form, value, image):
    """Each call, with the number of images that it takes."""
    tensor, count = torch.from_numpy(image).permute(2, 0, 1).contiguous(), 64 if len(image) < 100 else 8
    transform, values = RandomFactorAction(augmenter), {form: value}
    column = [value] * count if isinstance(value, str) else torch.linspace(-1, 1, count)
    batch = {"image": tensor.repeat(count, 1, 1, 1), "factors": {form: column}}
    other = {form: "d" if isinstance(value, str) else -0.8}
    return {
        "apply": (lambda: augmenter.apply(image, other, values), 1),
        "transform": (lambda: transform({"image": tensor, "factors": values}), 1),
        "transform, reading": (lambda: transform(tensor), 1),
        "batch": (lambda: transform(batch), count),
    }


def _timed(call, count, side):
    call()
    repeats, start = max((256 if side < 100 else 16) // count, 2), time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats / count * 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--factors", nargs="+", default=list(FACTORS))
    parser.add_argument("--ways", nargs="+", default=["cells", "pairs"])
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    speed() if options.speed else accuracy(options.seeds, options.factors, options.ways)
