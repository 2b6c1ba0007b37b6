"""Keeping what a long experiment has finished, so that running it again computes nothing twice."""

import json
import time

import edt_augment as edt
from edt_augment._support.atomic import atomic_path


def kept_figures(path, compute):
    """The JSON data at `path`, which `compute()` makes if it is not there."""
    if not path.exists():
        figures = compute()
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps(figures))
    return json.loads(path.read_text())


def kept_fit(path, *data, **options):
    """The augmenter at `path`, which `edt.fit` makes if it is not there."""
    if not path.exists():
        start = time.process_time()
        augmenter = edt.fit(*data, **options)
        augmenter.summary["cpu_seconds"] = round(time.process_time() - start)
        augmenter.save(path)
    return edt.load(path)
