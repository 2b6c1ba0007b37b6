"""Tiny images whose factors can be read back exactly, and an augmenter that recolours them exactly."""

import numpy as np
import torch

from edt_augment.augmenter import Augmenter
from edt_augment.data import build_table
from edt_augment.demo import write_manifest
from edt_augment.families.colour import ColourFamily
from edt_augment.model.actions import Actions
from tests.benchmarks.handmade import reader

COLOURS = ("blue", "green", "red")
CELLS = [("cat", "red"), ("cat", "green"), ("dog", "green"), ("dog", "blue"), ("fox", "blue")]
ANIMALS = ("cat", "dog", "fox")


def swatches(per_cell=4):
    """The colour is the channel that is lit, the animal is the row, and the brightness tells images apart."""
    cells = [cell for cell in CELLS for _ in range(per_cell)]
    images = np.zeros((len(cells), 8, 8, 3), np.uint8)
    for index, (animal, colour) in enumerate(cells):
        images[index, ANIMALS.index(animal), :, COLOURS[::-1].index(colour)] = 100 + index % 150
    return images, {"animal": [animal for animal, _ in cells], "colour": [colour for _, colour in cells]}


def read_swatch(image):
    """The animal, the colour, and the index of the real image that it was made from."""
    image = np.asarray(image)
    row, _, channel = np.unravel_index(image.argmax(), image.shape)
    return ANIMALS[row], COLOURS[::-1][channel], int(image.max()) - 100


def write_swatches(folder, per_cell=4):
    return write_manifest(folder, "train", *swatches(per_cell))


@torch.no_grad()
def recolouring(columns=None, label="animal", learned=("colour",)):
    """Each learned factor rotates the channels by the difference of its codes."""
    table = build_table(columns or swatches()[1], label=label, factors=list(learned))
    families = {}
    for axis in map(table.grid.axis, learned):
        families[axis] = family = ColourFamily(table.factors[axis], 3, matrix=True)
        for code in range(len(family.factor)):
            family.matrix_in[code, :, :3] = torch.eye(3).roll(code, 0)
            family.matrix_out[code, :, :3] = torch.eye(3).roll(-code, 0)
    readers = {axis: reader(len(table.factors[axis]), 3) for axis in families}
    return Augmenter(table.grid, table.labels, Actions(families, readers), 3)
