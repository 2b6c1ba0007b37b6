"""`edt-apply` beside torchstain, its memory on a very large image, and every family's export to ONNX.

python -m tests.benchmarks.applying speed|large|onnx [--forms ...]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch

import edt_augment as edt
from edt_augment.families.look import LookFamily
from edt_augment.kernels.look import looks_of
from edt_augment.model.actions import Actions
from tests.benchmarks.handmade import dial, handmade
from tests.benchmarks.public_data import archive

APPLY = ["-m", "edt_augment.commands.apply"]
# Between them, every kernel. A "+" joins factors.
LARGE_FORMS = ["curves and matrix", "mirrored warp+gain+levelled", "object warp+table", "network"]
EXPORTED_FORMS = ["object warp+table", "network+mirrored warp+gain and offset+levelled"]


def process(*arguments):
    """A fresh Python's CPU seconds, its workers included, its peak in GB, and what it printed."""
    # A child starts with its parent's peak, so a small process stands between.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used[0] + used[1], used[2] * 1024 / 1e9)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    printed, _, figures = result.stdout.strip().rpartition("\n")
    return *map(float, figures.split()), printed


def scanners(runs):
    """An augmenter fitted to the training slides, and the test slides' Aperio and Hamamatsu patches."""
    data = archive("scanner_pairs")
    files = np.split(data["jpeg"], data["offsets"][1:-1])
    images = np.stack([cv2.imdecode(file, cv2.IMREAD_COLOR_RGB) for file in files])
    test, path = data["test"].astype(bool), runs / "scanner.edt"
    if not path.exists():
        table = {"scanner": data["domain"][~test], "pair": data["pair"][~test]}
        edt.fit(images[~test], table, factors=["scanner"], pair_by="pair").save(path)
    return path, *(images[test & (data["domain"] == name)] for name in ("aperio", "hamamatsu"))


