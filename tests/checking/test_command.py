"""edt-audit with --model, with --budget, and on an augmenter's file."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import edt_augment as edt
from edt_augment.checking.checkpoints import load_model
from edt_augment.commands.audit import main
from edt_augment.demo import demo_data, write_manifest
from tests.checking.models import every_cell, joined, timm_net, trained
from tests.commands.running import run, run_json
from tests.reports.test_pages import HOSTILE


@pytest.fixture(scope="module")
def net():
    return trained(timm_net, *demo_data(per_cell=30), steps=40, prepare=lambda images: 2 * images - 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, net, seen, demo_augmenter):
    folder = tmp_path_factory.mktemp("check")
    write_manifest(folder, "val", *seen)
    images, table = joined(seen, every_cell(4, seed=2))
    table["shape"][108:] = [""] * 100
    table["colour"] = [HOSTILE if colour == "red" else colour for colour in table["colour"]]
    write_manifest(folder, "pool", images, table)
    torch.save(net.state_dict(), folder / "best.pt")
    demo_augmenter.save(folder / "colour.edt")
    return folder


@pytest.fixture
def here(folder, monkeypatch):
    monkeypatch.chdir(folder)


MODEL = "--label", "shape", "--model", "test_resnet", "--checkpoint", "best.pt"


def test_text_json_and_page_agree(here, capsys, tmp_path, open_page):
    arguments = "val.csv", *MODEL, "--augmenter", "colour.edt"
    result = run_json(main, capsys, *arguments)
    status, out, _ = run(main, capsys, *arguments, "--out", tmp_path / "a.html")
    assert status == 0 and result["leans"] and result["size"] == [32, 32] and set(result["mean"]) == {0.5}
    assert result["verdict"] in out and "cannot clear a model" in out and "--size 32" in out
    texts = [
        "~" * (cell["source"] == "generated") + f"{cell['accuracy']:.0%}"
        for cell in result["domains"]["colour"]["cells"]
    ]
    assert ["cross", *texts[5:10]] in [line.split() for line in out.splitlines()]
    page = open_page(tmp_path / "a.html", width=380)
    assert page.locator(".map td").all_inner_texts() == texts
    assert (page.locator("td.seen").count(), page.locator("td.fillable").count()) == (9, 16)
    assert page.inner_text(".verdict") == result["verdict"]


@pytest.mark.parametrize(("options", "by"), [(MODEL[:2], "built-in statistics"), (MODEL, "own features")])
def test_the_images_to_label(here, capsys, tmp_path, open_page, options, by):
    arguments = "pool.csv", *options, "--budget", 6
    picks = run_json(main, capsys, *arguments)["to_label"]
    assert [pick["image"] for pick in picks] == [f"pool/{pick['row'] - 1:05}.png" for pick in picks]
    assert len(picks) == 6 and all(pick["row"] > 108 and list(pick["values"]) == ["colour"] for pick in picks)
    out = run(main, capsys, *arguments, "--out", tmp_path / "a.html")[1]
    assert by in out and all(pick["image"] in out for pick in picks)
    page = open_page(tmp_path / "a.html", width=380)
    assert page.locator(".picks img").count() == 6 and picks[0]["image"] in page.inner_text(".picks li")


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def same(model, other, side=32):
    images = torch.rand(2, 3, side, side)
    return torch.equal(model.eval()(images), other.eval()(images))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: prefixed("module._orig_mod.", state),
        lambda state: {"state_dict": state, "args": argparse.Namespace(lr=0.1), "metric": np.float64(1)},
        lambda state: {"state_dict": prefixed("net._orig_mod.", state) | {"loss.weight": torch.ones(5)}},
        lambda state: {"state_dict": timm_net().state_dict(), "state_dict_ema": prefixed("module.", state)},
        lambda state: {"model_state_dict": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
    ],
)
def test_checkpoints_as_frameworks_save_them(net, tmp_path, wrap):
    torch.save(wrap(net.state_dict()), tmp_path / "a.ckpt")
    assert same(net, load_model("test_resnet", tmp_path / "a.ckpt", None)[0])


def test_safetensors_and_a_transformer_of_another_size(tmp_path):
    model = timm_net("test_vit", img_size=48)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
    assert same(model, load_model("test_vit", tmp_path / "weights", None)[0], side=48)


def test_swapped_models(net, demo_augmenter, tmp_path):
    model = edt.CompositionalHead.swap(net, demo_augmenter)
    model.head.strength.fill_(0.5)
    torch.save({"state_dict": prefixed("model.", model.state_dict())}, tmp_path / "a.pt")
    assert same(model, load_model("test_resnet", tmp_path / "a.pt", demo_augmenter)[0]) and not same(
        model, net
    )
    with pytest.raises(edt.EdtError, match="Give its --augmenter"):
        load_model("test_resnet", tmp_path / "a.pt", None)

    model = edt.GInvariantHead.swap(net, "hflip")
    timm.models.save_for_hf(model, tmp_path / "saved", safe_serialization=True)
    assert same(model, load_model(str(tmp_path / "saved"), None, None)[0])
    torch.save(model.state_dict(), tmp_path / "b.pt")
    assert "GInvariantHead" in load_model("test_resnet", tmp_path / "b.pt", None)[1][0]


def test_a_pickled_object_is_refused_and_not_run(here, capsys, tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": timm_net().state_dict(), "extra": Touching()}, tmp_path / "a.pt")
    status, _, error = run(main, capsys, "val.csv", *MODEL[:-1], tmp_path / "a.pt")
    assert status == 1 and "could run code" in error and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model resnet10t --checkpoint best.pt", "does not fit resnet10t"),
        ("--model resnet1 --checkpoint best.pt", "Did you mean"),
        ("--model best.pt", "Give it as --checkpoint"),
        ("--model test_resnet", "with --checkpoint"),
        ("--model test_resnet --checkpoint val.csv", "no file of weights"),
        ("--model test_resnet --checkpoint colour.edt", "does not fit"),
        ("--model test_resnet --checkpoint none.pt", "no checkpoint at"),
        ("--model test_resnet --checkpoint best.pt --size big", "--size takes numbers"),
        ("--model test_resnet --checkpoint best.pt --mean 0,0 --std 1,1", "3 channels"),
        ("--model test_resnet --checkpoint best.pt --classes a,b", "2 classes are named"),
        ("--checkpoint best.pt", "--model resnet18"),
        ("--budget 5", "No image is unlabelled"),
    ],
)
def test_bad_input(here, capsys, arguments, message):
    status, _, error = run(main, capsys, "val.csv", "--label", "shape", *arguments.split())
    assert status == 1 and message in error


def test_what_a_file_holds(here, capsys, tmp_path, open_page):
    augmenter = edt.load("colour.edt")
    made = augmenter.summary["provenance"]
    augmenter.summary["notes"] = augmenter.summary["factors"]["colour"]["verdict"] = HOSTILE + "\x1b[2J"
    augmenter.save(tmp_path / "a.edt")
    result = run_json(main, capsys, tmp_path / "a.edt")
    assert (result["seed"], result["hashed_images"], result["learned"]) == (0, 1080, ["colour"])
    assert result["cells"] == {"total": 25, "seen": 9, "fillable": 16}
    out = run(main, capsys, tmp_path / "a.edt", "--out", tmp_path / "a.html")[1]
    page = open_page(tmp_path / "a.html", width=380)
    for text in (out, page.inner_text("body")):
        assert f"edt-augment {made['version']}, with seed 0" in text and made["data_sha256"] in text
    assert "\x1b" not in out and page.locator("td.fillable").count() == 16


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_says_what_it_did_not_record(capsys, version):
    file = Path(__file__).parents[1] / "files" / f"version-{version}.edt"
    assert "were not recorded" in run(main, capsys, file)[1]
    assert run_json(main, capsys, file)["data_sha256"] is None
