"""Rows that lack a label or a domain."""

import numpy as np
import pandas as pd
import pytest

from edt_augment import EdtError
from edt_augment.data import MODEL_MARK, build_table, code_table, mark_cells, require_linked
from edt_augment.data.audit import Audit

KINDS = ["cat", "cat", "dog", "fox", None, None, None, "dog"]
SITES = ["b", "c", "b", "c", "a", "c", None, None]
TABLE = {"kind": KINDS, "site": SITES}


def test_incomplete_rows_keep_what_they_have():
    for table in (
        built := build_table(TABLE, label="kind"),
        code_table(TABLE, built.factors, labels=["kind"]),
    ):
        assert table.rows.tolist() == [0, 1, 2, 3]
        assert table.incomplete.rows.tolist() == [4, 5, 6, 7]
        assert table.incomplete.codes.tolist() == [[-1, 0], [-1, 2], [-1, -1], [1, -1]]
        assert table.unlabelled.rows.tolist() == [4, 5, 6]
        assert "left out" not in " ".join(table.notes)


@pytest.mark.parametrize(
    ("classes", "mark"),
    [
        *((["cat", "dog"], mark) for mark in ("", pd.NA, "NaN", "null", "#N/A", "NA", "None", "Unlabeled")),
        *(([0, 1, 2], mark) for mark in (-1, "-1", -1.0, float("nan"), "None", "unknown")),
    ],
)
def test_marks_of_a_missing_label(classes, mark):
    columns = {"y": [*classes, *classes, mark], "site": ["a"] * len(classes) + ["b"] * (len(classes) + 1)}
    table = build_table(columns, label="y")
    assert table.factors[0].values == tuple(classes) and len(table.unlabelled) == 1
    assert len(code_table(columns, table.factors, labels=["y"]).unlabelled) == 1


@pytest.mark.parametrize(
    "classes",
    [
        [-1, 1],
        [-1, 0, 1],
        [-2, -1, 0, 1, 2],
        ["None", "Mild", "Severe"],
        ["NA", "EU", "AS"],
        ["none", "rust"],
    ],
)
def test_classes_that_look_like_marks(classes):
    table = build_table({"y": classes * 2, "site": sorted("ab" * len(classes))}, label="y")
    assert set(table.factors[0].values) == set(classes)


def test_a_new_site_is_a_value_and_needs_no_link():
    table = build_table(TABLE, label="kind")
    require_linked(table)
    result = Audit(table).as_json()
    assert (result["rows_left_out"], result["unlabelled"], result["extra_images"]) == (0, 3, [])
    site = result["factors"]["site"]
    assert (site["counts"], site["unlabelled"], site["new_sites"]) == ([0, 2, 2], [1, 0, 1], ["a"])
    assert result["cells"]["fillable"] == 5


def test_a_new_site_does_not_hide_a_missing_link():
    table = build_table({"kind": ["cat", "dog", None], "site": list("bca")}, label="kind", factors="site")
    with pytest.raises(EdtError, match="connects 'c' to"):
        require_linked(table)


@pytest.mark.parametrize(("name", "blank"), [("lab", ""), ("origin", None), ("origin", "NA")])
def test_a_domain_on_few_rows_is_a_domain(name, blank):
    rows = np.arange(5000)
    columns = {
        "kind": rows % 4,
        "kind_name": np.array(list("abcd"))[rows % 4],
        "notes": [f"odd{row % 3}" if row % 70 == 0 else "" for row in rows],
        name: [("east", "west")[row // 4 % 2] if row < 100 else blank for row in rows],
    }
    table = build_table(columns, label="kind")
    assert (table.learned, len(table.rows), len(table.incomplete)) == ((name,), 100, 4900)


def test_test_rows_are_not_unlabelled_training_rows():
    table = build_table(TABLE | {"split": ["train"] * 5 + ["test"] * 3}, label="kind")
    assert table.incomplete.rows.tolist() == [4]


def test_a_models_values_are_marked_and_read_back():
    table = build_table(TABLE, label="kind")
    done = table.completed(np.array([[2, 2], [-1, -1], [0, -1], [0, 1]]))
    assert done.rows[done.is_model_labelled].tolist() == [4, 7]
    assert done.codes[4:].tolist() == [[2, 0], [1, 1]]
    assert done.incomplete.codes.tolist() == [[-1, 2], [0, -1]]
    marks = mark_cells(done.model_labelled, done.rows)
    assert marks == ["", "", "", "", "kind", "site"]
    written = {"kind": done.codes[:, 0], "site": done.codes[:, 1], MODEL_MARK: marks}
    again = build_table(written, label="kind")
    assert again.learned == ("site",)
    assert {name: mark.nonzero()[0].tolist() for name, mark in again.model_labelled.items()} == {
        "kind": [4],
        "site": [5],
    }


def test_incomplete_rows_of_a_held_out_patient_are_dropped():
    columns = {"kind": KINDS * 2, "site": SITES * 2, "patient": [1, 2, 3, 4, 5, 2, 6, 4, *range(7, 15)]}
    table = build_table(columns, label="kind", factors="site")
    rest = table.apart_from(table.select(table.rows == 1))
    assert set(table.incomplete.rows) - set(rest.incomplete.rows) == {5}


def test_a_split_called_unlabelled_is_trained_on_without_its_labels():
    split = ["train"] * 3 + ["unlabeled"] * 2 + ["test_unlabeled"] * 3
    table = build_table(TABLE | {"split": split}, label="kind")
    assert (table.factors[0].values, table.unlabelled.rows.tolist()) == (("cat", "dog"), [3, 4])


@pytest.mark.parametrize(("name", "values"), [("camera", 40), ("origin", 4)])
def test_a_domain_on_few_rows_may_have_rare_values_and_rare_classes(name, values):
    columns = {
        "kind": np.arange(3000) % 1000,
        name: [row % values if row < 100 else None for row in range(3000)],
    }
    assert build_table(columns, label="kind").learned == (name,)


@pytest.mark.parametrize("cameras", [(None, None), ("z", "z"), ("x", "z")])
def test_the_audit_and_the_fit_agree_on_which_new_sites_can_be_learned(cameras):
    columns = {
        "kind": [*"01" * 4, None, None],
        "lab": [*"ccccdddd", "a", "b"],
        "camera": [*"xxyy" * 2, *cameras],
    }
    table = build_table(columns, label="kind")
    result = Audit(table).as_json()
    refused = {lab for lab, camera in zip("ab", cameras, strict=True) if camera != "x"}
    assert {it["cell"]["lab"] for it in result["missing"] if it["fillable"]} == {"a", "b"} - refused
    assert {it["cell"]["lab"] for it in result["extra_images"] if it["connects"] == "lab"} == refused
    with pytest.raises(EdtError, match="'b' cannot be learned"):
        require_linked(table)
