"""Domains read from a hundred labels, or found with none: agreement with the true ones, false finds, and scale.

python -m tests.benchmarks.discovery [agreement] [controls] [scale] [--splits step] [--encoder NAME]
"""

import numpy as np

from edt_augment.data import build_table, open_images
from edt_augment.discovery.encoder import Encoder
from edt_augment.discovery.looks import Looks
from edt_augment.discovery.reading import read_domains

FEW = 100


def domain_codes(images, labels, domains, mode, seed, encoder=None):
    """(N,) each image's domain code, or -1, from uint8 (N, C, H, W) images. A label of -1 is an empty one.

    With "few", a hundred labelled images keep their true domain, and the codes are the true ones. With "none",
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
