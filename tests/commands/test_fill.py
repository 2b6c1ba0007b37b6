import csv
import errno
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tifffile
from PIL import Image

from edt_augment import load
from edt_augment.commands.fill import main
from edt_augment.data import build_table, read_data
from edt_augment.demo import write_manifest
from tests.benchmarks.handmade import handmade
from tests.commands.running import Started, files, loopback, run, run_json
from tests.data.swatches import ANIMALS, COLOURS, read_swatch, recolouring, swatches, write_swatches

MODULE = "edt_augment.commands.fill"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_swatches(tmp_path)
    recolouring().save("colour.edt")


def arguments(out="filled", *more):
    return ["train.csv", "colour.edt", "--out", out, *more]


def rows(out="filled"):
    with Path(out, "manifest.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_the_manifest_fills_the_grid_and_names_each_source(capsys):
    summary = run_json(main, capsys, *arguments())
    assert (summary["real_images"], summary["generated_images"]) == (20, 16)
    assert Counter((row["animal"], row["colour"]) for row in rows()) == {
        (a, c): 4 for a in ANIMALS for c in COLOURS
    }
    for row in rows():
        animal, colour, source = read_swatch(Image.open(Path("filled", row["image"])))
        assert (animal, colour) == (row["animal"], row["colour"])
        real = f"../train/{source:05}.png"
        assert (row["generated"], row["source_image"]) == (
            ("false", "") if row["image"] == real else ("true", real)
        )
    table = build_table(read_data("filled")[1], label="animal")
    assert table.learned == ("colour",) and len(table.grid.seen) == 9


def test_values_stay_text_in_cells_and_file_names(tmp_path, capsys):
    images, table = swatches()
    names = {"cat": "=1+1", "dog": "../../x", "fox": "<script>", "red": "-30", "green": "@a", "blue": "'+b"}
    table = {name: [names[value] for value in column] for name, column in table.items()}
    (tmp_path / "train.csv").unlink()
    write_manifest(
        tmp_path, "odd", images, table | {"colour": [f"'{v}" if "'" in v else v for v in table["colour"]]}
    )
    recolouring(table).save("colour.edt")
    before = set(tmp_path.iterdir())
    run_json(main, capsys, "odd.csv", "colour.edt", "--out", "filled")
    assert set(tmp_path.iterdir()) - before == {tmp_path / "filled"}
    assert not any(cell.startswith(("=", "+", "@")) for row in rows() for cell in row.values())
    assert all(set(path) <= set("abcdefghijklmnopqrstuvwxyz0123456789-_/.") for path in files("filled"))
    source, columns = read_data("filled")
    source.check()
    assert {*columns["animal"], *columns["colour"]} == set(names.values())


def test_a_killed_run_resumes_to_the_same_files(capsys):
    options = ("--per-cell", "400", "--workers", "2")
    with Started(MODULE, *arguments("killed", *options)) as process:
        process.wait_until(lambda: any(Path("killed").glob("*/*/0*.png")))
    assert not Path("killed/manifest.csv").exists()
    assert 0 < run_json(main, capsys, *arguments("killed", *options))["files_kept"] < 1600
    run_json(main, capsys, *arguments("whole", "--per-cell", "400", "--workers", "0"))
    assert files("killed") == files("whole")


def test_two_ranks_write_the_same_files_as_one(capsys):
    environment = os.environ | loopback()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = [f"--master-addr={environment['MASTER_ADDR']}", f"--master-port={environment['MASTER_PORT']}"]
    command = [*torchrun, *address, "-m", MODULE, *arguments("two")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1 and "Kept" not in result.stdout
    run_json(main, capsys, *arguments("one"))
    assert files("two") == files("one")


def test_other_settings_need_force_and_leave_no_stale_images(capsys):
    run_json(main, capsys, *arguments())
    Path("filled/notes.txt").write_text("mine")
    first = files("filled")
    assert run_json(main, capsys, *arguments())["files_kept"] == 16
    status, _, error = run(main, capsys, *arguments("filled", "--per-cell", "1"))
    assert status == 1 and "--force" in error and files("filled") == first
    run_json(main, capsys, *arguments("filled", "--per-cell", "1", "--force"))
    assert len(files("filled")) == 4 + 2 and Path("filled/notes.txt").read_text() == "mine"


def test_a_changed_source_image_is_not_resumed_from(capsys):
    # Uncompressed, so that the change keeps the file's size and shows only at its end.
    for path in Path("train").iterdir():
        Image.open(path).resize((200, 200)).save(path, "BMP")
    run_json(main, capsys, *arguments())
    source = Path("filled", rows()[-1]["source_image"])
    Path("filled/manifest.csv").unlink()
    source.write_bytes(source.read_bytes()[:-3] + b"new")
    assert run_json(main, capsys, *arguments())["files_kept"] == 0


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_full_disk_leaves_no_manifest_and_no_partial_file(workers, capsys, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    status, _, error = run(main, capsys, *arguments("filled", "--per-cell", "20", "--workers", workers))
    assert status == 1 and "No space left" in error and "Traceback" not in error
    assert not files("filled")


def test_a_huge_grid_is_sampled_within_the_bound(tmp_path, capsys):
    cells = np.concatenate([np.eye(12, dtype=int) * value for value in range(10)])
    table = {f"f{axis}": cells[:, axis].tolist() for axis in range(12)}
    write_manifest(tmp_path, "huge", swatches(24)[0], table)
    recolouring(table, label="f0", learned=list(table)).save("huge.edt")
    command = ("huge.csv", "huge.edt", "--out", "filled")
    summary = run_json(main, capsys, *command, "--max-images", "30")
    assert summary["cells"] == {"filled": 30, "fillable": 10**12 - 109, "unreachable": 0}
    assert "--max-images" in summary["notes"][0]
    assert "Raise --max-images" in run(main, capsys, *command, "--per-cell", "1")[2]


def test_bands_and_depth_survive_from_images_inside_the_manifest(capsys):
    image = np.random.default_rng(0).integers(0, 65536, (8, 8, 5), dtype=np.uint16)
    tifffile.imwrite("a.tif", image, photometric="minisblack", planarconfig="contig")
    pl.DataFrame({"image": [Path("a.tif").read_bytes()], "label": [0], "gain": ["a"]}).write_parquet(
        "a.parquet"
    )
    handmade("gain", channels=5).save("gain.edt")
    run_json(main, capsys, "a.parquet", "gain.edt", "--out", "filled")
    real, *generated = read_data("filled")[0]
    assert np.array_equal(real, image) and generated
    assert all((each.shape, each.dtype) == (image.shape, np.uint16) for each in generated)


def test_missing_arguments_are_named(capsys):
    status, _, error = run(main, capsys, "train.csv", "colour.edt")
    assert status == 2 and "--out" in error


def test_swapped_arguments_are_named(capsys):
    assert "Give the data first" in run(main, capsys, "colour.edt", "train.csv", "--out", "filled")[2]


def test_a_missing_image_stops_it_before_anything_is_written(capsys):
    Path("train/00006.png").unlink()
    status, _, error = run(main, capsys, *arguments())
    assert status == 1 and "row 7 of train.csv" in error and not Path("filled").exists()


@pytest.mark.parametrize("data", [".", "manifest.csv"])
def test_its_own_input_is_never_overwritten(data, capsys):
    before = Path("train.csv").rename("manifest.csv").read_bytes()
    status, _, error = run(main, capsys, data, "colour.edt", "--out", ".", "--force")
    assert status == 1 and "is the input" in error
    assert Path("manifest.csv").read_bytes() == before


def test_generated_images_do_not_pass_for_real_in_a_second_fill(capsys):
    run_json(main, capsys, *arguments())
    run_json(main, capsys, "filled", "colour.edt", "--out", "again")
    assert [row["generated"] for row in rows("again")] == ["false"] * 20 + ["true"] * 16


def test_a_network_fills_the_same_files_when_resumed_and_in_workers(capsys):
    pl.read_csv("train.csv").select("image", label=0, network=pl.lit("a")).write_csv("train.csv")
    handmade("network").save("colour.edt")
    augmenter = load("colour.edt")
    run_json(main, capsys, *arguments("one", "--workers", "0"))
    for row in rows("one")[20:]:
        made, source = (np.asarray(Image.open(Path("one", row[key]))) for key in ("image", "source_image"))
        expected = augmenter.apply(source, {"network": row["network"]}, {"network": "a"})
        assert np.abs(made - expected.astype(int)).max() <= 1 < np.abs(made - source.astype(int)).max()
    run_json(main, capsys, *arguments("two", "--workers", "2"))
    for path in list(Path("two").glob("*/*/*.png"))[::3]:
        path.unlink()
    run_json(main, capsys, *arguments("two"))
    assert files("two") == files("one")


def test_rows_for_testing_are_left_out_unless_their_column_is_ignored(capsys):
    pl.read_csv("train.csv").with_columns(split=pl.Series(["train", "test"] * 10)).write_csv("train.csv")
    assert run_json(main, capsys, *arguments())["real_images"] == 10
    assert run_json(main, capsys, *arguments("all", "--ignore", "split"))["real_images"] == 20
    assert run_json(main, capsys, *arguments("chosen", "--split", "split=test"))["real_images"] == 10
    assert rows("chosen")[0]["image"] == "../train/00001.png"


@pytest.mark.parametrize("classes", ["a a A A b", "cat Cat dog dog fox"])
def test_real_rows_keep_their_labels_as_typed(classes, capsys):
    typed = np.repeat(classes.split(), 4).tolist()
    frame = pl.read_csv("train.csv").with_columns(animal=pl.Series(typed))
    frame.write_csv("train.csv")
    recolouring(frame.drop("image").to_dict(as_series=False)).save("colour.edt")
    summary = run_json(main, capsys, *arguments())
    assert [row["animal"] for row in rows()[:20]] == typed
    assert len({row["animal"] for row in rows()[20:]}) == 3
    assert any("'Cat'" in note for note in summary["notes"]) == ("Cat" in typed)


@pytest.mark.parametrize(
    ("name", "subjects"),
    [("patient", np.arange(20) % 10), ("PatientID", np.arange(20)), ("tray", np.arange(20) // 2)],
)
def test_generated_images_keep_their_sources_subject(name, subjects, capsys):
    given = pl.read_csv("train.csv").with_columns(pl.Series(name, subjects), weight=pl.int_range(20) / 7)
    given.write_csv("train.csv")
    run_json(main, capsys, *arguments())
    assert list(rows()[0]) == ["image", "animal", "colour", name, "generated", "source_image"]
    for row in rows():
        assert int(row[name]) == subjects[read_swatch(Image.open(Path("filled", row["image"])))[2]]
    table = build_table(read_data("filled")[1], label="animal", factors="colour")
    assert (table.grid.size, len(table.grid.seen)) == (9, 9)
    assert name == "PatientID" or table.unit_columns == (name,)
