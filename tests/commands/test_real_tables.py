"""Tables laid out as public data sets are, through edt-audit."""

import shlex
import subprocess

import numpy as np
import polars as pl
import pytest

from edt_augment.commands.audit import main
from tests.commands.running import run, run_json

BASE = {"y": [0, 1] * 50, "place": ["land", "land", "water", "water"] * 25}


@pytest.fixture
def audit(tmp_path, capsys):
    """The result for a table, or with `refused` the error."""

    def audit(columns, *options, refused=False):
        pl.DataFrame(columns).write_csv(tmp_path / "a.csv")
        if not refused:
            return run_json(main, capsys, tmp_path / "a.csv", *options)
        status, _, error = run(main, capsys, tmp_path / "a.csv", *options)
        assert status == 1
        return error

    return audit


def marks(counts):
    return [mark for mark, count in counts.items() for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("split", {0: 60, 1: 20, 2: 20}),
        *(
            ("split", {"train": 60, other: 40})
            for other in ("test1", "VALIDATE", "held-out", "testset", None)
        ),
        ("split", {"train": 60, "not_train": 20, "train-dev": 20}),
        ("set", {"train": 59, "ｔｒａｉｎ": 1, "test": 40}),  # noqa: RUF001
        ("set", {"train": 60, "test": 20, "extra": 20}),
        ("usage", {"TrainingSet": 60, "other": 40}),
        ("subset", {"train": 60, "other": 40}),
        ("group", {"train1": 30, "train2": 30, "hold_out": 40}),
        ("is_validation", {False: 60, True: 40}),
        ("is_valid", {False: 60, True: 40}),
        ("held_out", {0: 60, 1: 40}),
        ("is_training_image", {1: 60, 0: 40}),
    ],
)
def test_only_rows_that_are_evidently_for_training_are_used(name, counts, audit):
    result = audit(BASE | {name: marks(counts)}, "--label", "y")
    assert (result["images"], result["learned"]) == (60, ["place"])


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("valid", {"true": 90, "false": 10}),
        ("is_valid", {"true": 90, "false": 10}),
        ("train", {1: 12, 0: 88}),
        ("exclude_from_training", {0: 80, 1: 20}),
        ("split", {0: 40, 1: 12, 2: 48}),
        ("data_split", {1: 80, 0: 20}),
        ("fold", {0: 36, 1: 32, 2: 32}),
        ("set", {"A": 80, "B": 20}),
        ("role", {"learn": 80, "test": 20}),
        ("split", {"val": 60, "test": 40}),
        ("subset", {0: 60, 1: 20, 2: 20}),
        ("dataset", {1: 80, 2: 20}),
        ("datasplit", {"first": 80, "second": 20}),
        ("is_train", {1: 80, -1: 20}),
        ("testset", {"nein": 80, "ja": 20}),
        ("status", {"train": 48, "query": 28, "gallery": 24}),
        ("mode", {"train": 32, "bus": 36, "car": 32}),
    ],
)
def test_a_split_that_is_not_evident_is_asked_for(name, counts, audit):
    columns, (value, count) = BASE | {name: marks(counts)}, next(iter(counts.items()))
    assert f"--split {name}=VALUE" in audit(columns, "--label", "y", refused=True)
    result = audit(columns, "--label", "y", "--split", f"{name}={value}")
    assert (result["images"], result["learned"]) == (count, ["place"])
    assert f"--split {name}={value}" in result["command"]
    assert audit(columns, "--label", "y", "--ignore", name)["images"] == 100


def test_one_answer_does_not_settle_another_column(audit):
    columns = BASE | {"valid": marks({1: 90, 0: 10}), "split": [0, 0, 0, 1, 1] * 20}
    options = ["--label", "y", "--split", "valid=1"]
    assert "--split split=VALUE" in audit(columns, *options, refused=True)
    assert audit(columns, *options, "--split", "split=0")["images"] == 54


def test_folds_may_divide_the_training_rows(audit):
    columns = BASE | {"split": marks({"train": 60, "test": 40}), "fold": [0, 1, 2, 3, 4] * 20}
    assert audit(columns, "--label", "y")["images"] == 60
    assert audit(columns, "--label", "y", "--split", "fold=1,2,3,4")["images"] == 48


def test_a_domain_may_choose_the_training_rows_or_be_called_train(audit):
    columns = {"y": BASE["y"], "vehicle": marks({"bus": 40, "car": 30, "train": 30})}
    assert audit(columns, "--label", "y")["images"] == 100
    result = audit(columns, "--label", "y", "--split", "vehicle=bus,train")
    assert (result["images"], result["factors"]["vehicle"]["values"]) == (70, ["bus", "train"])
    assert "left out" not in str(audit(columns, "--label", "y", "--split", "vehicle=bus,car,train")["notes"])


def test_a_skipped_level_does_not_hide_the_test_folder(tmp_path, capsys):
    for part, light, animal in np.ndindex(2, 2, 2):
        (folder := tmp_path / ("train", "test")[part] / str(light) / str(animal)).mkdir(parents=True)
        (folder / "a.png").touch()
    assert run_json(main, capsys, tmp_path, "--layout", "_/light/animal", "--label", "animal")["images"] == 4


