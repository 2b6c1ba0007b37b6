"""A new family or judge needs no change to the search, the file or the transforms."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import edt_augment as edt
from edt_augment import fitting
from edt_augment._support.progress import silent
from edt_augment.data import build_table, open_images
from edt_augment.families import FAMILIES
from edt_augment.families.base import Stage
from edt_augment.families.chain import Chain
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.fit import fit_table
from edt_augment.fitting.fitter import Fitter
from edt_augment.fitting.judges import PairJudge
from edt_augment.fitting.ladder import Ladder, choose_families
from edt_augment.fitting.sampling import draw_sample
from edt_augment.fitting.search import Attempt, Finisher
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


def test_a_finisher_ends_the_chain_and_is_no_rival(veil, monkeypatch):
    kind = type("Rim", (VeilFamily,), {"name": "rim", "cost": 0, "stage": Stage.CAMERA})

    class RimFitter(Finisher):
        __module__ = "edt_augment.fitting.rim"
        forms = VeilFitter.forms

        def finish(self, search):
            family = Chain([search.chosen, kind(search.evidence.factor, 3)])
            return Attempt(family, search.best.score, family)

    monkeypatch.setitem(FAMILIES, "rim", kind)
    monkeypatch.setitem(sys.modules, RimFitter.__module__, SimpleNamespace(it=RimFitter))
    table = build_table(TABLE, pair_by="scene")
    evidence = draw_sample(open_images(IMAGES), table, 0, silent)[1]
    ladder = choose_families(evidence, ["rim", "veil"], FitContext())["air"]
    assert [attempt.family.form for attempt in ladder.attempts] == ["veil", "veil, then rim"]
    assert ladder.chosen is ladder.attempts[-1].family


@pytest.mark.parametrize("wipes", [False, True])
def test_a_slow_family_that_loses_the_class_is_dropped(wipes):
    class Network(VeilFamily):
        def forward(self, images, source, target, noise=None):
            return images * (not wipes)

    kinds, sites = np.arange(64) % 2, np.arange(64) // 32
    images = np.tile(CLEAR, (4, 1, 1, 1)) + np.random.default_rng(1).integers(
        9, size=(64, 8, 8, 3), dtype="u1"
    )
    images[kinds == 1, :4] += 100
    table = build_table({"kind": kinds, "site": sites}, label="kind")
    sample, evidence = draw_sample(open_images(images), table, 0, silent)
    ladder = Ladder(evidence["site"], FitContext(sample=sample), ["gain"])
    ladder.finish()
    network = Network(ladder.evidence.factor, 3)
    ladder.best = Attempt(network, ladder.judge.baseline, network)
    ladder.finish_or_return_to(None)
    assert ladder.chosen is (None if wipes else network)
    assert ladder.traces.class_kept > 0.9


def test_another_judge_decides_by_its_own_thresholds(veil):
    class Implacable(PairJudge):
        useless = -1

    table, context = build_table(TABLE, pair_by="scene"), FitContext(judge=Implacable)
    augmenter = fit_table(open_images(IMAGES), table, family="veil", context=context).augmenter
    assert augmenter.summary["factors"]["air"]["tried"] and not augmenter.learned
