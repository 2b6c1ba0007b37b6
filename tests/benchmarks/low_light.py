"""Exposure on the LOL photographs (Wei et al., 2018), with whole scenes held out."""

import argparse

import numpy as np

import edt_augment as edt
from tests.benchmarks.public_data import archive


def psnr(image, truth):
    return 10 * np.log10(255**2 / np.mean((image.astype(float) - truth) ** 2))


def fit_and_measure(seed, **options):
    """The augmenter, and the mean gain in PSNR over doing nothing towards "normal" and towards "low"."""
    data = archive("lol")
    scenes = np.unique(data["scene"])
    test = np.isin(data["scene"], np.random.default_rng(seed).permutation(scenes)[: len(scenes) // 4])
    photos = {"low": data["low"], "normal": data["high"]}
    table = {"exposure": np.repeat(list(photos), (~test).sum()), "scene": np.tile(data["scene"][~test], 2)}
    images = np.concatenate([part[~test] for part in photos.values()])
    augmenter = edt.fit(images, table, pair_by="scene", seed=seed, **options)
    gains = {}
    for source, target in (("low", "normal"), ("normal", "low")):
        moved = [
            augmenter.apply(x, {"exposure": target}, source={"exposure": source})
            for x in photos[source][test]
        ]
        triples = zip(moved, photos[source][test], photos[target][test], strict=True)
        gains[target] = np.mean([psnr(new, truth) - psnr(old, truth) for new, old, truth in triples])
    return augmenter, gains


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    for seed in parser.parse_args().seeds:
        augmenter, gains = fit_and_measure(seed)
        print(
            f"seed {seed}: {augmenter}, up {gains['normal']:+.2f} dB, down {gains['low']:+.2f} dB", flush=True
        )
