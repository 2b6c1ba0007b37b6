"""A small generated data set with the problem that this library solves."""

import csv
import os
from pathlib import Path

import cv2
import numpy as np

SIDE = 32
COLOURS = {
    "red": (235, 50, 45),
    "yellow": (240, 210, 50),
    "green": (50, 200, 80),
    "blue": (60, 110, 245),
    "purple": (190, 70, 220),
}
# Each outline is a ring of corners, given by their distances from the centre.
SHAPES = {
    "circle": [0.9] * 24,
    "triangle": [1.1] * 3,
    "square": [1.05] * 4,
    "star": [1.15, 0.5] * 5,
    "cross": [1.1, 0.4, 1.1] * 4,
}


def draw(shape: str, colour: str, rng: np.random.Generator) -> np.ndarray:
    """One (32, 32, 3) uint8 image, at a random place, size, angle and brightness."""
    zoom = 4
    radii = np.array(SHAPES[shape]) * rng.uniform(8.5, 11)
    angles = 2 * np.pi * np.arange(len(radii)) / len(radii) + rng.uniform(-0.3, 0.3) - np.pi / 2
    corners = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1) + rng.uniform(13, 19, 2)
    canvas = np.zeros((SIDE * zoom, SIDE * zoom), np.uint8)
    cv2.fillPoly(canvas, [(corners * zoom).round().astype(np.int32)], (255,))
    ink = cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / 255 * rng.uniform(0.8, 1)
    return (ink[..., None] * COLOURS[colour]).round().astype(np.uint8)


def demo_data(
    split: str = "train", per_cell: int = 120, seed: int = 0
) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Images and their table.

    "train" has circles in every colour, and each other shape in one colour. "test" has the other 16 cells.
    """
    rng = np.random.default_rng([seed, split == "train"])
    cells = [
        (shape, colour)
        for row, shape in enumerate(SHAPES)
        for column, colour in enumerate(COLOURS)
        if (row in (0, column)) == (split == "train")
        for _ in range(per_cell)
    ]
    images = np.stack([draw(shape, colour, rng) for shape, colour in cells])
    return images, {"shape": [shape for shape, _ in cells], "colour": [colour for _, colour in cells]}


def write_manifest(
    folder: str | os.PathLike[str], name: str, images: np.ndarray, table: dict[str, list]
) -> Path:
    """Write RGB `images` as `folder/name/*.png`, and `table` as `folder/name.csv`."""
    (Path(folder) / name).mkdir(parents=True)
    files = [f"{name}/{index:05}.png" for index in range(len(images))]
    for file, image in zip(files, images, strict=True):
        cv2.imencode(".png", image[..., ::-1])[1].tofile(Path(folder) / file)
    manifest = Path(folder) / f"{name}.csv"
    with manifest.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([["image", *table], *zip(files, *table.values(), strict=True)])
    return manifest


def write_demo(folder: str | os.PathLike[str]) -> None:
    """Write `train.csv`, `test.csv` and their images into `folder`, which must not hold them yet."""
    write_manifest(folder, "train", *demo_data("train"))
    write_manifest(folder, "test", *demo_data("test", per_cell=40))
