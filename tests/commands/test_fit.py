import shutil

import pytest

import edt_augment as edt
from edt_augment.commands.fill import main as fill
from edt_augment.commands.fit import main
from tests.commands.running import run, run_json
from tests.data.swatches import recolouring, write_swatches


@pytest.fixture
def folder(demo_folder, tmp_path, monkeypatch):
    shutil.copytree(demo_folder / "train", tmp_path / "train")
    shutil.copy(demo_folder / "train.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.usefixtures("hasty_readers")
def test_a_manifest_gives_an_augmenter_a_page_and_json(folder, capsys):
    (folder / "colour.edt.checkpoints").mkdir()
    (folder / "colour.edt.checkpoints" / "mine.pt").touch()
    summary = run_json(main, capsys, "train.csv", "--label", "shape", "--out", "colour.edt")
    assert (folder / "colour.edt.checkpoints" / "mine.pt").exists()
    figures = summary["factors"]["colour"]
    assert figures["family"] == "colour"
    assert figures["error"] < 0.05 * figures["baseline_error"]
    assert figures["fillable_cells"] == 16
    assert edt.load("colour.edt").domains == ("colour",)
    assert (folder / summary["report"]).read_text(encoding="utf-8").lower().startswith("<!doctype html>")


@pytest.mark.usefixtures("hasty_readers")
def test_the_images_that_edt_fill_made_are_not_learned_from(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recolouring().save("colour.edt")
    run_json(fill, capsys, write_swatches(tmp_path), "colour.edt", "--out", "filled")
    summary = run_json(main, capsys, "filled", "--label", "animal", "--family", "gain", "--out", "again.edt")
    assert (summary["images"], summary["cells"]["seen"]) == (20, 5)
    assert any("16 of them" in note for note in summary["notes"])


def test_output_is_only_overwritten_when_asked(tmp_path, capsys):
    out = tmp_path / "demo.edt"
    out.write_text("mine")
    status, _, error = run(main, capsys, "--demo", "--out", out)
    assert (status, out.read_text()) == (1, "mine")
    assert "--force" in error
    status, printed, error = run(main, capsys, "--demo", "--out", out, "--force")
    assert status == 0
    assert "16 of the 16 unseen cells" in printed
    assert "Fitting colour" in error


@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_text("not a picture")]
)
def test_a_bad_image_is_named_and_nothing_is_written(folder, capsys, damage):
    damage(folder / "train" / "00700.png")
    status, _, error = run(main, capsys, "train.csv", "--label", "shape", "--out", "colour.edt")
    assert status == 1
    assert "00700.png" in error
    assert "row 701" in error.lower()
    assert sorted(path.name for path in folder.iterdir()) == ["train", "train.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--demo"),
        (["--demo", "--out", "."], "is a folder"),
        (["train.csv", "--label", "shap"], "Did you mean 'shape'"),
        (["train.csv", "--label", "shape", "--factor", "colour:cyclical"], "cyclic"),
        (["absent.csv"], "absent.csv"),
    ],
)
def test_bad_arguments(folder, capsys, arguments, message):
    status, _, error = run(main, capsys, *arguments)
    assert status == 1
    assert message in error