@pytest.mark.parametrize("parts", [("train", "test"), ("learn", "test")])
def test_nor_does_a_level_below_the_layout(parts, tmp_path, capsys):
    for light, animal, part in np.ndindex(2, 2, 2):
        (folder := tmp_path / str(light) / str(animal) / parts[part]).mkdir(parents=True)
        (folder / "a.png").touch()
    options = [tmp_path, "--layout", "light/animal", "--label", "animal"]
    if "train" not in parts:
        assert "--split split=VALUE" in run(main, capsys, *options)[2]
        options += ["--split", "split=learn"]
    assert run_json(main, capsys, *options)["images"] == 4


def test_a_manifest_that_lists_a_train_and_a_test_folder(audit, tmp_path, capsys):
    folders = marks({"data/train": 60, "data\\test": 40})
    columns = BASE | {"file_name": [f"{folder}/{row}.png" for row, folder in enumerate(folders)]}
    assert audit(columns, "--label", "y")["images"] == 60
    assert audit(columns, "--label", "y", "--ignore", "split")["images"] == 100
    # Someone has split these images afresh.
    assert audit(columns | {"set": marks({"test": 20, "train": 80})}, "--label", "y")["images"] == 80
    pl.DataFrame(columns).write_csv(tmp_path / "train.csv")
    assert run_json(main, capsys, tmp_path / "train.csv", "--label", "y")["images"] == 100


def test_coordinates_that_agree_only_by_chance_are_not_matched_on(audit):
    rng = np.random.default_rng(0)
    sizes = {"tumor": 2, "center": 3, "x_coord": 150, "y_coord": 150}
    columns = {name: rng.integers(size, size=3000) for name, size in sizes.items()}
    assert list(audit(columns, "--label", "tumor", "--factor", "center")["factors"]) == ["tumor", "center"]


@pytest.mark.parametrize("classes", [list("aAbB"), ["AA", "Aa", "aa", "ab"], ["R", "ℝ", "2", "²"]])  # noqa: RUF001
def test_symbols_that_differ_in_case_or_style_are_different_classes(classes, audit):
    result = audit({"y": classes * 25, "place": sorted(BASE["place"])}, "--label", "y")
    assert sorted(result["factors"]["y"]["values"]) == sorted(classes)


def test_merged_spellings_are_named(audit):
    result = audit(BASE | {"place": ["Land", *BASE["place"][1:]]}, "--label", "y")
    assert result["factors"]["place"]["values"] == ["land", "water"]
    assert "In 'place', 'Land' is read as 'land'." in result["notes"]


@pytest.mark.parametrize("options", [["--factor", "center"], []])
@pytest.mark.parametrize("patients", [6, 30])
def test_patients_and_slides_are_not_matched_on(patients, options, audit):
    slide = np.arange(2 * patients).repeat(4)
    center = slide // 2 % 3
    tumor = np.arange(len(slide)) % 2 * (center < 2)
    columns = {"patient": slide // 2, "tumor": tumor, "slide": slide, "center": center}
    result = audit(columns, "--label", "tumor", *options)
    assert list(result["factors"]) == ["tumor", "center"]
    assert (result["cells"]["fillable"], result["extra_images"]) == (1, [])


def test_one_patient_at_two_sites_does_not_make_patients_a_factor(audit):
    patient = np.arange(96) // 8
    columns = {"y": [0, 1] * 48, "patient": patient, "site": [1, *patient[1:] // 6]}
    assert list(audit(columns, "--label", "y", "--factor", "site")["factors"]) == ["y", "site"]


def test_any_column_that_is_nested_in_the_factor_or_follows_from_it_is_not_matched_on(audit):
    site = np.arange(96) // 24
    columns = {"y": [0, 1] * 48, "site": site, "tray": np.arange(96) // 12, "country": site // 2}
    assert list(audit(columns, "--label", "y", "--factor", "site")["factors"]) == ["y", "site"]


@pytest.mark.parametrize("count", [20, 40, 1500])
def test_two_attributes_among_many(count, audit):
    signs = np.random.default_rng(0).choice([-1, 1], (count, 60))
    columns = dict(zip(["Blond_Hair", "Male", *(f"a{i}" for i in range(count))], signs, strict=False))
    result = audit(columns, "--label", "Blond_Hair", "--factor", "Male")
    assert list(result["factors"]) == ["Blond_Hair", "Male"]


@pytest.mark.parametrize("name", ["exif:camera", "light\xa0source", "a\x1bb"])
def test_the_suggested_command_names_any_column(name, tmp_path, capsys):
    pl.DataFrame({"y": BASE["y"], name: BASE["place"]}).write_csv(tmp_path / "a.csv")
    status, out, _ = run(main, capsys, tmp_path / "a.csv", "--label", "y", "--factor", name)
    assert status == 0 and "\x1b" not in out
    command = out.splitlines()[-1]
    words = subprocess.run(["bash", "-c", f"printf '%s\\n' {command}"], capture_output=True, check=True)
    assert name in words.stdout.decode().split("\n")
    assert "\x1b" in name or name in shlex.split(command)


def test_an_audit_without_a_label_asks_for_it(audit):
    result = audit(BASE)
    assert "is the label?" in result["notes"][0] and "--label COLUMN" in result["command"]
