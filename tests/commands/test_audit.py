import shlex

import numpy as np
import polars as pl
import pytest

from edt_augment.commands.audit import main
from tests.commands.running import run, run_json
from tests.data.swatches import write_swatches


def test_the_terminal_shows_counts_and_ends_with_the_command(tmp_path, capsys):
    manifest = write_swatches(tmp_path / "it's $(here)")
    status, out, _ = run(main, capsys, manifest, "--label", "animal", "--factor", "colour:red<green<blue")
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["cat", "4", "4", "+"] in rows and ["fox", "+", "+", "4"] in rows
    assert "67% of the average class right, against 33% by chance" in out
    assert "4 of 9 cells are missing. All of them can be filled." in out
    options = ["--label", "animal", "--factor", "colour:red<green<blue", "--out", "colour.edt"]
    assert shlex.split(out.splitlines()[-1]) == ["edt-fit", str(manifest), *options]


def test_json_gives_the_tie_and_the_images_that_would_connect_the_rest(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("y,d\n" + "0,a\n0,b\n1,b\n1,b\n2,c\n2,c\n2,\n")
    result = run_json(main, capsys, tmp_path / "a.csv", "--label", "y")
    assert result["cells"] == {"total": 9, "seen": 4, "missing": 5, "fillable": 1, "unreachable": 4}
    assert (result["images"], result["rows_left_out"], result["factors"]["d"]["empty"]) == (6, 0, 1)
    assert [entry["cell"] for entry in result["missing"] if entry["fillable"]] == [{"y": "1", "d": "a"}]
    assert result["extra_images"] == [{"connects": "d", "cell": {"y": "0", "d": "c"}}]
    tie = result["ties"][0]
    # Chi-squared is 8, over 6 images and 2 degrees of freedom.
    expected = [(8 / 12) ** 0.5, 5 / 6, 2 / 6]
    assert [tie["cramers_v"], tie["shortcut_accuracy"], tie["baseline_accuracy"]] == pytest.approx(
        expected, abs=1e-4
    )


def test_a_grid_beyond_64_bits(tmp_path, capsys):
    cells = np.concatenate([np.eye(20, dtype=int) * value for value in range(10)])
    pl.DataFrame(cells).write_csv(tmp_path / "a.csv")
    result = run_json(main, capsys, tmp_path / "a.csv", "--label", "column_0", "--out", tmp_path / "a.html")
    assert result["cells"]["fillable"] == 10**20 - 181
    assert len(result["missing"]) == 1000


def test_values_cannot_steer_the_terminal_and_wide_grids_fit(tmp_path, capsys):
    domains = ["[/red]", "\x1b[2J", *(f"z{i}" for i in range(60))] * 4
    pl.DataFrame({"y": sorted("ab" * 124), "d": domains}).write_csv(tmp_path / "a.csv")
    _, out, _ = run(main, capsys, tmp_path / "a.csv", "--label", "y")
    assert "[/red]" in out and "\x1b" not in out
    assert "of 62 values of d" in out


def test_a_page_is_not_overwritten_unasked(tmp_path, capsys):
    arguments = (write_swatches(tmp_path), "--label", "animal", "--out", tmp_path / "a.html")
    (tmp_path / "a.html").write_text("mine")
    status, _, error = run(main, capsys, *arguments)
    assert status == 1 and "--force" in error and (tmp_path / "a.html").read_text() == "mine"
    assert run(main, capsys, *arguments, "--force")[0] == 0
    assert "4 of 9 cells" in (tmp_path / "a.html").read_text(encoding="utf-8")
