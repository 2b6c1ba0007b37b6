"""The library's calls on small and large tables and grids: `python -m tests.benchmarks.public_calls`."""

import argparse
import tempfile
import time
from functools import partial
from operator import getitem
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import torch

import edt_augment as edt
from edt_augment._support import limits
from edt_augment.model.actions import Actions
from tests.benchmarks import handmade
from tests.benchmarks.known_tasks import as_bytes, scene

# Each factor's number of values, the first being the label's; and the rows.
GRIDS = {
    "5 x 5, 1,000 rows": ((5, 5), 1_000),
    "1,000 x 20 x 3, a million rows": ((1_000, 20, 3), 1_000_000),
    "100,000 x 8, a million rows": ((100_000, 8), 1_000_000),
    "twelve factors of ten, a million rows": ((10,) * 12, 1_000_000),
}


class Drawn:
    """A Dataset that makes each image when it is asked for."""

    def __init__(self, count, draw):
        self.count, self.draw = count, draw

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return self.draw(row)


def seconds(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def random_table(sizes, rows, rng):
    """Each class is seen with two values of the first domain. The first rows link every domain's values."""
    codes = rng.integers(sizes, size=(rows, len(sizes)))
    codes[:, 1] = (codes[:, 0] + rng.integers(2, size=rows)) % sizes[1]
    start = 0
    for axis, size in enumerate(sizes[1:], 1):
        codes[start : start + size] = np.outer(np.arange(size), np.eye(len(sizes), dtype=int)[axis])
        start += size
    return codes, dict(zip("abcdefghijkl", codes.T, strict=False))


@torch.no_grad()
def random_augmenter(sizes, codes, form):
    factors = [
        edt.Factor(name, tuple(range(size))) for name, size in zip("abcdefghijkl", sizes, strict=False)
    ]
    families = {axis: handmade.family(form, factors[axis], 3) for axis in range(1, len(sizes))}
    readers = {axis: handmade.reader(sizes[axis], 3) for axis in families}
    return edt.Augmenter(edt.Grid(factors, codes), ["a"], Actions(families, readers), 3)


def samples_per_second(dataset, batch_size=64):
    """Over 960 samples, after as many."""
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size, shuffle=True, collate_fn=list))
    turns = [seconds(lambda: sum(len(next(batches)) for _ in range(960 // batch_size))) for _ in range(2)]
    return f"{turns[1][1] / turns[1][0]:,.0f}"


def filled(sizes, rows, form="matrix", side=32, **options):
    rng = np.random.default_rng(0)
    (codes, table), image = random_table(sizes, rows, rng), as_bytes(scene(0, rng, side))
    augmenter = random_augmenter(sizes, codes, form)
    images = Drawn(rows, lambda _: image)
    return augmenter, *seconds(
        lambda: edt.FilledDataset(images, augmenter, table, length=max(rows, 2000), **options)
    )


def grids(folder):
    print_row("Grid", "save", "load", "Notebook summary", "FilledDataset", "with weights", "Samples a second")
    for name, (sizes, rows) in GRIDS.items():
        augmenter, making, dataset = filled(sizes, rows)
        path = folder / "grid.edt"
        calls = (partial(augmenter.save, path), partial(edt.load, path), augmenter._repr_html_)
        times = [f"{time:.3f} s" for time in (*(seconds(call)[0] for call in calls), making)]
        weighable = augmenter.reach().size <= limits.MAX_WEIGHTED_CELLS
        weighted = f"{filled(sizes, rows, weights={'b': {0: 3}})[1]:.3f} s" if weighable else "refused"
        print_row(name, *times, weighted, samples_per_second(dataset))


def network(folder):
    print_row("FilledDataset with a U-Net", "One at a time", "Batches of 64")
    for side in (32, 64, 224):
        dataset = filled((5, 5), 1000, "network", side)[2]
        print_row(f"{side} px", *(samples_per_second(dataset, size) for size in (1, 64)))


def fits(folder):
    """Unpaired 32 px scenes, tinted by each domain."""
    print_row("Fit", "Time", "Applied")
    rng = np.random.default_rng(1)
    scenes = [scene(0, rng, 32) for _ in range(400)]
    for sizes, rows in (
        ((5, 5), 2_000),
        ((50_000, 8), 1_000_000),
        ((2, *[3] * 8), 200_000),
        ((300, 300), 60_000),
    ):
        codes, table = random_table(sizes, rows, rng)
        tints, which = [rng.uniform(0.6, 1, (size, 3)) for size in sizes[1:]], rng.integers(400, size=rows)

        def draw(row, codes=codes, tints=tints, which=which):
            return as_bytes(scenes[which[row]] * np.prod(list(map(getitem, tints, codes[row, 1:])), 0))

        fit = partial(edt.fit, Drawn(rows, draw), table, label="a", factors=list(table)[1:], family="colour")
        time, augmenter = seconds(fit)
        print_row(f"{sizes}, {rows:,} rows", f"{time:.1f} s", f"{len(augmenter.learned)} of {len(tints)}")


def listings(folder):
    print_row("read_data", "Folder tree", "xlsx")
    for rows in (1_000, 100_000):
        frame = pl.DataFrame({"light": np.arange(rows) % 10, "person": np.arange(rows) // 10 % 100})
        frame = frame.with_columns(image=pl.format("{}/{}/{}.png", "light", "person", pl.int_range(rows)))
        tree, sheet = folder / str(rows), folder / f"{rows}.xlsx"
        for name in frame["image"]:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).touch()
        frame.write_excel(sheet)
        reads = (
            partial(edt.read_data, tree, layout="light/person"),
            partial(edt.read_data, sheet, root=tree),
        )
        print_row(f"{rows:,} rows", *(f"{min(seconds(read)[0] for _ in range(2)):.3f} s" for read in reads))


def main():
    parts = {part.__name__: part for part in (listings, grids, network, fits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as folder:
        for part in parser.parse_args().parts:
            parts[part](Path(folder))


if __name__ == "__main__":
    main()
