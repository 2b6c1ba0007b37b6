"""Domains read from a hundred labels, or found with none: agreement, false finds, and scale.

python -m tests.benchmarks.discovery agreement|controls|hidden|scale [--splits step] [--encoder NAME]
"""

import argparse
import resource
import time
from collections import defaultdict
from functools import partial
from itertools import product

import cv2
import numpy as np

import edt_augment as edt
from edt_augment.data import build_table, open_images
from edt_augment.discovery.column import discover_in
from edt_augment.discovery.encoder import Encoder
from edt_augment.discovery.looks import Looks
from edt_augment.discovery.reading import read_domains
from tests.benchmarks.public_data import archive, eurosat
from tests.benchmarks.real import SETS, SPARE, TRAINING, load

FEW = 100


def domain_codes(images, labels, domains, mode, seed, encoder=None):
    """(N,) each image's domain code, or -1, from uint8 (N, C, H, W) images. A label of -1 is an empty one.

    With "few", a hundred labelled images keep their domain, and the codes are the true ones. With "none",
    the true domains are not used, and the codes are the looks'.
    """
    source, labels = open_images(np.moveaxis(np.asarray(images), 1, -1)), np.asarray(labels)
    if mode == "none":
        looks = Looks(source, np.arange(len(source)), labels, Encoder(encoder), seed)
        return looks.codes if looks.names else np.full(len(source), -1)
    codes = np.full(len(source), -1)
    named = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))[:FEW]
    codes[named] = np.asarray(domains)[named]
    columns = {"kind": labels, "domain": codes}
    columns = {name: [None if code < 0 else code for code in each.tolist()] for name, each in columns.items()}
    table = build_table(columns, label="kind", factors="domain")
    table = read_domains(source, table, encoder=Encoder(encoder), seed=seed)
    axis = table.grid.axis("domain")
    values = np.array([*table.factors[axis].values, -1])
    for part in (table, table.incomplete):
        codes[part.rows] = values[part.codes[:, axis]]
    return codes


def counts(first, second):
    table = np.zeros((first.max() + 1, second.max() + 1), int)
    np.add.at(table, (first, second), 1)
    return table


def arrays(name, splits, split, roles=TRAINING):
    (examples,) = load(name, splits, split, SETS[name][0], roles)
    return examples.images.numpy(), *examples.cells.numpy().T


def agreement(options):
    print(
        "| Set | Split | Few: read | right | Spare: read | right | None: looks | purity | cells added, lost |"
    )
    for name, split in product(options.sets, range(3)):
        images, labels, domains = arrays(name, options.splits, split)
        spare, _, spare_domains = arrays(name, options.splits, split, SPARE)
        run = partial(domain_codes, seed=split, encoder=options.encoder)
        few = run(images, labels, domains, "few")
        # The named images are not read, and neither are counted.
        read = (few >= 0).sum() - FEW
        figures = [read / (len(few) - FEW), ((few == domains).sum() - FEW) / read if read else np.nan]
        both = np.append(labels, np.full(len(spare), -1))
        few = run(np.concatenate([images, spare]), both, np.append(domains, spare_domains), "few")[
            len(labels) :
        ]
        figures += [
            np.mean(few >= 0),
            (few == spare_domains).sum() / (few >= 0).sum() if few.max() >= 0 else np.nan,
        ]
        row = [name, split, *(f"{100 * figure:.1f}" for figure in figures)]
        if (looks := run(images, labels, domains, "none")).max() < 0:
            print("", *row, "none found", "", "", "", sep=" | ")
            continue
        mixed = counts(looks, domains)
        seen = counts(labels, domains) > 0
        found = np.zeros_like(seen)
        found[labels, mixed.argmax(1)[looks]] = True
        cells = f"{(found & ~seen).sum()}, {(seen & ~found).sum()}"
        print("", *row, len(mixed), f"{100 * mixed.max(1).sum() / len(looks):.1f}", cells, "", sep=" | ")


