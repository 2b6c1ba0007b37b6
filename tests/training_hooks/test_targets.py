"""Numbers, tags and incomplete rows, in the hook and in a comparison."""

import numpy as np
import pytest
import torch

from edt_augment import EdtError
from edt_augment.data import MODEL_MARK, open_images
from edt_augment.toolkit import silent
from tests.data.swatches import recolouring
from training_hooks import FillingHook, Recipe, compare_methods
from training_hooks.compare.lines import winner_lines
from training_hooks.compare.splits import load_split, plan_tables, validation_split
from training_hooks.compare.views import write_comparison_page

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = np.arange(144)
IMAGES = np.random.default_rng(0).integers(0, 256, (144, 8, 8, 3), np.uint8)
SITES = np.array(list("abc"))[ROWS // 48]
NUMBERS = 500 + ROWS % 48 * 2.5
TAGS = ["x", "x;y", "", "z", "y", "y;z"] * 24


def hook_for(columns, label, **options):
    return FillingHook(recolouring(columns, label, ["site"]), **options)


def batch_of(labels, sites):
    return torch.rand(len(sites), 3, 8, 8), labels, {"site": list(sites)}


def compare(columns, label="y", images=IMAGES, **options):
    options = {"methods": "erm", "recipe": Recipe(steps=1, batch_size=8)} | options
    return compare_methods(images, columns, label=label, **options)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_the_hook_keeps_numbers_and_reports_their_error(shape):
    keep = (SITES == "a") | (NUMBERS < 550)
    hook = hook_for({"y": NUMBERS[keep], "site": SITES[keep]}, "y", consistency=1)
    batch = batch_of(torch.tensor([501.3, 610.7, 600.2]).view(shape), "bab")
    assert torch.equal(hook.fill(batch)[1], torch.cat([batch[1]] * 2))
    assert hook.loss(torch.nn.Identity(), torch.tensor([3.0, 3, 3, 1, 1, 1]).view(-1, *shape[1:])) == 4
    hook.observe(batch, batch[1].flatten()[:, None] + torch.tensor([[1], [-3], [8]]))
    assert hook.report() == pytest.approx({"seen_mae": 2, "unseen_mae": 8, "worst_cell": 8}, abs=1e-3)
    with pytest.raises(EdtError, match="one output for each"):
        hook.observe(batch, torch.zeros(3, 5))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ({"y": ["p", "p;q", "", "p"]}, None),
        ({"y": ["q", "q;p", "", "q"]}, ["q", "p"]),
        ({"p": [1, 1, 0, 1], "q": [0, 1, 0, 0]}, None),
    ],
)
def test_the_hook_keeps_tags_and_reports_their_f1(labels, classes):
    hook = hook_for(labels | {"site": list("aaab")}, list(labels), classes=classes, consistency=1)
    batch = batch_of(torch.tensor([[1.0, 0], [0, 0], [1, 1]]), "bab")
    assert torch.equal(hook.fill(batch)[1][:3], batch[1])
    assert hook.loss(torch.nn.Identity(), torch.randn(3, 2).repeat(2, 1)) == pytest.approx(0, abs=1e-6)
    hook.observe(batch, torch.tensor([[1.0, -1], [-1, -1], [1, -1]]))
    assert hook.report() == pytest.approx({"seen_f1": 1, "unseen_f1": 2 / 3, "worst_cell": 2 / 3})
    with pytest.raises(EdtError, match="a 0 or 1 for each"):
        hook.observe(batch_of(torch.tensor([0, 1, 1]), "bab"), torch.zeros(3, 2))


