import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from edt_augment import EdtError, Grid
from edt_augment._support import limits
from edt_augment.data import build_table, code_table, require_linked
from edt_augment.data.audit import Audit

ROWS = 120
BASE = {
    "digit": [row % 4 for row in range(ROWS)],
    "colour": [("red", "blue", "green")[row // 4 % 3] for row in range(ROWS)],
}


def values(table):
    return {factor.name: factor.values for factor in table.factors}


def only_factor(column, kind):
    return build_table({"x": column}, factors={"x": kind}).factors[0]


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, index=range(ROWS, 0, -1)).astype("category"),
        pl.DataFrame,
        pa.table,
        lambda columns: {name: np.array(column) for name, column in columns.items()},
        lambda columns: columns | {"digit": torch.tensor(columns["digit"])},
        lambda columns: columns | {"digit": list(torch.tensor(columns["digit"]))},
        lambda columns: columns | {"digit": list(np.array(columns["digit"]))},
    ],
)
def test_every_kind_of_table_gives_the_same_codes_and_python_values(form):
    table = build_table(form(BASE), label="digit")
    assert values(table) == {"digit": (0, 1, 2, 3), "colour": ("blue", "green", "red")}
    assert type(table.factors[0].values[0]) is int
    assert np.array_equal(table.codes, build_table(BASE, label="digit").codes)
    assert (table.labels, table.learned) == (("digit",), ("colour",))


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("Unnamed: 0", lambda row: row, "an id"),
        ("batch_id", lambda row: row // 6, "an id"),
        ("brightness", lambda row: row * 0.37, "a measurement"),
        ("age", lambda row: 20 + row // 5, "a measurement"),
        ("width", lambda row: 640 + row % 5, "a measurement"),
        ("caption", lambda row: f"a photo of a {row % 5}", "free text"),
        ("taken", lambda row: f"2024-03-0{1 + row % 5}", "dates"),
        ("taken", lambda row: np.datetime64("2024-03-01") + row % 5, "dates"),
        ("licence", lambda row: "MIT", "one value"),
        ("remark", lambda row: "" if row % 7 else f"odd{row % 2}", "mostly empty"),
        ("box", lambda row: [0, 0, row, row], "lists"),
        ("mask", lambda row: f"m{row % 5}.png", "file names"),
        ("split", lambda row: "train", "splits the data"),
        ("class_name", lambda row: "abcd"[row % 4], "follows from 'digit'"),
        ("colour_id", lambda row: row // 4 % 3, "follows from 'colour'"),
    ],
)
@pytest.mark.parametrize("factors", [None, "colour"])
def test_spare_columns_are_reported_and_left_out(name, cell, reason, factors):
    table = build_table(BASE | {name: [cell(row) for row in range(ROWS)]}, label="digit", factors=factors)
    assert list(values(table)) == ["digit", "colour"]
    assert len(table.rows) == ROWS
    assert len(table.notes) == 1 and name in table.notes[0] and reason in table.notes[0]


def test_a_factor_with_many_unevenly_used_values_is_kept_but_a_measurement_is_not():
    rng = np.random.default_rng(0)
    columns = {name: column * 10 for name, column in BASE.items()}
    columns["x"] = rng.permutation([*range(30)] * 5 + [15] * 1050)
    columns["noise"] = rng.normal(50, 6, 1200).round()
    assert build_table(columns, label="digit").learned == ("colour", "x")


def test_a_named_column_is_never_left_out():
    assert build_table(BASE | {"id": range(ROWS)}, factors="id").learned == ("id",)


def test_unnamed_columns_still_match_images():
    scenes = {"scene": [row // 2 for row in range(400)], "exposure": ["low", "normal"] * 200}
    table = build_table(scenes, factors="exposure")
    assert (list(values(table)), table.learned) == (["scene", "exposure"], ("exposure",))
    paired = build_table(scenes, factors="exposure", pair_by="scene")
    assert list(values(paired)) == ["exposure"] and paired.pair_ids.tolist() == scenes["scene"]


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("subset", ("Train", "val", "test")),
        ("Usage", ("Training", "PublicTest", "PrivateTest")),
        ("set", ("train2017", "val2017", "test2017")),
        ("split", (None, "test", "test")),
        ("is_test", ("N", "Y", "Y")),
        ("is_test", ("", "x", "x")),
        ("is_train", (1, None, None)),
        ("train", (True, False, False)),
        ("Test", ("no", "yes", "yes")),
    ],
)
def test_rows_held_back_for_testing_are_not_fitted_on(name, marks):
    table = build_table(BASE | {name: [marks[row // 40] for row in range(ROWS)]}, label="digit")
    assert table.rows.tolist() == list(range(40))
    assert "80 rows" in table.notes[0]


def test_numbered_devices_are_no_split():
    assert (
        "camera"
        in build_table(BASE | {"camera": sorted(["dev1", "dev2"] * (ROWS // 2))}, label="digit").learned
    )


def test_a_domain_that_the_label_fixes_is_an_error_and_not_dropped():
    table = build_table({"digit": [0, 0, 1, 1], "colour": ["red", "red", "blue", "blue"]}, label="digit")
    with pytest.raises(EdtError, match=r"differ in 'colour' .*digit=(1, colour=red|0, colour=blue)"):
        require_linked(table)


def test_spellings_merge_but_look_alike_text_stays():
    factor = only_factor(["Red", "red ", "Red", "007", "7", "NA", "None", "é", "e\u0301"], "categorical")
    assert set(factor.values) == {"Red", "007", "7", "NA", "None", "é"}


def test_a_likely_typing_slip_is_reported():
    assert "'red' and 'red.'" in build_table({"x": ["red", "red.", "red"]}, factors="x").notes[0]


@pytest.mark.parametrize("empty", [None, "", "  ", float("nan"), pd.NA, pd.NaT])
def test_a_row_with_an_empty_factor_is_counted(empty):
    table = build_table({"x": ["a", empty, "b", empty]}, factors="x")
    assert table.rows.tolist() == [0, 2]
    assert table.incomplete.rows.tolist() == [1, 3]
    assert table.notes == ("2 rows have no 'x'. The first is row 2.",)


@pytest.mark.parametrize(
    "order",
    [
        ("-30", "-5", "0.5", "2", "10"),
        ("0,5", "2", "10"),
        ("5E-01", "2E+00", "1.0E+01"),
        ("1/250", "1/60", "1/8", "2"),
        ("cam1", "cam2", "cam10"),
        ("ev_-2", "ev_-1", "ev_+1"),
        ("pos-1", "pos-2", "pos-10"),
        (-1.5, 2, 10),
    ],
)
def test_an_ordered_factor_sorts_by_number(order):
    assert only_factor(list(order[::-1]), "ordered").values == order


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ("small<medium<large", "ordered"),
        ("ordered:Small < medium < large", "ordered"),
        (["small", "medium", "large"], "ordered"),
        ("cyclic:small<medium<large", "cyclic"),
    ],
)
def test_an_order_in_words(spec, kind):
    factor = only_factor(["large", "small", "medium"], spec)
    assert (factor.values, factor.kind) == (("small", "medium", "large"), kind)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (BASE, {"label": "digti"}, "Did you mean 'digit'"),
        (BASE, {"factors": {"colour": "cylic"}}, "Did you mean 'cyclic'"),
        (BASE, {"factors": {"colour": "ordered"}}, "order of 'colour' cannot be told"),
        (BASE, {"factors": {"colour": "red<blue"}}, "lacks 'green'"),
        (BASE, {"factors": {"colour": "red<blue<gren"}}, "Did you mean 'green'"),
        (BASE, {"factors": "colour", "pair_by": "colour"}, "cannot both"),
        ({"x": ["500", "1,000", "2,000"]}, {"factors": {"x": "ordered"}}, "cannot be told"),
        ({"x": ["01/02/24", "02/01/24", "03/01/24"]}, {"factors": {"x": "ordered"}}, "cannot be told"),
        ({"x": [1, 2], "y": ["red", "Red"]}, {"factors": "y"}, "'y' has one value"),
        ({"x": [1, 2], "y": ["a", "a"]}, {"label": "x"}, "'y' has one value"),
        ({"x": [1, 2], "y": [1]}, {}, "differ in length"),
        ({"x": []}, {}, "empty"),
        ({"x": range(limits.MAX_LEARNED_VALUES + 1)}, {"factors": "x"}, "the limit is 1,000"),
        ({"x": range(limits.MAX_ROWS + 1)}, {}, "the limit is 20,000,000"),
        ({f"f{i}": [0, 1, 1] for i in range(33)}, {}, "the limit is 32"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(columns, options, message):
    with pytest.raises(EdtError, match=message):
        build_table(columns, **options)


def test_a_class_absent_from_one_split_keeps_its_index():
    train = build_table({"animal": ["cat", "dog", "fox", "fox"], "site": list("aaab")}, label="animal")
    test = {"site": ["b ", "b"], "animal": ["Fox", "cat"]}
    assert code_table(test, train.factors).codes.tolist() == [[2, 1], [0, 1]]
    test["animal"][1] = "ant"
    assert code_table(test, train.factors, extend=True).codes.tolist() == [[2, 1], [3, 1]]
    with pytest.raises(EdtError, match="'ant'"):
        code_table(test, train.factors)


def test_only_images_of_one_pair_link_values():
    columns = {"scene": [1, 1, 2, 3], "light": ["dim", "full", "dim", "flash"]}
    with pytest.raises(EdtError, match="light=flash, with the same scene as row 1"):
        require_linked(build_table(columns, factors="light", pair_by="scene"))


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=2, max_size=12))
def test_an_audit_agrees_with_brute_force(cells):
    columns = dict(zip("abc", zip(*cells, strict=True), strict=True))
    assume(len(set(columns["b"])) > 1)
    table = build_table(columns, label=["a", "c"], factors="b")
    audit = Audit(table)
    grid, reach = table.grid, table.grid.reach(["b"])
    seen = set(map(tuple, grid.seen.tolist()))
    missing = [
        cell for cell in itertools.product(*(range(len(f)) for f in table.factors)) if cell not in seen
    ]
    assert audit.first_missing(100).tolist() == list(map(list, missing))
    assert [entry["fillable"] for entry in audit.as_json()["missing"]] == [cell in reach for cell in missing]

    def linked(extra):
        return not Grid(table.factors, np.array([*seen, *extra])).components("b").any()

    extra = [link.cell for link in audit.links]
    assert linked(extra)
    if 0 < len(extra) <= 2:
        assert not any(linked(fewer) for fewer in itertools.combinations(missing, len(extra) - 1))


@pytest.mark.parametrize("name", ["label", "Class", "class_name", "target"])
def test_a_column_called_a_label_is_not_learned_as_a_domain(name):
    columns = {name: ["cat", "cat", "dog", "dog"], "light": ["day", "dusk"] * 2}
    table = build_table(columns)
    assert (table.labels, table.learned) == ((name,), ("light",))
    assert "taken for the label" in table.notes[0]
    assert build_table(columns, factors=list(columns)).learned == (name, "light")
    assert build_table(columns, label="light").learned == (name,)
    with pytest.raises(EdtError, match="no factor to learn"):
        build_table({name: columns[name]})


@pytest.mark.parametrize(
    ("option", "kind"), [("", "categorical"), (":cyclic", "cyclic"), (":9:00<10:00<11:00", "ordered")]
)
def test_a_kind_follows_a_name_that_holds_a_colon(option, kind):
    columns = {"exif": [0, 0, 1], "exif:time": ["10:00", "9:00", "11:00"]}
    table = build_table(columns, label="exif", factors=[f"exif:time{option}"])
    assert (table.factors[1].values, table.factors[1].kind) == (("9:00", "10:00", "11:00"), kind)


def test_one_extra_cell_serves_two_factors():
    assert len(Audit(build_table({"a": [0, 1, 2], "b": [0, 1, 2]}, factors=["a", "b"])).links) == 2
