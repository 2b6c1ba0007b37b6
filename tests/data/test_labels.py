"""Labels that are numbers or tags, and factors that are numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from edt_augment import EdtError
from edt_augment.data import NO_TAG, build_table, check_targets, code_table, open_images, require_linked
from edt_augment.data.audit import Audit

CAMERAS = ["a", "b"] * 60
NUMBERS = np.random.default_rng(0).uniform(0, 10, 120).round(3)
LISTS = [["cat"], ["cat", "dog"], [], ["fox", "dog"], ["dog"]] * 24
HOT = np.array([[tag in tags for tag in ("cat", "dog", "fox")] for tags in LISTS], int)


@pytest.mark.parametrize(
    "form",
    [np.array, list, pd.Series, lambda numbers: pl.Series([f"{n:g}".replace(".", ",") for n in numbers])],
)
def test_a_number_is_binned_and_kept(form):
    columns = {"target": form([*NUMBERS[:-1], np.nan]), "camera": CAMERAS}
    built = build_table(columns)
    for table in (built, code_table(columns, built.factors, labels=built.labels)):
        assert table.labels == ("target",) and table.factors[0].kind == "continuous"
        assert np.array_equal(table.numbers["target"][table.rows], NUMBERS[:-1])
        assert table.codes[:, 0].tolist() == list(map(table.factors[0].code, NUMBERS[:-1]))
        assert table.unlabelled.rows.tolist() == [119]
    require_linked(built)


@pytest.mark.parametrize(
    ("name", "option", "kind"),
    [
        ("y", "", "categorical"),
        ("y", ":continuous", "continuous"),
        ("age", "", "continuous"),
        ("age", ":categorical", "categorical"),
        ("age_group", "", "categorical"),
    ],
)
def test_whole_numbers_are_classes_unless_said_otherwise(name, option, kind):
    table = build_table({name: np.arange(120) // 3, "camera": CAMERAS}, label=name + option)
    assert (table.labels, table.factors[0].kind) == ((name,), kind)


def test_bins_come_from_the_training_rows():
    columns = {
        "y": [*NUMBERS[:100], *NUMBERS[100:] + 99],
        "camera": CAMERAS,
        "is_test": np.arange(120) >= 100,
    }
    assert build_table(columns, label="y").factors[0].scale.edges[-1] <= 10


def test_a_factor_may_be_a_number_on_a_line_or_a_circle():
    columns = {"kind": CAMERAS, "gain": NUMBERS, "hour": NUMBERS[::-1] * 2.4}
    _, gain, hour = build_table(columns, label="kind", factors=["gain:continuous", "hour:cyclic:24"]).factors
    assert (gain.kind, hour.kind, hour.scale.period) == ("continuous", "cyclic", 24)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([*NUMBERS[:-1], "3.5 kg"], {}, "row 120 has '3.5 kg'"),
        ([*NUMBERS[:-1], np.inf], {}, "row 120 has inf"),
        ([f"1,{n:03}" for n in range(120)], {}, "thousands or decimals"),
        ([[n, n] for n in NUMBERS], {}, "a column each"),
        ([f"[{n}, 1.5]" for n in [*NUMBERS[1:], 1.5]], {}, "a column each"),
        (NUMBERS, {"factors": "y:cyclic:0"}, "above 0"),
        (LISTS, {"factors": "y:tags"}, "cannot be learned"),
    ],
)
def test_bad_numbers_and_tags_are_refused(cells, options, message):
    with pytest.raises(EdtError, match=message):
        build_table({"y": cells, "camera": CAMERAS}, label="y", **options)


def test_a_dataset_of_numbers_in_another_order_is_refused():
    table = build_table({"y": NUMBERS, "camera": CAMERAS}, label="y")

    def dataset(targets):
        return open_images([(np.zeros((8, 8), np.uint8), target) for target in targets])

    check_targets(dataset(NUMBERS), table)
    check_targets(dataset(NUMBERS / 7 - 1), table)
    with pytest.raises(EdtError, match="disagree in row 1 "):
        check_targets(dataset(NUMBERS[::-1]), table)


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        *(({"y": [mark.join(tags) for tags in LISTS]}, "y") for mark in (";", "|", ", ")),
        ({"y": [" ".join(tags) for tags in LISTS]}, "y:tags"),
        ({"y": [";".join(tags) or np.nan for tags in LISTS]}, "y"),
        ({"y": list(map(str, LISTS))}, "y"),
        ({"y": [(";" if row % 2 else ", ").join(tags) for row, tags in enumerate(LISTS)]}, "y"),
        ({"y": LISTS}, "y"),
        ({"y": list(map(tuple, LISTS))}, "y"),
        ({"y": pl.Series(LISTS)}, "y"),
        ({"y": pd.Series(list(map(np.array, LISTS)))}, "y"),
        ({"y": HOT}, "y"),
        ({"labels": LISTS}, None),
        (dict(zip("pqr", HOT.T, strict=True)), ["p", "q", "r"]),
        (dict(zip("pqr", 2 * HOT.T - 1, strict=True)), "p,q,r"),
        (dict(zip("pqr", np.where(HOT.T, "x", ""), strict=True)), "p,q,r"),
    ],
)
def test_every_form_of_tags_reads_alike(columns, label):
    columns = columns | {"camera": CAMERAS}
    built = build_table(columns, label=label)
    for table in (built, code_table(columns, built.factors, labels=built.labels, training_only=True)):
        (tags,) = table.tags.values()
        assert len(table.rows) == 120 and table.factors[0].values[3:] == (NO_TAG,)
        assert np.array_equal(tags.multi_hot(table.rows), HOT)
        assert np.array_equal(table.codes, built.codes)
    assert Audit(built).grid.counts.reshape(4, 2).tolist() == [[24, 24], [36, 36], [12, 12], [12, 12]]


@pytest.mark.parametrize(
    "classes",
    [
        ["tench, Tinca tinca", "maillot", "maillot, tank suit", "goldfish, Carassius auratus"],
        ["Smith, Jo", "Smith, Al", "Wu, Al"],
        ["bird;owl", "bird;tit", "fish;cod"],
        ["0,5", "1", "1,5"],
        ["[0-9]", "[10-19]"],
    ],
)
def test_class_names_that_hold_a_separator_stay_classes(classes):
    table = build_table({"y": classes * 2, "camera": sorted("ab" * len(classes))}, label="y")
    assert set(table.factors[0].values) == set(classes)


def test_an_image_with_no_tag_is_not_an_unlabelled_one():
    for cells in ([*LISTS[:-1], None], [*map(";".join, LISTS[:-1]), "unlabelled"]):
        assert build_table({"y": cells, "camera": CAMERAS}, label="y").unlabelled.rows.tolist() == [119]


def test_one_shared_tag_links_domains_that_share_no_set():
    rng = np.random.default_rng(0)
    objects = [["person", "person", *(f"{camera}{n}" for n in rng.choice(6, 2))] for camera in CAMERAS * 5]
    table = build_table({"objects": objects, "camera": CAMERAS * 5})
    require_linked(table)
    assert (table.codes[:, 0] == table.factors[0].code("person")).sum() > 60
    assert all(
        table.factors[0].values[code] in tags for code, tags in zip(table.codes[:, 0], objects, strict=True)
    )
    assert Audit(table).as_json()["objects"] == 2400


def test_a_new_tag_extends_the_label():
    factors = build_table({"y": LISTS, "camera": CAMERAS}, label="y").factors
    table = code_table({"y": ["dog;ant", "Fox"], "camera": ["a", "b"]}, factors, labels=["y"], extend=True)
    assert table.tags["y"].multi_hot(table.rows).tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]


def test_a_stray_number_in_a_continuous_factor_gets_a_note():
    def notes(numbers):
        return " ".join(build_table({"stops": numbers}, factors=["stops:continuous"]).notes)

    assert "between -999 and 0" in notes([-999, *range(100)])
    assert not notes(list(range(100)))


def test_a_factor_of_many_fractions_is_continuous_unless_said_otherwise():
    columns = {"kind": CAMERAS, "gain": NUMBERS}
    assert build_table(columns, label="kind", factors="gain").factors[1].kind == "continuous"
    assert build_table(columns, label="kind", factors="gain:ordered").factors[1].kind == "ordered"


def test_minus_one_marks_an_unlabelled_image_unless_targets_may_be_negative():
    columns = {"y": [-1, *NUMBERS[1:]], "camera": CAMERAS}
    table = build_table(columns, label="y")
    assert len(table.unlabelled) == len(code_table(columns, table.factors, labels=["y"]).unlabelled) == 1
    assert not len(build_table(columns | {"y": [-1, *NUMBERS[1:] - 2]}, label="y").unlabelled)


@pytest.mark.parametrize("marks", [",.", ".,", "\xa0,", "'."])
def test_thousands_marks_are_read_where_they_are_plain(marks):
    numbers = (NUMBERS**7).round(2)
    cells = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    assert np.allclose(build_table({"y": cells, "camera": CAMERAS}, label="y").numbers["y"], numbers)


def test_a_slip_in_a_column_of_0_and_1_is_named():
    columns = {"p": HOT[:, 0], "q": HOT[:, 1], "r": [*HOT[1:, 2], "#DIV/0!"], "camera": CAMERAS}
    with pytest.raises(EdtError, match="row 120 has '#DIV/0!'"):
        build_table(columns, label="p,q,r")
