"""Draws docs/images/problem.png and docs/images/families.png from fitted augmenters."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import edt_augment as edt
from edt_augment.demo import COLOURS, SHAPES, demo_data
from tests.benchmarks.known_tasks import TASKS, as_bytes, scene

FOLDER = Path(__file__).parents[2] / "docs" / "images"
FONT = ImageFont.load_default(15)


def problem():
    images, table = demo_data()
    augmenter = edt.fit(images, table, label="shape")
    cells = list(zip(table["shape"], table["colour"], strict=True))
    sheet = Image.new("RGB", (560, 270), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((10, 8), "Your training set", "black", FONT)
    pen.text((320, 8), "What your model trains on", "black", FONT)
    pen.text((257, 136), "edt-fit", "black", FONT)
    pen.line([(254, 160), (306, 160), (299, 155), (306, 160), (299, 165)], "black", 2)
    for row, shape in enumerate(SHAPES):
        for column, colour in enumerate(COLOURS):
            left, top = 10 + 46 * column, 32 + 46 * row
            if (shape, colour) in cells:
                image = images[cells.index((shape, colour))]
                sheet.paste(Image.fromarray(image).resize((44, 44)), (left, top))
            else:
                image = augmenter.apply(images[table["shape"].index(shape) + 1 + column], {"colour": colour})
                pen.rectangle([left, top, left + 43, top + 43], "#eeeeee")
                pen.text((left + 22, top + 22), "?", "#888888", FONT, anchor="mm")
            sheet.paste(Image.fromarray(image).resize((44, 44)), (left + 310, top))
    sheet.save(FOLDER / "problem.png", optimize=True)


def families():
    names = ["gamma, cells", "spotlight, a tenth mismatched", "tinted side light, pairs", "rotation, pairs"]
    sheet = Image.new("RGB", (560, 30 + 100 * len(names)), "white")
    pen, rng = ImageDraw.Draw(sheet), np.random.default_rng(5)
    for column, title in enumerate(("source", "generated", "truth")):
        pen.text((260 + 100 * column, 6), title, "black", FONT)
    for row, name in enumerate(names):
        task, picture = TASKS[name], scene(row, rng, 96)
        augmenter = task.fit(side=32)
        before, truth = (as_bytes(task.effect(picture, value)) for value in (0, 2))
        pen.text((6, 68 + 100 * row), augmenter.family("factor").form, "black", FONT)
        for column, image in enumerate(
            (before, augmenter.apply(before, {"factor": 2}, {"factor": 0}), truth)
        ):
            sheet.paste(Image.fromarray(image), (260 + 100 * column, 28 + 100 * row))
    sheet.save(FOLDER / "families.png", optimize=True)


if __name__ == "__main__":
    problem()
    families()
