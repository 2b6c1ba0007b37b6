"""A new family or judge needs no change to the search, the file or the transforms."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import edt_augment as edt
from edt_augment import fitting
from edt_augment.data import build_table, open_images
from edt_augment.families import FAMILIES
from edt_augment.families.base import Stage
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.fit import fit_table
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.judges import PairJudge
from edt_augment.torchvision import RandomFactorAction
from tests.fitting.toy.families.veil import VeilFamily
from tests.fitting.toy.fitting.veil import VeilFitter

CLEAR = np.random.default_rng(0).integers(20, 120, (16, 8, 8, 3), np.uint8)
HAZY = CLEAR + np.uint8([80, 90, 100])
IMAGES = np.concatenate([CLEAR, HAZY])
TABLE = {"air": ["clear"] * 16 + ["hazy"] * 16, "scene": [*range(16)] * 2}


@pytest.fixture
def veil(monkeypatch):
    monkeypatch.setattr(fitting, "__path__", [*fitting.__path__, str(Path(__file__).parent / "toy/fitting")])
    monkeypatch.setitem(FAMILIES, "veil", VeilFamily)


def fitted_and_reloaded(folder):
    edt.fit(IMAGES, TABLE, pair_by="scene").save(folder / "air.edt")
    augmenter = edt.load(folder / "air.edt")
    assert np.abs(augmenter.apply(CLEAR[0], {"air": "hazy"}).astype(int) - HAZY[0]).max() <= 1
    return augmenter


def test_two_files_and_one_registration_add_a_family(veil, tmp_path):
    augmenter = fitted_and_reloaded(tmp_path)
    assert [attempt["form"] for attempt in augmenter.summary["factors"]["air"]["tried"]] == ["veil"]
    transform, image = RandomFactorAction(augmenter), torch.from_numpy(CLEAR[0]).movedim(-1, 0)
    torch.manual_seed(0)
    assert len({transform(image).numpy().tobytes() for _ in range(100)}) == 100


def test_a_chain_grows_to_any_length_and_runs_in_the_order_of_its_stages(monkeypatch, tmp_path):
    def register(name, channel, cost, stage):
        kind = type(name, (VeilFamily,), {"name": name, "cost": cost, "stage": stage})

        class OneChannelFitter(Fitter):
            __module__ = f"edt_augment.fitting.{name}"

            def forms(self, evidence):
                family = kind(evidence.factor, evidence.channels)
                family.levels[:, channel] = next(VeilFitter(self.context).forms(evidence)).levels[:, channel]
                yield family

        monkeypatch.setitem(FAMILIES, name, kind)
        monkeypatch.setitem(sys.modules, OneChannelFitter.__module__, SimpleNamespace(it=OneChannelFitter))

    for name in list(FAMILIES):
        monkeypatch.delitem(FAMILIES, name)
    register("red", 0, 1, Stage.LIGHT)
    register("green", 1, 2, Stage.CAMERA)
    register("blue", 2, 3, Stage.POSE)
    assert fitted_and_reloaded(tmp_path).family("air").form == "blue, then red, then green"


def test_another_judge_decides_by_its_own_thresholds(veil):
    class Implacable(PairJudge):
        useless = -1

    table, context = build_table(TABLE, pair_by="scene"), FitContext(judge=Implacable)
    augmenter = fit_table(open_images(IMAGES), table, family="veil", context=context).augmenter
    assert augmenter.summary["factors"]["air"]["tried"] and not augmenter.learned
