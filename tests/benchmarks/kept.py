"""Keeping what a long experiment has finished, so that running it again computes nothing twice.

A file is reused only by the code that made it: its name holds a hash of the library and of the benchmarks.
"""

import json
import time
from functools import cache
from pathlib import Path

import edt_augment as edt
from edt_augment._support.atomic import atomic_path
from training_hooks.compare.fingerprint import fingerprint

BENCHMARKS = Path(__file__).parent


@cache
def code_version():
    return fingerprint(*(file.read_bytes() for file in sorted(BENCHMARKS.glob("*.py"))))


def kept_figures(path, compute):
    """The JSON data that `compute()` gives, kept beside `path`."""
    path = path.with_stem(f"{path.stem}-{code_version()}")
    if not path.exists():
        figures = compute()
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps(figures))
    return json.loads(path.read_text())


def kept_fit(path, *data, **options):
    """The augmenter that `edt.fit` gives, kept beside `path`."""
    path = path.with_stem(f"{path.stem}-{fingerprint(code_version(), sorted(options.items()))}")
    if not path.exists():
        start = time.process_time()
        augmenter = edt.fit(*data, **options)
        augmenter.summary["cpu_seconds"] = round(time.process_time() - start)
        augmenter.save(path)
    return edt.load(path)
