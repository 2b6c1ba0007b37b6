"""An augmenter as a string, for frameworks that keep a pipeline as JSON: its path, or its whole file."""

import base64
import os
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from edt_augment.augmenter import Augmenter, load

PREFIX = "data:application/octet-stream;base64,"


def embed(augmenter: Augmenter) -> str:
    return _pack(augmenter, augmenter.applier)


@lru_cache(4)
def _pack(augmenter: Augmenter, applier: object) -> str:
    """Cached, since every recorded call asks for it. New weights come with a new `applier`."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "embedded.edt"
        augmenter.save(path)
        return PREFIX + base64.b64encode(path.read_bytes()).decode()


def resolve(reference: str) -> Augmenter:
    """Load a path or what `embed` gave. Recent ones are shared: every replay rebuilds its transform."""
    if reference.startswith(PREFIX):
        return _unpack(reference)
    if not Path(reference).is_file():
        return load(reference)
    status = Path(reference).stat()
    return _load_version(os.path.realpath(reference), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(4)
def _unpack(reference: str) -> Augmenter:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "embedded.edt"
        path.write_bytes(base64.b64decode(reference.removeprefix(PREFIX)))
        return load(path)


@lru_cache(4)
def _load_version(path: str, *version: int) -> Augmenter:
    return load(path)
