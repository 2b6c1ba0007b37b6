"""What ℓ3's consistency term and joint training add to plain filling, on dSprites."""

import copy
from functools import cache

import torch

from tests.benchmarks import sprites
from tests.benchmarks.kept import kept_figures, kept_fit
from tests.benchmarks.sprite_errors import even_shapes, parser, print_row, training_set
from tests.benchmarks.sprite_mlps import Recipe, descend, errors, train
from training_hooks import EquivarianceLoss, JointTraining

FROM_SCRATCH = Recipe(steps=1000, batch_size=96, rate=2e-3)
# A step through a U-Net is slow, so these runs go on from the plainly filled model.
FURTHER = Recipe(steps=150, batch_size=32, rate=1e-4)
SHAPE_UNET = {"steps": 400}


def trained(seed, recipe, step, model=None):
    torch.manual_seed(seed)
    images, cells, _ = training_set(seed)
    rows = even_shapes(cells, 8192)
    return train(images[rows], cells[rows], recipe, step, model)


def augmenter_for(folder, seed):
    """Warps for the geometric factors, and a U-Net for the shape."""
    images, _, table = training_set(seed)
    factors = {"shape": "categorical", **sprites.GEOMETRY}
    return kept_fit(
        folder / f"all-{seed}.edt", images, table, label="shape", factors=factors, unet=SHAPE_UNET
    )


@cache
def with_consistency(folder, seed, weight):
    loss = EquivarianceLoss(augmenter_for(folder, seed), list(sprites.GEOMETRY), consistency=weight)
    return trained(seed, FROM_SCRATCH, descend(loss))


def with_unet(folder, seed, mode):
    images, _, table = training_set(seed)
    loss = EquivarianceLoss(augmenter_for(folder, seed), consistency=0)
    step = descend(loss) if mode == "fixed" else JointTraining(loss, images, table, mode=mode).step
    return trained(seed, FURTHER, step, copy.deepcopy(with_consistency(folder, seed, 0.0)))


def main():
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=100)
    options.add_argument("--weights", type=float, nargs="*", default=[0.0, 0.1, 1.0])
    options.add_argument("--modes", nargs="*", default=["fixed", "joint", "alternating"])
    args = options.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)
    test = sprites.unseen(sprites.paths(args.seed), 20_000)
    for title, model_for, settings in [
        ("consistency", with_consistency, args.weights),
        ("U-Net", with_unet, args.modes),
    ]:
        for setting in settings:
            figures = kept_figures(
                args.keep / f"{title}-{setting}-{args.seed}.json",
                lambda f=model_for, s=setting: errors(f(args.keep, args.seed, s), test),
            )
            print_row(f"{title} {setting}", [figures])


if __name__ == "__main__":
    main()
