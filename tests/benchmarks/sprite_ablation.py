"""The paper's ablation on dSprites: a U-Net for every factor, with ℓ0 alone and with ℓ0 to ℓ2."""

import torch

from edt_augment._support.progress import silent
from edt_augment.data import open_images
from edt_augment.data.table import build_table
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.sampling import draw_sample
from edt_augment.fitting.unet.training import fit_unets
from edt_augment.model.actions import Actions
from tests.benchmarks import sprites
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.sprite_errors import even_shapes, geometric_augmenter, parser, print_row, training_set
from tests.benchmarks.sprite_mlps import Recipe, errors, train

VARIANTS = {"warp": None, "unet-l0": {"l1": 0, "l2": 0}, "unet-l0-l2": {}}


def unet_actions(images, table, seed, settings):
    """`edt.fit` would refuse the networks that explain too little, and the ablation is about those too."""
    built = build_table(table, label="shape", factors={"shape": "categorical", **sprites.GEOMETRY})
    _, evidence = draw_sample(open_images(images), built, seed, silent)
    families = fit_unets(evidence, FitContext(seed, unet=settings))
    return Actions({built.grid.axis(name): family for name, family in families.items()}, {})


@torch.no_grad()
def moved_anywhere(actions, images, cells):
    target = cells.clone()
    for axis in actions.axes:
        target[:, axis] = torch.randint(sprites.SIZES[axis], (len(cells),))
    batches = zip(images.split(64), cells.split(64), target.split(64), strict=True)
    return torch.cat([(actions(x / 255, old, new) * 255).round().byte() for x, old, new in batches]), target


def run(variant, args):
    torch.manual_seed(args.seed)
    images, cells, table = training_set(args.seed)
    if VARIANTS[variant] is None:
        actions = geometric_augmenter(args.keep, args.seed).actions
    else:
        actions = unet_actions(
            images, table, args.seed, {"steps": args.steps, "patience": 0, **VARIANTS[variant]}
        )
    rows = even_shapes(cells, args.images)
    made, target = moved_anywhere(actions, images[rows], cells[rows])
    overlap = sprites.overlap(made[:, 0].numpy(), sprites.render(target.numpy())).mean()
    model = train(made, target, Recipe(steps=args.images // 10, batch_size=128, rate=2e-3))
    return errors(model, sprites.unseen(cells.numpy(), 10_000)) | {"overlap": overlap}


def main():
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--steps", type=int, default=300, help="of each U-Net")
    options.add_argument("--images", type=int, default=4000, help="to generate")
    args = options.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)
    for variant in VARIANTS:
        path = args.keep / f"{variant}-{args.seed}-{args.steps}-{args.images}.json"
        figures = kept_figures(path, lambda variant=variant: run(variant, args))
        print_row(f"{variant}, overlap {figures['overlap']:.3f}", [figures])


if __name__ == "__main__":
    main()