def mosaic(patches, side, rng):
    count = -(-side // patches.shape[1])
    rows = [np.hstack(patches[rng.integers(len(patches), size=count)]) for _ in range(count)]
    return np.vstack(rows)[:side, :side, ::-1]


def fastest_backend(method, image):
    from tests.benchmarks.stain_loop import normaliser

    def seconds(backend):
        normalise = normaliser(method, backend, image)
        normalise(image)
        start = time.process_time()
        for _ in range(3):
            normalise(image)
        return time.process_time() - start

    return min(("numpy", "torch"), key=seconds)


def speed(options):
    runs, rng = options.runs, np.random.default_rng(0)
    augmenter, sources, targets = scanners(runs)
    print(edt.load(augmenter))
    cv2.imwrite(runs / "target.png", target := mosaic(targets, options.side, rng))
    for suffix in options.formats:
        folder, out = runs / "images", runs / "out"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number in range(options.images):
            cv2.imwrite(folder / f"{number}.{suffix}", mosaic(sources, options.side, rng))
        ours = [
            augmenter,
            "--to",
            "scanner=hamamatsu",
            "--out",
            out,
            "--workers",
            options.processes,
            "--json",
        ]
        # The first use compiles the kernels, and keeps them on disk.
        edt.load(augmenter).apply(mosaic(sources, options.side, rng)[..., ::-1], {"scanner": "hamamatsu"})
        shutil.rmtree(out, ignore_errors=True)
        seconds, _, printed = process(*APPLY, folder, *ours)
        print(f"{suffix}: edt-apply {seconds:.1f} s, changing {json.loads(printed)['changed']} images")
        print(f"{suffix}: edt-apply again, with nothing to do, {process(*APPLY, folder, *ours)[0]:.1f} s")
        for method in options.rivals:
            shutil.rmtree(out)
            backend = fastest_backend(method, np.ascontiguousarray(target[..., ::-1]))
            loop = Path(__file__).with_name("stain_loop.py")
            theirs = process(loop, method, backend, runs / "target.png", folder, out, options.processes)[0]
            print(f"{suffix}: {method} ({backend}) {theirs:.1f} s, {theirs / seconds:.1f}x")


def large(options):
    runs, side = options.runs, 10_000
    patches = scanners(runs)[1]
    for suffix in options.formats:
        file = runs / f"large.{suffix}"
        if not file.exists():
            cv2.imwrite(file, mosaic(patches, side, np.random.default_rng(0)))
        for forms in options.forms or ["scanner", *LARGE_FORMS]:
            if forms == "scanner":
                augmenter, values = runs / "scanner.edt", ["--to=scanner=hamamatsu", "--from=scanner=aperio"]
            else:
                handmade(*forms.split("+")).save(augmenter := runs / "made.edt")
                values = [f"--{it}" for form in forms.split("+") for it in (f"to={form}=e", f"from={form}=a")]
            shutil.rmtree(runs / "out", ignore_errors=True)
            seconds, peak, _ = process(*APPLY, file, augmenter, "--out", runs / "out", *values)
            print(f"{suffix}, {forms}: {seconds:.1f} s, {peak - 3 * side**2 / 1e9:.2f} GB beyond its pixels")


def looks():
    """An augmenter whose look family also makes the typical image."""
    made = handmade("matrix")
    family = LookFamily(made.factors[1], 3, donors=1, alone=True)
    family.looks.copy_(looks_of(torch.rand(5, 3, 8, 8) * torch.rand(5, 3, 1, 1))[:, None])
    return edt.Augmenter(made.grid, made.labels, Actions({1: family}, {1: made.reader("matrix")}), 3)


def onnx(options):
    import onnxruntime

    from edt_augment.torchvision import RandomFactorAction

    for forms in options.forms or ["scanner", "continuous+look", *EXPORTED_FORMS]:
        if forms == "scanner":
            path, *patches = scanners(options.runs)
            transform = RandomFactorAction(path, {"scanner": "hamamatsu"})
            images = torch.from_numpy(np.concatenate([each[:8] for each in patches])).movedim(3, 1) / 255
            # At another size than the fit's, the filter has more to work out.
            images = torch.nn.functional.interpolate(images, 160, mode="bilinear")
        elif forms == "continuous+look":
            transform = torch.nn.Sequential(
                RandomFactorAction(dial("matrix"), {"matrix": 0.3}),
                RandomFactorAction(looks(), {"matrix": "b"}),
            )
            images = torch.rand(16, 3, 44, 50) * torch.rand(16, 3, 1, 1)
        else:
            reading = (
                {"follows": True} if "object" in forms else {"averaged": "network" in forms, "layout": True}
            )
            augmenter = handmade(*forms.split("+"), reading=reading)
            transform = RandomFactorAction(augmenter, dict.fromkeys(augmenter.learned, "b"))
            images = torch.rand(16, 3, 44, 50) * torch.rand(16, 3, 1, 1)
        start, file = time.process_time(), options.runs / "transform.onnx"
        model, batch = torch.nn.Sequential(transform).eval(), [{0: "batch"}]
        torch.onnx.export(model, images[:1], file, input_names=["x"], dynamic_shapes=batch, verbose=False)
        report = f"{forms}: exported in {time.process_time() - start:.0f} s"
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session, expected = onnxruntime.InferenceSession(file, settings), transform(images).numpy()
        error = np.abs(session.run(None, {"x": images.numpy()})[0] - expected).max()
        assert error < 1e-3 < np.abs(expected - images.numpy()).max()
        for size in (1, 16):
            start = time.process_time()
            for _ in range(5):
                session.run(None, {"x": images[:size].numpy()})
            report += f", {(time.process_time() - start) * 200 / size:.2f} ms an image at batch {size}"
        print(f"{report}, error {error:.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "large", "onnx"])
    parser.add_argument("--forms", nargs="+")
    parser.add_argument("--formats", nargs="+", default=["png", "jpg"])
    parser.add_argument("--rivals", nargs="*", default=["Macenko", "Reinhard"])
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--runs", type=Path, default=Path("runs/applying"))
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    globals()[options.part](options)


if __name__ == "__main__":
    main()