def control_sets(splits):
    """(title, images, labels, domains, mode, seed) in which nothing is to be found or read."""
    for name, split in product(("wbc_labs", "digits4"), range(3)):
        rng = np.random.default_rng(split)
        images, labels, domains = arrays(name, splits, split)
        yield f"{name}, shuffled labels", images, rng.permutation(labels), domains, "none", split
        yield f"{name}, shuffled domain column", images, labels, rng.permutation(domains), "few", split
        every = arrays(name, splits, split, TRAINING + SPARE)
        for domain, (part, cells) in product(range(4), [("seen", (images, labels, domains)), ("all", every)]):
            if name == "wbc_labs" or part == "seen":
                yield (
                    f"{name}, one domain, {part} classes",
                    *(it[cells[2] == domain] for it in cells),
                    "none",
                    split,
                )
        # The same number from every cell leaves the looks independent of the class.
        cells, fewest = every[1] * 4 + every[2], counts(*every[1:]).min()
        rows = np.concatenate(
            [rng.permutation(np.flatnonzero(cells == cell))[:fewest] for cell in set(cells)]
        )
        yield f"{name}, looks independent of class", *(it[rows] for it in every), "none", split
    mnist, (patches, kinds) = archive("mnist"), eurosat()
    plain = {
        "MNIST": (mnist["x_test"][:, None], mnist["y_test"]),
        "EuroSAT": (np.moveaxis(patches, -1, 1), kinds),
    }
    for (title, (images, labels)), (seed, size) in product(
        plain.items(), enumerate([500, 1000, 2000, 3000, 5000])
    ):
        rows = np.random.default_rng(seed).permutation(len(images))[:size]
        yield title, images[rows], labels[rows].astype(int), None, "none", seed


def controls(options):
    wrong = defaultdict(list)
    for title, *data, mode, seed in control_sets(options.splits):
        codes = domain_codes(*data, mode, seed, options.encoder)
        wrong[title].append((codes >= 0).sum() > FEW * (mode == "few"))
    print("| Data | Runs with nothing found or read |")
    for title, runs in wrong.items():
        print(f"| {title} | {len(runs) - sum(runs)} of {len(runs)} |")


def hidden(options):
    print("| Split | Roles | Named domains with a hidden look |")
    for split, roles in product(range(3), [TRAINING, TRAINING + SPARE]):
        images, labels, domains = arrays("wbc_labs", options.splits, split, roles)
        table = {"kind": labels, "lab": np.array(["barcelona", "bccd", "jiangxi", "lisc"])[domains]}
        source = open_images(np.moveaxis(images, 1, -1))
        found = discover_in(source, table, label="kind", encoder=Encoder(options.encoder), seed=split)
        print(f"| {split} | {roles} | {', '.join(f'{it.name}: {len(it.rows)}' for it in found.sheets)} |")


def scale(options):
    """Blood cells, each shifted and with noise of its own, made on demand."""
    images, labels, domains = arrays("wbc_labs", "hub", 0)

    class Copies:
        def __init__(self, count):
            self.originals = np.arange(count) % len(images)

        def __len__(self):
            return len(self.originals)

        def __getitem__(self, row):
            rng = np.random.default_rng(row)
            top, left = rng.integers(9, size=2)
            image = np.moveaxis(images[self.originals[row], :, top : top + 56, left : left + 56], 0, -1)
            return cv2.add(np.ascontiguousarray(image), rng.integers(3, size=image.shape, dtype=np.uint8))

    print("| Images | CPU seconds | Peak memory, MB | Looks | Purity |")
    for count in (10_000, 100_000):
        copies, start = Copies(count), time.process_time()
        names = edt.discover(copies, labels[copies.originals], encoder=options.encoder)
        seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        mixed = counts(np.unique(names, return_inverse=True)[1], domains[copies.originals])
        purity = 100 * mixed.max(1).sum() / count
        print(f"| {count:,} | {seconds:.1f} | {peak:.0f} | {len(mixed)} | {purity:.1f} |")


def main():
    parts = {part.__name__: part for part in (agreement, controls, hidden, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--splits", default="step", choices=["step", "hub"])
    parser.add_argument("--encoder")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
