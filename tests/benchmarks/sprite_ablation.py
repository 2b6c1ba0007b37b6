"""The paper's ablation on dSprites: U-Nets for shape, scale and orientation, with and without ℓ1 and ℓ2."""

import time
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import nn

from edt_augment._support.progress import silent
from edt_augment.data import build_table, open_images
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.ladder import choose_families
from edt_augment.fitting.sampling import draw_sample
from edt_augment.fitting.unet.training import fit_unets
from edt_augment.model.actions import Actions
from tests.benchmarks import sprites
from tests.benchmarks.kept import kept_figures
from tests.benchmarks.sprite_errors import even_shapes, parser, training_set
from tests.benchmarks.sprite_mlps import Recipe, descend, train

VARIANTS = {
    "l0": {"l1": 0, "l2": 0},
    "l0-l1-l2": {"l1": 0.25},
    "l0-l2": {"l1": 0},
    "l0-l1": {"l1": 0.25, "l2": 0},
}
TRIALS = 600
# The U-Nets make so many sprites, and the warps put each in so many places.
SPRITES, PLACES = 1500, 20
RECIPE = Recipe(steps=1000, batch_size=128, rate=2e-3)


def fitted_actions(images, table, seed, settings):
    """The U-Nets, and the position's warps. `edt.fit` would refuse a network that explains too little."""
    built = build_table(table, label="shape", factors={"shape": "categorical", **sprites.GEOMETRY})
    _, evidence = draw_sample(open_images(images), built, seed, silent)
    ladders = choose_families({name: evidence.pop(name) for name in "xy"}, ["warp"], FitContext(seed))
    warps = {name: ladder.chosen for name, ladder in ladders.items()}
    networks = fit_unets(evidence, FitContext(seed, unet=settings))
    return [Actions({built.grid.axis(name): each[name] for name in each}, {}) for each in (networks, warps)]


@torch.no_grad()
def moved_anywhere(actions, images, cells):
    target = cells.clone()
    for axis in actions.axes:
        target[:, axis] = torch.randint(sprites.SIZES[axis], (len(cells),))
    batches = zip(images.split(64), cells.split(64), target.split(64), strict=True)
    return torch.cat([(actions(x / 255, old, new) * 255).round().byte() for x, old, new in batches]), target


def unseen_sprites(seen, count):
    cells = sprites.unseen(seen.numpy(), count)
    return torch.from_numpy(sprites.render(cells))[:, None] / 255, torch.from_numpy(cells)


def mean_overlap(made, cells):
    return sprites.overlap(made[:, 0].numpy(), sprites.render(cells.numpy())).mean()


@torch.no_grad()
def overlaps(actions, seen):
    """For each factor, the mean IoU with the truth when it alone changes in sprites of unseen cells."""
    (images, source), figures = unseen_sprites(seen, TRIALS), {}
    for axis in actions.axes:
        target, size = source.clone(), sprites.SIZES[axis]
        target[:, axis] = (source[:, axis] + 1 + torch.arange(TRIALS) % (size - 1)) % size
        made = 255 * actions.family(axis)(images, source[:, axis], target[:, axis])
        figures[sprites.FACTORS[axis]] = mean_overlap(made, target)
    return figures


def shape_error(made, cells, seen):
    """In %, of the paper's MLP for the shape, trained on the generated images."""
    mean = (made[:4096] / 255).mean(0)
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(sprites.SIDE**2, 256),
        nn.ReLU(),
        nn.Linear(256, 64),
        nn.ReLU(),
        nn.Linear(64, 3),
    )
    step = descend(lambda model, images, cells: F.cross_entropy(model(images - mean), cells[:, 0]))
    train(made, cells, RECIPE, step, model).requires_grad_(False)
    images, truth = unseen_sprites(seen, 5000)
    return 100 * (model(images - mean).argmax(1) != truth[:, 0]).float().mean().item()


def run(variant, seed, steps):
    torch.manual_seed(seed)
    images, cells, table = training_set(seed)
    start = time.process_time()
    networks, warps = fitted_actions(
        images, table, seed, {"steps": steps, "patience": 0, **VARIANTS[variant]}
    )
    figures = {"seconds": time.process_time() - start, **overlaps(networks, cells)}
    rows = even_shapes(cells, SPRITES)
    made, target = moved_anywhere(networks, images[rows], cells[rows])
    figures["all three"] = mean_overlap(made, target)
    placed = moved_anywhere(warps, made.repeat(PLACES, 1, 1, 1), target.repeat(PLACES, 1))
    return figures | {"shape error": shape_error(*placed, cells)}


def main():
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS)[:3])
    options.add_argument("--steps", type=int, default=600, help="of each U-Net")
    args = options.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)
    for variant, seed in product(args.variants, args.seeds):
        path = args.keep / f"{variant}-{seed}-{args.steps}.json"
        figures = kept_figures(path, partial(run, variant, seed, args.steps))
        each = ", ".join(f"{name} {figure:.3g}" for name, figure in figures.items())
        print(f"{variant}, seed {seed}: {each}", flush=True)


if __name__ == "__main__":
    main()
