"""Generated scenes under factors of known kind. Run it to see which family `auto` picks for each."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

import edt_augment as edt

CLASSES = 4


def scene(kind, rng, side=48):
    """A float RGB picture: soft random colours with texture, and a few shapes of the class `kind`."""
    image = cv2.resize(rng.uniform(0.15, 0.75, (3, 3, 3)), (side, side), interpolation=cv2.INTER_CUBIC)
    for _ in range(6):
        angles = 2 * np.pi * np.arange(kind + 3) / (kind + 3) + rng.uniform(0, 7)
        corners = rng.uniform(0.1, 0.9, 2) + rng.uniform(0.1, 0.2) * np.stack(
            [np.cos(angles), np.sin(angles)], 1
        )
        colour = rng.uniform(0.03, 0.85, 3) * [1, 0.9, 0.7]
        cv2.fillPoly(image, [(corners * side).astype(np.int32)], colour.tolist())
    return (cv2.GaussianBlur(image, (0, 0), 0.6) * rng.normal(1, 0.03, (side, side, 1))).clip(0, 1)


def coordinates(image):
    y, x = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in image.shape[:2]), indexing="ij")
    return x[..., None], y[..., None]


def tint(image, value):
    return image * [(1, 1, 1), (1.1, 0.85, 0.6), (0.6, 0.85, 1.1), (0.7, 1.1, 0.7)][value]


def swap_channels(image, value):
    return image[..., [(0, 1, 2), (2, 1, 0), (1, 2, 0), (1, 0, 2)][value]]


def fade(image, value):
    return image + value / 3 * (image.mean(-1, keepdims=True) - image)


def gamma(image, value):
    return image ** np.array([(1, 1, 1), (0.5, 0.55, 0.6), (1.9, 1.7, 1.6), (0.7, 1.3, 1)][value])


def camera(image, value):
    return gamma(0.75 * image + 0.25 * swap_channels(image, value), value)


def shift_reds(image, value):
    """Moves the reds towards yellow and leaves other hues, which no curve or matrix can."""
    # No two colours become one, or no map at all could lead back.
    redness = (image[..., :1] - image[..., 1:2]).clip(0)
    return image + redness * np.array([0, 0.22, 0]) * value


def side_light(image, value):
    x, y = coordinates(image)
    return 0.8 * image * np.exp(0.9 * (x * np.cos(1.6 * value) + y * np.sin(1.6 * value)))


def vignette(image, value):
    x, y = coordinates(image)
    return image * (1 - 0.55 * value * (x * x + y * y))


def spotlight(image, value):
    x, y = coordinates(image)
    across, down = [(-0.2, -0.2), (0.2, -0.2), (0.2, 0.25), (-0.25, 0.2)][value]
    return image * (0.35 + 0.7 * np.exp(-((x - across) ** 2 + (y - down) ** 2) / 0.06))


def tinted_light(image, value):
    return side_light(tint(image, value), value)


def warped(image, angle=0.0, scale=1.0, shift=(0.0, 0.0)):
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, scale)
    matrix[:, 2] += np.multiply(shift, (width, height))
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def turn(image, value):
    return warped(image, angle=12.0 * value)


def zoom(image, value):
    return warped(image, scale=1 + 0.1 * value)


def slide(image, value):
    return warped(image, shift=(0.07 * value, 0))


def stamp(image, value):
    """Paints a patch of a fixed colour, in a place of its own for each value."""
    x, y = coordinates(image)
    inside = (np.abs(x - (value % 2 - 0.5) / 2) < 0.15) & (np.abs(y - (value // 2 - 0.5) / 2) < 0.15)
    return np.where(inside, [0.95, 0.95, 0.1], image)


def nothing(image, value):
    return image


def as_bytes(image):
    return (np.clip(image, 0, 1) * 255).round().astype(np.uint8)


@dataclass(frozen=True)
class Task:
    """Class c is seen at the values c and c + 1, as distributions; or every scene at all four, as pairs."""

    effect: Callable
    family: str | None
    paired: bool = True
    mismatched: float = 0.0
    jitter: int = 0

    def data(self, seed=0, side=48, count=None):
        rng = np.random.default_rng(seed)
        rows = []
        for index in range(count or (60 if self.paired else 1600)):
            kind, picture = index % CLASSES, scene(index % CLASSES, rng, side)
            for value in range(4) if self.paired else [(kind + rng.integers(2)) % 4]:
                # Each row of a pair goes wrong half as often as the pair does.
                shown = scene(kind, rng, side) if rng.random() < self.mismatched / 2 else picture
                shown = (
                    warped(shown, shift=rng.integers(self.jitter + 1, size=2) / side)
                    if self.jitter
                    else shown
                )
                rows.append((as_bytes(self.effect(shown, value)), kind, value, index))
        images, *columns = zip(*rows, strict=True)
        return np.stack(images), dict(
            zip(("class", "factor", "scene")[: 2 + self.paired], columns, strict=False)
        )

    def fit(self, seed=0, side=48, count=None, **options):
        pair_by = "scene" if self.paired else None
        return edt.fit(*self.data(seed, side, count), label="class", pair_by=pair_by, seed=seed, **options)

    def error(self, augmenter, side=96):
        """The mean absolute error of all actions on new scenes at another size, in levels of 255."""
        rng, errors = np.random.default_rng(1000), []
        for source, target in np.ndindex(4, 4):
            picture = scene(source, rng, side)
            before, after = (as_bytes(self.effect(picture, value)) for value in (source, target))
            moved = augmenter.apply(before, {"factor": target}, source={"factor": source})
            errors.append(np.abs(moved.astype(int) - after).mean())
        return float(np.mean(errors))


TASKS = {
    "tint, pairs": Task(tint, "colour"),
    "tint, cells": Task(tint, "colour", paired=False),
    "channel order, pairs": Task(swap_channels, "colour"),
    "fading to grey, pairs": Task(fade, "colour"),
    "gamma, cells": Task(gamma, "colour", paired=False),
    "gamma, a tenth mismatched": Task(gamma, "colour", mismatched=0.1),
    "camera, pairs": Task(camera, "colour"),
    "camera, 2 px out of line": Task(camera, "colour", jitter=2),
    "one hue, pairs": Task(shift_reds, "colour"),
    "side light, cells": Task(side_light, "gain", paired=False),
    "vignette, 2 px out of line": Task(vignette, "gain", jitter=2),
    "spotlight, a tenth mismatched": Task(spotlight, "gain", mismatched=0.1),
    "tinted side light, pairs": Task(tinted_light, "colour+gain"),
    "tinted side light, cells": Task(tinted_light, "colour+gain", paired=False),
    "rotation, pairs": Task(turn, "warp"),
    "zoom, a tenth mismatched": Task(zoom, "warp", mismatched=0.1),
    "position, pairs": Task(slide, "warp"),
    "painted patch, pairs": Task(stamp, "unet"),
    "random labels, cells": Task(nothing, None, paired=False),
    "random labels, unrelated pairs": Task(nothing, None, mismatched=2.0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[4])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the tasks' names")
    parser.add_argument("--tried", action="store_true", help="also print every form's held-out error")
    options = parser.parse_args()
    print("| Task | Seed | Expected | Chosen | Error, of 255 | Fit, CPU s |\n|---|---|---|---|---|---|")
    for name, task in TASKS.items():
        for seed in options.seeds if any(part in name for part in options.only) else ():
            start = time.process_time()
            augmenter = task.fit(seed)
            seconds, figures = time.process_time() - start, augmenter.summary["factors"]["factor"]
            error = f"{task.error(augmenter):.1f}" if figures["applied"] else ""
            wrong = "" if figures["family"] == task.family else " (WRONG)"
            print(
                f"| {name} | {seed} | {task.family} | {figures['form']}{wrong} | {error} | {seconds:.0f} |",
                flush=True,
            )
            if options.tried:
                tried = [f"{entry['form']} {entry['error']:.4f}" for entry in figures["tried"]]
                print(
                    f"    nothing {figures['baseline_error']:.4f};",
                    "; ".join(tried),
                    figures["reader_accuracy"],
                )


if __name__ == "__main__":
    main()
