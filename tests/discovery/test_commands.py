import csv
import os

import numpy as np
import pytest
from PIL import Image

import edt_augment as edt
from edt_augment.commands import audit, fit
from edt_augment.data import build_table
from edt_augment.demo import write_manifest
from edt_augment.discovery.encoder import Encoder
from tests.commands.running import run, run_json
from tests.discovery.tinted import RING, same_groups, tinted
from training_hooks import Recipe, compare_methods


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """A folder for each class in `data`, and the tint of each file."""
    monkeypatch.chdir(tmp_path)
    images, shapes, tints = tinted()
    for row, (image, shape) in enumerate(zip(images, shapes, strict=True)):
        (tmp_path / "data" / f"shape{shape}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"data/shape{shape}/{row}.png")
    return {f"{row}.png": tint for row, tint in enumerate(tints)}


def test_looks_of_class_folders_are_shown_saved_renamed_and_reused(folders, tmp_path, capsys):
    arguments = "data", "--discover", "--save-looks", "out/looks.csv"
    result = run_json(audit.main, capsys, *arguments, "--out", "page.html")
    assert [look["images"] for look in result["discovery"]["looks"]] == [50, 50, 50]
    assert "--discover" in result["command"]
    assert (tmp_path / "page.html").read_text().count('<figure class="look">') == 3
    assert "already exists" in run(audit.main, capsys, *arguments)[2]

    saved = tmp_path / "out" / "looks.csv"
    rows = list(csv.DictReader(saved.read_text().splitlines()))
    assert same_groups(
        [row["look"] for row in rows], [folders[os.path.split(row["image"])[1]] for row in rows]
    )
    saved.write_text(saved.read_text().replace("look", "lab", 1).replace("look-1", "paris"))
    source, columns = edt.read_data(saved)
    source.check()
    table = build_table(columns)
    assert table.learned == ("lab",) and "paris" in table.factors[1]
    assert list(table.model_labelled) == ["lab"] and table.is_scorable.all()


def test_fit_discovers(folders, capsys):
    summary = run_json(fit.main, capsys, "data", "--label", "shape", "--discover", "--family", "gain")
    assert list(summary["factors"]) == ["look"]
    assert any("Found 3 looks" in note for note in summary["notes"])


def test_none_found_ends_an_audit_well_and_a_fit_with_an_error(tmp_path, capsys):
    images, shapes, _ = tinted([(0, "rose"), (1, "rose")])
    write_manifest(tmp_path, "train", images, {"label": shapes})
    arguments = tmp_path / "train.csv", "--discover", "--out"
    status, out, _ = run(audit.main, capsys, *arguments, tmp_path / "page.html")
    assert status == 0 and "none found" in out and "none found" in (tmp_path / "page.html").read_text()
    status, _, error = run(fit.main, capsys, *arguments, tmp_path / "look.edt")
    assert status == 1 and "none found" in error


def test_a_second_look_in_a_named_domain_is_pointed_out(tmp_path, capsys):
    images, shapes, tints = tinted([*RING, (0, "sand"), (1, "sand")])
    labs = [{"sand": "rose"}.get(tint, tint) for tint in tints]
    write_manifest(tmp_path, "train", images, {"label": shapes, "lab": labs})
    saved = tmp_path / "looks.csv"
    result = run_json(audit.main, capsys, tmp_path / "train.csv", "--discover", "--save-looks", saved)
    assert [note[:8] for note in result["notes"] if "hides a second look" in note] == ["lab=rose"]
    columns = edt.read_data(saved)[1]
    assert same_groups(list(columns["lab_look"]), tints)
    assert build_table(columns).learned == ("lab_look",)


@pytest.mark.filterwarnings("ignore::edt_augment.EdtWarning")
@pytest.mark.parametrize("case", ["test images", "held-out cells", "few domains"])
def test_a_comparison_learns_no_domain_from_a_scored_image(case, monkeypatch):
    images, shapes, tints = tinted()
    table, options = {"shape": shapes}, {"discover": True}
    if case == "test images":
        unseen, unseen_shapes, _ = tinted([(2, "rose")], each=5, seed=1)
        options["test"] = unseen, {"shape": unseen_shapes}
    elif case == "few domains":
        table["tint"], options = [tint if row % 3 == 0 else None for row, tint in enumerate(tints)], {}
    samples, looks = [], Encoder.looks

    def recording(self, source, rows, *progress):
        # Only the images that are learned from are described with a report of progress.
        if progress:
            samples.append((len(source), rows))
        return looks(self, source, rows, *progress)

    monkeypatch.setattr(Encoder, "looks", recording)
    result = compare_methods(images, table, label="shape", methods="erm", recipe=Recipe(steps=2), **options)
    assert len(result.testing.rows) >= 4
    assert not set(map(tuple, result.testing.codes)) & set(map(tuple, result.training.codes))
    assert {size for size, _ in samples} == {len(images)}
    assert case == "test images" or not np.isin(result.testing.rows, samples[-1][1]).any()
