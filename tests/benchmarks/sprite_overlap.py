"""Generated sprites against true ones: overlap on the real dSprites grid, and a sheet of rendered ones."""

import time
from pathlib import Path

import cv2
import numpy as np

import edt_augment as edt
from tests.benchmarks import sprites
from tests.benchmarks.public_data import archive
from tests.benchmarks.sprite_errors import geometric_augmenter, parser

REAL_SIZES = (3, 6, 10, 16, 16)
CHANGES = {"position": [3, 4], "position and scale": [1, 3, 4], "all four": [1, 2, 3, 4]}


def moved(augmenter, images, source, target):
    """(N, 64, 64) uint8 images, each from its own cell to another, as `apply` makes them."""
    axes = augmenter.actions.axes
    return np.stack(
        [
            augmenter.applier.apply(image, {axis: new[axis] for axis in axes}, dict(enumerate(old)))
            for image, old, new in zip(images, source.tolist(), target.tolist(), strict=True)
        ]
    )


def real_overlaps(seed, count=3000):
    """Fit on ten paths through the real grid, and move their images to cells that no path visits."""
    grid = archive("dsprites_grid")["x"].reshape(*REAL_SIZES, sprites.SIDE, sprites.SIDE)
    cells, rng = sprites.paths(seed, sizes=REAL_SIZES), np.random.default_rng(seed)
    table = dict(zip(sprites.FACTORS, cells.T, strict=True))
    start = time.perf_counter()
    augmenter = edt.fit(grid[*cells.T] * 255, table, label="shape", factors=sprites.GEOMETRY)
    print(f"{augmenter}, fitted in {time.perf_counter() - start:.0f} s")
    for name, axes in CHANGES.items():
        source = cells[rng.integers(len(cells), size=count)]
        target = source.copy()
        target[:, axes] = rng.integers(REAL_SIZES, size=source.shape)[:, axes]
        new = ~np.isin(*(np.ravel_multi_index(some.T, REAL_SIZES) for some in (target, cells)))
        source, target = source[new], target[new]
        overlaps = sprites.overlap(
            moved(augmenter, grid[*source.T] * 255, source, target), grid[*target.T] * 255
        )
        by_shape = " | ".join(f"{overlaps[source[:, 0] == shape].mean():.3f}" for shape in range(3))
        print(f"| {name} | {overlaps.mean():.3f} | {by_shape} |")


def sheet(augmenter, seed, columns=12):
    """Rows of training images, what they become in random unseen cells, and the true images of those."""
    cells, rng = sprites.paths(seed), np.random.default_rng(seed)
    target = sprites.unseen(cells, columns, seed)
    source = np.stack([rng.choice(cells[cells[:, 0] == shape]) for shape in target[:, 0]])
    rows = [
        sprites.render(source),
        moved(augmenter, sprites.render(source), source, target),
        sprites.render(target),
    ]
    framed = np.pad(np.stack(rows), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=110)
    return np.vstack([np.hstack(row) for row in framed])


def main():
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--sheet", type=Path, help="write the sheet to this PNG file, and measure nothing")
    args = options.parse_args()
    if args.sheet:
        args.keep.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(args.sheet), sheet(geometric_augmenter(args.keep, args.seed), args.seed))
    else:
        real_overlaps(args.seed)


if __name__ == "__main__":
    main()
