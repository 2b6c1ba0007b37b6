"""What `edt-apply` is timed against: a torchstain normaliser over a folder, with OpenCV's quick codecs.

python stain_loop.py METHOD BACKEND TARGET FOLDER OUT PROCESSES
"""

import sys
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torchstain


def normaliser(method, backend, target):
    """A function of an RGB array."""
    prepare = np.asarray
    if backend == "torch":
        import torch

        def prepare(image):
            return torch.from_numpy(image).permute(2, 0, 1).float()

    fitted = getattr(torchstain.normalizers, f"{method}Normalizer")(backend=backend)
    fitted.fit(prepare(target))
    if method == "Macenko":
        return lambda image: np.asarray(fitted.normalize(prepare(image), stains=False)[0]).astype(np.uint8)
    return lambda image: np.asarray(fitted.normalize(prepare(image)))


def convert(file):
    result = normalise(cv2.imread(file, cv2.IMREAD_COLOR_RGB))
    assert cv2.imwrite(Path(out, file.name), cv2.cvtColor(result, cv2.COLOR_RGB2BGR))


if __name__ == "__main__":
    method, backend, target, folder, out, processes = sys.argv[1:]
    cv2.setNumThreads(0)
    normalise = normaliser(method, backend, cv2.imread(target, cv2.IMREAD_COLOR_RGB))
    Path(out).mkdir()
    with get_context("fork").Pool(int(processes)) as pool:
        pool.map(convert, sorted(Path(folder).iterdir()))
