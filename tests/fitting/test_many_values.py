"""Factors with hundreds of values, of which each step of a fit computes only a few."""

import cv2
import numpy as np
import torch

import edt_augment as edt
from edt_augment.fitting.colour.curves import RisingCurves
from edt_augment.fitting.many_values import EVERY_VALUE, FEW_VALUES


def blotches(count):
    rng = np.random.default_rng(0)
    return np.stack([cv2.resize(rng.integers(0, 256, (3, 3, 3), np.uint8), (16, 16)) for _ in range(count)])


def fit(images, values, family):
    scene, value = np.divmod(np.arange(len(images)), values)
    table = {"scene": scene, "value": value}
    return edt.fit(images, table, factors={"value": "ordered"}, pair_by="scene", family=family)


def test_each_value_gets_its_own_light():
    count = FEW_VALUES + 20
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


def test_some_values_curves_are_those_that_they_have_among_all():
    curves, rows = RisingCurves(30, 3), torch.tensor([2, 7, 19])
    for parameter in curves.parameters():
        parameter.data.normal_(std=0.3)
    results = []
    for tables in (torch.stack(curves(rows)), torch.stack(curves(EVERY_VALUE))[:, rows]):
        results.append([tables, *torch.autograd.grad(tables.square().sum(), curves.parameters())])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_long_chain_of_chance_alignments_is_no_warp():
    assert not fit(blotches(1200), 300, "warp").learned