def test_a_regressor_is_scored_in_the_targets_units(tmp_path):
    images = (IMAGES // 32 + (ROWS % 48 * 5)[:, None, None, None]).astype(np.uint8)
    result = compare({"y": NUMBERS, "site": SITES}, images=images, recipe=Recipe(steps=40, batch_size=16))
    blind = np.abs(NUMBERS[result.testing.rows] - NUMBERS.mean()).mean()
    figures = result.as_json()["methods"]["erm"]
    assert 0.1 < figures["mae"] <= figures["worst_cell"] and figures["mae"] < blind / 3
    assert "lowest error" in winner_lines(result)[0]
    write_comparison_page(tmp_path / "page.html", result, "data")
    assert "Mean absolute error in each cell" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("labels", [{"y": NUMBERS}, {"p": ROWS % 2, "q": ROWS // 2 % 2}])
def test_every_method_that_is_not_for_classes_trains(labels):
    columns, names = labels | {"site": SITES}, "coral,dann,fish,mixup,mixstyle,groupdro,colorjitter,edt"
    result = compare(columns, list(labels), methods=names, family="gain")
    assert all(np.isfinite(figures[result.task.metric]) for figures in result.methods.values())
    for name in ("irm", "crm", "edt:head=1"):
        with pytest.raises(EdtError, match="is for classes"):
            compare(columns, list(labels), methods=name)


def test_a_held_out_tag_is_in_no_training_image_of_its_site():
    result = compare({"y": TAGS, "site": SITES}, trials=2)
    assert result.as_json()["metric"] == "f1" and not result.is_seen.any()
    for cell in result.as_json()["cells"]:
        tag, site = cell["values"].values()
        assert not any(tag in TAGS[row] and SITES[row] == site for row in result.training.rows)


def split_of(columns, test=None, test_images=IMAGES):
    training, testing = plan_tables(columns, test, "y", ["site"], None, None, 0)
    sources = open_images(IMAGES), open_images(test_images)
    return load_split(sources[0], training, sources[1], testing, "small", None, None, silent, bool(test))


def shown(examples, split):
    return split.rows[examples.rows.numpy()]


def test_unlabelled_images_reach_the_methods_apart_from_what_is_scored():
    labels = [None if row % 4 == 3 else row // 4 % 4 for row in ROWS]
    split = split_of({"y": labels, "site": SITES, "patient": ROWS // 4})
    for part in (split, validation_split(split, 0)):
        spare = part.train.unlabelled
        assert (spare.labels == -1).all() and (shown(spare, split) % 4 == 3).all()
        assert np.array_equal(spare.images[spare.rows].movedim(1, -1), IMAGES[shown(spare, split)])
        assert not set(shown(spare, split) // 4) & {*part.test_table.rows // 4, *split.test_table.rows // 4}


def test_an_unlabelled_copy_of_a_test_image_is_not_trained_on():
    columns = {"y": [None] * 4 + list(ROWS[4:] % 3), "site": SITES}
    split = split_of(columns, {"y": [0, 1], "site": ["a", "a"]}, IMAGES[:2])
    assert shown(split.train.unlabelled, split).tolist() == [2, 3]


def test_model_labelled_rows_are_not_scored_and_make_no_cell_seen():
    guessed = (SITES == "c") & (ROWS % 3 == 0)
    columns = {"y": ROWS % 3, "site": SITES, MODEL_MARK: np.where(guessed | (ROWS % 2 == 0), "y", "")}
    assert (compare(columns).testing.rows % 2 == 1).all()
    result = compare(columns, test=(255 - IMAGES, {"y": ROWS % 3, "site": SITES}))
    assert [cell["values"] for cell in result.as_json()["cells"] if not cell["seen"]] == [
        {"y": 0, "site": "c"}
    ]


@pytest.mark.parametrize("title", ["PatientID", "patient"])
def test_a_patient_in_both_tables_is_refused(title):
    columns = {"y": ROWS % 3, "site": SITES, "patient_id": ROWS // 2}
    test = {"y": ROWS % 3, "site": SITES, title: [f"{row + 71}" for row in ROWS]}
    with pytest.raises(EdtError, match=r"1 of the 144 test images show a 'patient_id' .* such as 71"):
        compare(columns, test=(255 - IMAGES, test))


@pytest.mark.parametrize("factors", [None, ["site"]])
def test_a_patient_seen_at_several_sites_is_trained_on_or_scored(factors):
    patient = ROWS % 48 // 2
    result = compare({"y": patient % 4, "site": SITES, "patient": patient}, factors=factors)
    assert len(result.testing.rows)
    assert not set(patient[result.testing.rows]) & set(patient[result.training.rows])


def test_every_labelled_image_is_trained_on_though_few_have_a_domain():
    images = (IMAGES // 8 + 200 * np.eye(3)[ROWS // 48][:, None, None]).astype(np.uint8)
    columns = {"y": ROWS % 3, "site": np.where(ROWS % 48 < 12, SITES, "")}
    result = compare(columns, images=images, test=(images + 1, columns | {"site": SITES}), methods="erm,crm")
    assert result.as_json()["training_images"] == 144 and result.training.is_model_labelled.sum() > 90
    assert (compare(columns, images=images).testing.rows % 48 < 12).all()
