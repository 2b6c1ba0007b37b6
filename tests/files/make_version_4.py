"""How `version-4.edt` and its expected pixels were made: `python -m tests.files.make_version_4`.

A released file is never made again.
"""

from pathlib import Path

import numpy as np
import torch

from edt_augment import Augmenter
from edt_augment.algebra import Factor, Grid
from edt_augment.families.drawing import DrawingFamily
from edt_augment.model.actions import Actions
from tests.benchmarks import handmade as made
from tests.files.make_version_3 import outcomes

PATH = Path(__file__).with_name("version-4.edt")


@torch.no_grad()
def main():
    torch.manual_seed(0)
    kinds = ["ordered", "cyclic", "categorical", "categorical"]
    factors = [Factor(f"factor {axis}", ("a", "b", "c"), kind) for axis, kind in enumerate(kinds)]
    family = DrawingFamily(
        factors[0], 3, 0, "0", counts=[3] * 4, kinds=kinds, moving=[0, 1, 2], size=[12, 16]
    )
    family.scene.tints.normal_(std=0.1)
    for layer in (family.scene.from_cell, family.scene.from_place):
        layer.weight.normal_()
    family.scene.recogniser[-1].bias[0] = 10
    summary = {"provenance": {"version": "0.5.0", "seed": 0, "data_sha256": "0" * 64, "hashed_images": 0}}
    actions = Actions({0: family}, {0: made.reader(3, 3, width=32)})
    augmenter = Augmenter(Grid(factors, np.arange(3)[:, None].repeat(4, 1)), [], actions, 3, summary=summary)
    # A drawing, so that the image is painted over.
    image = family.scene(torch.zeros(1, 4, dtype=torch.long))
    for _ in range(3):
        image = family.scene(family.scene.recognise(image))
    image = (255 * image[0].movedim(0, -1)).round().byte().numpy().repeat(2, 0).repeat(2, 1)
    augmenter.save(PATH)
    np.savez_compressed(PATH.with_suffix(".npz"), image=image, **outcomes(augmenter, image))


if __name__ == "__main__":
    main()
