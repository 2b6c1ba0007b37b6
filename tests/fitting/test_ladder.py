"""`auto` on factors of known kind. The full list of tasks is a benchmark."""

import re

import cv2
import numpy as np
import pytest

import edt_augment as edt
from tests.benchmarks.known_tasks import TASKS, Task, as_bytes, gamma, scene, side_light, tint

SMALL = 32


@pytest.mark.parametrize(
    ("name", "form", "most_error"),
    [
        ("tint, cells", "colour matrix", 3),
        ("channel order, pairs", "colour matrix", 1),
        ("gamma, a tenth mismatched", "colour curves", 1),
        ("camera, 2 px out of line", "colour curves and matrix", 2),
        ("side light, cells", "gain gradient", 3),
        ("tinted side light, pairs", "gain gradient, then colour matrix", 2),
    ],
)
@pytest.mark.usefixtures("hasty_readers")
def test_the_simplest_form_is_chosen_and_holds_at_another_size(name, form, most_error):
    augmenter = TASKS[name].fit(side=SMALL)
    assert augmenter.summary["factors"]["factor"]["form"] == form
    assert TASKS[name].error(augmenter) < most_error


@pytest.mark.usefixtures("hasty_readers")
def test_a_table_is_used_where_curves_and_matrix_are_not_enough():
    augmenter = TASKS["one hue, pairs"].fit(side=SMALL, family="colour")
    figures = augmenter.summary["factors"]["factor"]
    assert figures["form"] == "colour table"
    assert figures["error"] < 0.35 * figures["baseline_error"]


def test_random_labels_are_reported_and_not_applied():
    augmenter = TASKS["random labels, cells"].fit(side=SMALL, count=600)
    figures = augmenter.summary["factors"]["factor"]
    assert (augmenter.learned, figures["applied"], figures["tried"]) == ((), False, [])
    with pytest.raises(edt.EdtError, match="look alike"):
        augmenter.apply(np.zeros((8, 8, 3), np.uint8), {"factor": 1})


@pytest.mark.parametrize("family", ["colour", "gain"])
def test_washing_out_unrelated_pairs_does_not_count_as_explaining_them(family):
    assert TASKS["random labels, unrelated pairs"].fit(seed=2, side=24, family=family).learned == ()


@pytest.mark.usefixtures("hasty_readers")
def test_pairs_that_show_different_things_teach_a_tint_without_losing_contrast():
    task = Task(tint, "colour", mismatched=2.0)
    assert task.error(task.fit(side=24, family="colour")) < 8


@pytest.mark.usefixtures("hasty_readers")
def test_sensor_noise_is_not_taken_for_a_change_that_needs_a_network():
    rng = np.random.default_rng(0)

    def noisy_tint(image, value):
        return image * [1 + 0.04 * value, 1, 1 - 0.04 * value] + rng.normal(0, 0.04, image.shape)

    figures = Task(noisy_tint, "colour").fit(side=24).summary["factors"]["factor"]
    assert figures["family"] == "colour" and figures["error"] > 0.6 * figures["baseline_error"]
    assert not any("U-Net" in attempt["form"] for attempt in figures["tried"])
    assert "Look at the pictures" not in figures["verdict"]


@pytest.mark.parametrize("sharpness", [0, 0.4, 2])
@pytest.mark.usefixtures("hasty_readers")
def test_a_change_of_fine_detail_is_not_taken_for_sensor_noise(sharpness):
    sharp = np.random.default_rng(0).normal(0.5, 0.07, (40, 24, 24, 3))
    soft = np.stack([cv2.GaussianBlur(image, (0, 0), 1.5) for image in sharp])
    other = (soft + sharpness * (sharp - soft)) * [1.08, 1, 0.92]
    table = {"camera": np.arange(80) // 40, "scene": np.arange(80) % 40}
    augmenter = edt.fit(as_bytes(np.concatenate([sharp, other])), table, pair_by="scene", family="colour")
    figures = augmenter.summary["factors"]["camera"]
    explained = int(re.search(r"explains (\d+)%", figures["verdict"])[1]) / 100
    assert explained == pytest.approx(1 - figures["error"] / figures["baseline_error"], abs=0.05)


def test_a_family_that_does_not_fit_is_not_applied():
    assert Task(side_light, None, paired=False).fit(side=16, count=600, family="colour").learned == ()


@pytest.mark.usefixtures("hasty_readers")
def test_colours_of_large_textured_images_are_not_averaged_away():
    noise = np.random.default_rng(0).random((12, 256, 256, 3))
    images = [as_bytes(gamma(picture, value)) for picture in noise for value in (0, 1)]
    augmenter = edt.fit(images, {"camera": [0, 1] * 12, "scene": np.arange(24) // 2}, pair_by="scene")
    assert np.abs(augmenter.apply(images[0], {"camera": 1}, {"camera": 0}).astype(int) - images[1]).mean() < 1


def test_two_factors_get_a_family_and_a_reader_each():
    rng = np.random.default_rng(0)
    cells = [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2)]

    def show(picture, colour, light):
        return as_bytes(side_light(tint(picture, colour), light))

    pictures = [scene(0, rng, 24) for _ in range(100)]
    images = [show(picture, *cell) for picture in pictures[:80] for cell in cells]
    colours, lights = np.tile(cells, (80, 1)).T
    augmenter = edt.fit(
        images,
        {"colour": colours, "light": lights, "scene": np.arange(400) // 5},
        pair_by="scene",
        factors=["colour", "light"],
    )
    figures = augmenter.summary["factors"]
    assert [figures[name]["family"] for name in ("colour", "light")] == ["colour", "gain"]
    assert augmenter.summary["cells"] == {"total": 9, "seen": 5, "fillable": 4}
    for name in figures:
        assert max(figures[name][key] for key in ("composition_error", "commutation_error")) < 0.005
        assert figures[name]["leakage"] < 0.05
    unseen = [show(picture, 2, 1) for picture in pictures[80:]]
    assert sum(augmenter.read(image) == {"colour": 2, "light": 1} for image in unseen) >= 17
    moved = augmenter.apply(unseen[0], {"colour": 1, "light": 2}, {"colour": 2, "light": 1})
    assert np.abs(moved.astype(int) - show(pictures[80], 1, 2)).mean() < 2
