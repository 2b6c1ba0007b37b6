"""The public data sets that the benchmarks read. EDT_DATA names their folder."""

import os
from pathlib import Path

import cv2
import numpy as np

DATA = Path(os.environ.get("EDT_DATA", Path(__file__).parents[3] / "shared" / "data"))


def archive(name):
    with np.load(DATA / f"{name}.npz") as arrays:
        return dict(arrays)


def eurosat():
    """(5000, 64, 64, 3) uint8 patches and their classes, sorted by class."""
    data = archive("eurosat5k")
    files = np.split(data["jpeg"], data["offsets"][1:-1])
    return np.stack([cv2.imdecode(file, cv2.IMREAD_COLOR_RGB) for file in files]), data["y"].astype(np.int64)
