"""What edt-fill and edt-apply make of a bare folder and a table beside it."""

from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from edt_augment import read_data
from edt_augment.commands import apply, fill
from tests.commands.running import run, run_json
from tests.transforms.pictures import handmade, noise


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handmade("matrix").save("a.edt")
    Path("in").mkdir()
    for seed in range(3):
        Image.fromarray(noise(seed=seed)).save(f"in/{seed}.png")
    Path("table.csv").write_text("image,label,matrix\n0.png,0,a\n1.png,1,b\n2.png,0,#N/A\n")


def test_a_fill_does_not_go_where_it_would_be_read_as_real_images(capsys):
    code, _, error = run(fill.main, capsys, "in", "a.edt", "--table", "table.csv", "--out", "in/filled")
    assert code == 1 and "pass for real ones" in error
    assert not Path("in/filled").exists()


def test_the_mark_of_an_empty_domain_is_read_from_the_image(capsys):
    options = "--table", "table.csv", "--to", "matrix=c", "--out", "out"
    summary = run_json(apply.main, capsys, "in", "a.edt", *options)
    assert summary["images"] == 3 and not summary["failed"]


def test_a_converted_manifest_keeps_its_lists(capsys):
    tags = [["a", "b"], [], ["b"]]
    pl.DataFrame({"image": [f"in/{n}.png" for n in range(3)], "tags": tags}).write_ndjson("in.jsonl")
    run_json(apply.main, capsys, "in.jsonl", "a.edt", "--to", "matrix=c", "--out", "out")
    assert read_data("out")[1]["tags"].to_list() == ['["a", "b"]', "[]", '["b"]']


def test_a_name_may_start_with_a_tilde(capsys):
    Path("in").rename("~in")
    run_json(fill.main, capsys, "~in", "a.edt", "--table", "table.csv", "--out", "~filled", "--per-cell", 1)
    assert Path("~filled/manifest.csv").is_file()
