"""How `version-3.edt` and its expected pixels were made: `python -m tests.files.make_version_3`.

A released file is never made again.
"""

from pathlib import Path

import numpy as np
import torch

from edt_augment import Augmenter
from edt_augment.algebra import Factor, Grid
from edt_augment.families.chain import Chain
from edt_augment.families.detail import DetailFamily
from edt_augment.model.actions import Actions
from tests.benchmarks import handmade as made

PATH = Path(__file__).with_name("version-3.edt")
SIDE = 24


def outcomes(augmenter, image):
    """What every learned factor does: typically, in a draw, and to an image of another size."""
    results, batch = {}, torch.from_numpy(image).movedim(-1, 0)[None] / 255
    for name in augmenter.learned:
        axis = augmenter.grid.axis(name)
        old, new = (-0.4, 0.7) if augmenter.factors[axis].scale else "ab"
        codes = ({axis: augmenter.factors[axis].exact_code(value)} for value in (new, old))
        results[f"{name} drawn"] = augmenter.applier.apply(image, *codes, {axis: 0.37})
        results[name] = augmenter.apply(image, {name: new}, {name: old})
        results[f"{name} smaller"] = augmenter.apply(image[::2, ::2], {name: new}, {name: old})
        results[f"{name} logits"] = augmenter.reader(name)(batch).numpy()
    return results


def paired_detail(factor, native):
    family = DetailFamily(factor, 3, radius=3, paired=True, native=native)
    family.load_state_dict(made.detail(factor, 3).state_dict(), strict=False)
    family.typical_out.copy_(((family.spectra[:, 0] - family.spectra[0, 0]) / 2).exp().clamp_max(1) * 0.9)
    return family


@torch.no_grad()
def main():
    torch.manual_seed(0)
    look, lens, lab = (Factor(name, ("a", "b")) for name in ("look", "lens", "lab"))
    dial, native = Factor.of_numbers("dial", np.linspace(-1, 1, 480), None), [np.log2(SIDE).item()] * 2
    families = [
        made.look(look, 3),
        paired_detail(lens, native),
        Chain([made.colour(lab, 3, matrix=True), made.look(lab, 3, alone=False), made.detail(lab, 3)]),
        Chain([made.warp(dial, 3, "reflect"), made.colour(dial, 3, matrix=True)]),
    ]
    settings = [{}, {"native": native}, {}, {"numbers": True}]
    readers = [
        made.reader(len(it.factor), 3, width=32, **own) for it, own in zip(families, settings, strict=True)
    ]
    readers[-1].places.normal_(std=0.02)
    cells = np.array([[code % 2] * 3 + [code, 0] for code in range(len(dial))])
    grid = Grid([look, lens, lab, dial, Factor("objects", ("cat", "dog"), "tags")], cells)
    summary = {"provenance": {"version": "0.4.0", "seed": 0, "data_sha256": "0" * 64, "hashed_images": 0}}
    actions = Actions(dict(enumerate(families)), dict(enumerate(readers)))
    augmenter = Augmenter(grid, ["objects"], actions, 3, summary=summary)
    image = (
        np.random.default_rng(0)
        .integers(40, 216, (SIDE // 3, SIDE // 3, 3), np.uint8)
        .repeat(3, 0)
        .repeat(3, 1)
    )
    augmenter.save(PATH)
    np.savez_compressed(PATH.with_suffix(".npz"), image=image, **outcomes(augmenter, image))


if __name__ == "__main__":
    main()
