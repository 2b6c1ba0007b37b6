"""The names under which a comparison keeps what it has finished."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

import edt_augment
import training_hooks


def fingerprint(*parts: object) -> str:
    """Equal only for equal parts, and for the same code: a kept run is never a stale one."""
    digest = _code_digest().copy()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
            part = part.shape, part.dtype
        digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


@cache
def _code_digest() -> "hashlib._Hash":
    digest = hashlib.sha256(torch.__version__.encode())
    for folder in (*edt_augment.__path__, *training_hooks.__path__):
        for file in sorted(Path(folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest
