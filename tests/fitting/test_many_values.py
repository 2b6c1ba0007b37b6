"""Factors with hundreds of values."""

import cv2
import numpy as np
import pytest

import edt_augment as edt


def blotches(count):
    rng = np.random.default_rng(0)
    return np.stack([cv2.resize(rng.integers(0, 256, (3, 3, 3), np.uint8), (16, 16)) for _ in range(count)])


def fit(images, values, family):
    scene, value = np.divmod(np.arange(len(images)), values)
    table = {"scene": scene, "value": value}
    return edt.fit(images, table, factors={"value": "ordered"}, pair_by="scene", family=family)


@pytest.mark.usefixtures("hasty_readers")
def test_each_value_gets_its_own_light():
    count = 120
    slopes = np.random.default_rng(1).uniform(-0.5, 0.5, (count, 1, 1, 1))
    lit = (
        (blotches(5)[:, None] * 0.6 * np.exp(slopes * np.linspace(-1, 1, 16)[:, None]))
        .round()
        .astype(np.uint8)
    )
    augmenter = fit(lit[:4].reshape(-1, 16, 16, 3), count, "gain")
    made = np.stack([augmenter.apply(lit[4, 0], {"value": value}, {"value": 0}) for value in range(count)])
    errors = np.abs(made - lit[4].astype(float)).mean((1, 2, 3))
    assert errors.max() < 2 < np.abs(lit[4, 0] - lit[4].astype(float)).mean()


@pytest.mark.usefixtures("hasty_readers")
def test_each_value_gets_its_own_colours():
    count = 120
    tints = np.random.default_rng(1).uniform(0.5, 1, (count, 1, 1, 3))
    tinted = (blotches(5)[:, None] * tints).round().astype(np.uint8)
    augmenter = fit(tinted[:4].reshape(-1, 16, 16, 3), count, "colour")
    made = np.stack([augmenter.apply(tinted[4, 0], {"value": value}, {"value": 0}) for value in range(count)])
    assert np.abs(made - tinted[4].astype(float)).mean((1, 2, 3)).max() < 2


def test_a_long_chain_of_chance_alignments_is_no_warp():
    assert not fit(blotches(1200), 300, "warp").learned
