import json
from contextlib import chdir, redirect_stdout
from io import StringIO

import numpy as np
import pytest
import timm
import torch
from torch.utils.data import DataLoader

import edt_augment as edt
from edt_augment.demo import demo_data, write_manifest
from tests.commands.running import Started, run, run_json, run_ranks
from tests.training_hooks.levels import level_augmenter, level_images
from training_hooks import Recipe, compare_methods
from training_hooks.classifier import small_classifier
from training_hooks.compare import loading
from training_hooks.compare.command import METHODS_HELP, main
from training_hooks.methods import METHODS

QUICK = Recipe(steps=3, batch_size=8)
DATA = ("train.csv", "--label", "shape", "--test", "test.csv")
MODULE = "training_hooks.compare.command"
RIVALS = (*DATA, "--methods", "erm,mixstyle", "--seeds", "2", "--steps", "25", "--size", "8", "--json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_manifest(folder, "train", *demo_data("train", per_cell=60))
    write_manifest(folder, "test", *demo_data("test", per_cell=7))
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def whole_grid(per_cell=10):
    (train, seen), (test, unseen) = demo_data("train", per_cell), demo_data("test", per_cell)
    return np.concatenate([train, test]), {name: seen[name] + unseen[name] for name in seen}


def two_lights(cells, seed=0):
    """Images that are quick to fit, in these (shape, light) cells."""
    shapes, lights = np.repeat(cells, 12, 0).T
    images = np.random.default_rng(seed).integers(150, 250, (len(lights), 8, 8), np.uint8)
    images[lights == 1] //= 2
    return images, {"shape": shapes, "light": lights}


def compare_two_lights(runs, test_seed=1):
    train, test = two_lights([(0, 0), (0, 1), (1, 0)]), two_lights([(1, 1)], test_seed)
    options = {"label": "shape", "methods": "edt", "family": "gain", "recipe": QUICK}
    return compare_methods(*train, test=test, runs=runs, **options).methods


def test_edt_beats_erm_on_unseen_cells(capsys, tmp_path, open_page, demo_folder):
    recipe = ("--steps", 150, "--batch-size", 32, "--augmenter", demo_folder / "colour.edt")
    arguments = (*DATA, *recipe, "--runs", tmp_path)
    result = run_json(main, capsys, *arguments)
    erm, filled = result["methods"]["erm"], result["methods"]["edt"]
    assert erm["accuracy"] < 0.8
    assert filled["accuracy"] > 0.95
    assert erm["worst_cell"] == min(erm["cells"])
    assert not any(cell["seen"] for cell in result["cells"])

    _, out, error = run(main, capsys, *arguments)
    assert f"{100 * erm['accuracy']:.2f}" in out
    assert "Reusing edt" in error
    assert "Training" not in error

    page = open_page(tmp_path / result["page"], width=400)
    assert page.locator("figcaption").all_inner_texts() == ["erm", "edt"]
    tiles = page.locator("figure").first.locator("td.fillable").all_inner_texts()
    assert tiles == [f"{100 * share:.0f}" for share in erm["cells"]]


@pytest.mark.parametrize("methods", ["erm,edt", "erm,edt:head=0:p=0.9", "colorjitter:hue=0.5"])
def test_the_last_lines_put_the_winner_in_a_loop(methods, capsys, tmp_path, demo_folder, demo_samples):
    steps = 50 if "," in methods else 1
    arguments = (*DATA, "--steps", steps, "--batch-size", 24, "--runs", tmp_path, "--methods", methods)
    _, out, _ = run(main, capsys, *arguments, "--augmenter", demo_folder / "colour.edt")
    model = small_classifier(5)
    loop = {"model": model, "optimiser": torch.optim.SGD(model.parameters(), 0.1)}
    loop["loader"] = DataLoader(demo_samples[0][::20], 16)
    exec(out[out.index("# ") :], loop)
    assert f"# {methods.split(',')[-1]} scored highest" in out
    if methods.startswith("colorjitter"):
        assert loop["transform"].hue == (-0.5, 0.5)
    else:
        assert loop["hook"].equivariance.sampler.p == (0.9 if "p=" in methods else 1)
        assert (loop["model"] is model) == ("head=0" in methods)


def test_a_frozen_backbone_sees_each_image_once_and_stays_as_it_is(monkeypatch, demo_augmenter):
    create, seen = timm.create_model, []

    def create_offline(name, pretrained, **options):
        torch.manual_seed(0)
        model = create(name, **options)
        model.register_forward_hook(lambda module, given, _: seen.append((len(given[0]), module.training)))
        return model

    monkeypatch.setattr(timm, "create_model", create_offline)
    train, test = demo_data("train", 20), demo_data("test", 5)
    recipe = Recipe("test_resnet", pretrained=True, freeze=True, steps=150, learning_rate=0.03)
    options = {"label": "shape", "test": test, "recipe": recipe, "augmenter": demo_augmenter}
    result = compare_methods(*train, methods="erm,crm,edt", **options).methods
    # Two images measure the model in each run, and edt adds a filled copy of the training set.
    assert sum(count for count, _ in seen) == 6 + 2 * len(train[0]) + len(test[0])
    assert not any(training for _, training in seen)
    assert result["edt"]["accuracy"] > result["erm"]["accuracy"]
    with pytest.raises(edt.EdtError, match="--freeze"):
        compare_methods(*train, methods="mixstyle", **options)
    with pytest.raises(edt.EdtError, match="--pretrained"):
        Recipe("test_resnet", freeze=True)


@pytest.mark.usefixtures("hasty_readers")
def test_held_out_cells_never_reach_the_augmenter(tmp_path):
    result = compare_methods(
        *whole_grid(), label="shape", methods="edt", family="colour", recipe=QUICK, runs=tmp_path
    )
    (path,) = tmp_path.glob("*.edt")
    fitted, held = ({*map(tuple, grid.seen)} for grid in (edt.load(path).grid, result.testing.grid))
    assert (len(fitted), len(held), len(fitted | held)) == (19, 6, 25)


def test_a_split_column_gives_the_test_images():
    images, table = whole_grid(2)
    trained = len(demo_data("train", 2)[0])
    table["split"] = ["train"] * trained + ["test"] * (len(images) - trained)
    result = compare_methods(images, table, label="shape", methods="erm", recipe=QUICK)
    assert result.training.rows.tolist() == list(range(trained))
    assert result.testing.rows.tolist() == list(range(trained, len(images)))


def test_tuning_ignores_the_test_images_and_gives_each_method_as_many_trials(tmp_path):
    def chosen(test):
        options = {"methods": "erm,coral:weight=2", "recipe": Recipe(steps=8, batch_size=16), "trials": 3}
        result = compare_methods(*demo_data("train", 10), label="shape", test=test, runs=tmp_path, **options)
        return {name: summary["settings"] for name, summary in result.methods.items()}

    images, table = demo_data("test", 2)
    settings = chosen((images, table))
    assert [len(list(tmp_path.glob(f"{name}-*.json"))) for name in ("erm", "coral")] == [4, 4]
    assert settings["coral:weight=2"]["weight"] == 2
    assert chosen((images[::-1], table)) == settings


def test_a_kept_run_is_not_reused_for_other_pixels_or_settings(tmp_path):
    images, table = whole_grid(2)
    for pixels, recipe in (
        (images, QUICK),
        (images, QUICK),
        (255 - images, QUICK),
        (images, Recipe(steps=2)),
    ):
        compare_methods(pixels, table, label="shape", methods="erm", recipe=recipe, runs=tmp_path)
    assert len(list(tmp_path.glob("*.json"))) == 3


def test_test_values_keep_their_training_codes_and_new_ones_are_named():
    train = np.zeros((12, 8, 8), np.uint8)
    train[4:8], train[8:, ::2] = 255, 255
    table = {"animal": ["cat"] * 4 + ["dog"] * 4 + ["fox"] * 4, "site": ["a", "b"] * 6}
    test = (
        (train[[8, 0, 0], ..., None] ^ 1).repeat(3, 3),  # Not quite the training images.
        {"animal": ["Fox", "cat", "ant"], "site": ["c", "a", "a"]},
    )
    result = compare_methods(
        train, table, label="animal", test=test, methods="erm", recipe=Recipe(steps=60, batch_size=8)
    )
    assert result.methods["erm"]["cells"] == [1, 1, 0]
    assert (result.methods["erm"]["accuracy"], result.methods["erm"]["seen_accuracy"]) == (0.5, 1)
    assert any("'ant'" in note for note in result.notes)


def test_large_and_deep_images_are_mapped_from_disk_with_their_depth(monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "MOST_BYTES_IN_MEMORY", 0)
    dim = np.arange(6, dtype=np.uint16).reshape(6, 1, 1) * np.full((40, 40), 20, np.uint16)
    images = loading.load_images(
        edt.data.open_images(dim), np.arange(6), (1, 8, 8), tmp_path, lambda *_: None
    )
    torch.testing.assert_close(
        images.float().mean((1, 2, 3)) * 65535, torch.arange(6) * 20.0, atol=0.1, rtol=0
    )
    assert not list(tmp_path.iterdir())


def loaded(images, shape):
    return loading.load_images(
        edt.data.open_images(images), np.arange(len(images)), shape, None, lambda *_: None
    )


@pytest.mark.parametrize("order", [1, -1])
def test_images_of_mixed_depth_size_and_channels_keep_their_levels(order):
    images = [
        np.full((8, 8, 3), 51, np.uint8),
        np.full((30, 17), 100, np.uint16),
        np.full((5, 9), 0.5, np.float32),
    ]
    levels = loaded(images[::order], (3, 8, 8)).float().mean((1, 2, 3))
    assert levels.tolist()[::order] == pytest.approx([0.2, 100 / 65535, 0.5], rel=0.011)


def test_an_enlarged_image_is_smooth():
    ramp = np.tile(np.arange(0, 256, 32, dtype=np.uint8), (1, 8, 1))
    assert loaded(ramp, (1, 32, 32))[0, 0, 0, 2:-2].diff().unique().tolist() == [8]


def test_generated_images_neither_show_a_held_out_cell_nor_are_scored():
    images, table = whole_grid(2)
    table["generated"] = [False, True] * (len(images) // 2)
    table["source_image"] = ["", "source.png"] * (len(images) // 2)
    result = compare_methods(images, table, label="shape", methods="erm", recipe=QUICK)
    assert sorted([*result.training.rows, *result.testing.rows]) == list(range(0, len(images), 2))


@pytest.mark.usefixtures("hasty_readers")
def test_other_test_images_reuse_the_augmenter(tmp_path):
    for test_seed in (1, 2):
        compare_two_lights(tmp_path, test_seed)
    assert [len(list(tmp_path.glob(pattern))) for pattern in ("*.edt", "*.json")] == [1, 2]


@pytest.mark.usefixtures("hasty_readers")
def test_damaged_kept_files_are_made_again(tmp_path):
    first = compare_two_lights(tmp_path)
    for damage in ("", "[]"):
        for path in tmp_path.iterdir():
            path.write_text(damage)
        assert compare_two_lights(tmp_path) == first


def test_without_unseen_cells_the_seen_ones_are_described(folder, capsys):
    images, table = demo_data("train", per_cell=60)
    write_manifest(folder, "seen", images ^ 1, table)
    _, out, _ = run(main, capsys, *DATA[:-1], "seen.csv", "--methods", "erm", "--steps", 1)
    assert "540 images in 9 seen cells" in out


def test_a_test_table_whose_classes_are_all_new_is_refused():
    images, table = demo_data("test", 1)
    test = images, table | {"shape": [len(name) for name in table["shape"]]}
    with pytest.raises(edt.EdtError, match="same way in both"):
        compare_methods(*demo_data("train", 2), label="shape", test=test, methods="erm", recipe=QUICK)


def test_a_method_that_cannot_run_is_refused_before_the_others_train(tmp_path):
    images, table = whole_grid(1)
    options = {"label": "shape", "methods": "erm,colorjitter", "recipe": QUICK, "runs": tmp_path}
    with pytest.raises(edt.EdtError, match="not 6 channels"):
        compare_methods(images.repeat(2, 3), table, **options)
    assert not list(tmp_path.iterdir())


def test_a_diverged_method_is_named():
    methods, recipe = "erm,coral:learning_rate=1e9", Recipe(steps=20, batch_size=8)
    with pytest.raises(edt.EdtError, match="as in coral:learning_rate="):
        compare_methods(*whole_grid(1), label="shape", methods=methods, recipe=recipe)


def test_a_given_augmenter_makes_a_class_that_training_lacks():
    def part(levels):
        return level_images(torch.tensor(levels)), {"level": levels, "other": ["a"] * len(levels)}

    augmenter = level_augmenter()
    augmenter.grid = edt.algebra.Grid(augmenter.factors, np.array([[0, 0], [1, 0]]))
    options = {"methods": "edt", "recipe": Recipe(steps=100, batch_size=32), "augmenter": augmenter}
    result = compare_methods(*part([0, 1]), label="Level", test=part([4]), **options)
    assert result.methods["edt"]["accuracy"] == 1
    assert "No training image has level 4." in result.notes


def test_a_given_augmenter_is_used_only_if_it_never_saw_the_unseen_cells(demo_augmenter):
    images, table = demo_data("train", 4)
    options = {"label": "shape", "methods": "edt:consistency=1", "recipe": QUICK, "augmenter": demo_augmenter}
    result = compare_methods(images, table, test=demo_data("test", 1), **options)
    assert any(note.startswith("EDT, colour: Applied") for note in result.notes)
    with pytest.raises(edt.EdtError, match="scored as unseen"):
        compare_methods(
            images[4:], {name: column[4:] for name, column in table.items()}, test=(images, table), **options
        )
    with pytest.raises(edt.EdtError, match="held out"):
        compare_methods(images, table, **options)


def test_values_stay_text_on_the_page(capsys, tmp_path, open_page):
    images, table = whole_grid(1)
    table["colour"] = [f"<script>alert('{colour}')</script>" for colour in table["colour"]]
    manifest, out = write_manifest(tmp_path, "odd", images, table), tmp_path / "page.html"
    run_json(main, capsys, manifest, "--label", "shape", "--methods", "erm", "--steps", 1, "--out", out)
    assert "<script>alert('red')</script>" in open_page(out).locator("th").all_text_contents()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--methods", "erm,mixstile"), "Did you mean 'mixstyle'"),
        (("--methods", "irm:wieght=1"), "Did you mean 'weight'"),
        (("--methods", "colorjitter:hue=2"), "from 0 to 0.5"),
        (("--model", "resnet81"), "Did you mean 'resnet18'"),
        (("--pretrained",), "no pretrained weights"),
        (("--steps", 0), "1 step or more"),
        (("--learning-rate", 0), "positive"),
        (("--methods", "erm,edt:learning_rate=0"), "from 1e-09"),
        (("--methods", "cyclegan:steps=0"), "from 1 to"),
        (("--runs", "train.csv"), "Name another folder"),
        (("--runs", "train.csv/runs"), "Name another folder"),
        (("--label", "colour"), "one label"),
        (("--out", "train.csv", "--force"), ".html"),
        (("--device", "gpu"), "cannot be used"),
        (("--test", "none.csv"), "does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_training(capsys, arguments, message):
    status, out, error = run(main, capsys, *DATA, "--steps", 1, *arguments)
    assert (status, out) == (1, "")
    assert message in error
    assert "Reading" not in error


def test_a_grid_with_no_cell_to_spare_asks_for_test_images():
    table = {"label": [0, 0, 1] * 4, "site": ["a", "b", "b"] * 4}
    with pytest.raises(edt.EdtError, match="--test"):
        compare_methods(np.zeros((12, 8, 8), np.uint8), table, label="label")


def test_help_lists_every_method():
    assert all(name in METHODS_HELP for name in METHODS)


@pytest.fixture(scope="module")
def uninterrupted(folder):
    with chdir(folder), redirect_stdout(StringIO()) as out, pytest.raises(SystemExit, match="0"):
        main(RIVALS)
    return json.loads(out.getvalue())["methods"]


def test_figures_are_means_and_spreads_over_seeds(uninterrupted):
    erm = uninterrupted["erm"]
    first, second = (each["accuracy"] for each in erm["runs"])
    assert first != second
    assert erm["accuracy"] == pytest.approx((first + second) / 2)
    assert erm["accuracy_std"] == pytest.approx(abs(first - second) / 2**0.5)


def test_a_killed_comparison_resumes_to_the_same_result(uninterrupted, capsys, tmp_path):
    with Started(MODULE, *RIVALS, "--runs", tmp_path) as process:
        process.wait_until(lambda: "Training erm, seed 1" in process.error)
    assert 2 <= len(list(tmp_path.glob("[a-z]*.json"))) < 4
    _, out, error = run(main, capsys, *RIVALS, "--runs", tmp_path)
    assert "Reusing mixstyle, seed 0" in error
    assert json.loads(out)["methods"] == uninterrupted


def test_two_processes_share_the_runs_and_one_prints_the_same_result(uninterrupted, tmp_path):
    out, error = run_ranks(MODULE, *RIVALS, "--runs", tmp_path)
    assert json.loads(out)["methods"] == uninterrupted
    assert error.count("Training") == 4
