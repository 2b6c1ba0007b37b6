"""Scarce, lopsided and oddly shaped data must give an honest result."""

import numpy as np
import pytest

import edt_augment as edt
from edt_augment._support.progress import silent
from edt_augment.data import build_table, open_images
from edt_augment.demo import demo_data
from edt_augment.fitting.sampling import draw_sample
from tests.benchmarks.known_tasks import Task, as_bytes, scene, stamp, tint


def flat_scene(rng):
    """Scenes that differ far more from each other than within themselves."""
    return 0.25 * scene(0, rng, 12) + rng.uniform(0, 0.6)


def tinted_cells(sizes, seed=0, effect=tint):
    """`sizes` has, for each class, its number of unrelated images at each value."""
    rng = np.random.default_rng(seed)
    cells = [
        (kind, value)
        for kind, row in enumerate(sizes)
        for value, count in enumerate(row)
        for _ in range(count)
    ]
    images = [as_bytes(effect(flat_scene(rng), value)) for _, value in cells]
    return images, dict(zip(("class", "tint"), np.transpose(cells), strict=True))


@pytest.mark.parametrize(
    ("sizes", "exact"),
    [([(1, 1)] * 30 + [(20, 20)] * 20, False), ([(20, 1)] * 40, False), ([(1, 1)] * 200, True)],
    ids=["a long tail of classes", "a rare value", "one unrelated image a cell"],
)
@pytest.mark.usefixtures("hasty_readers")
def test_a_tint_is_learned_without_washing_images_out(sizes, exact):
    def strong(image, value):
        return image * [1, 1 - 0.4 * value, 1 - 0.7 * value]

    augmenter = edt.fit(*tinted_cells(sizes, effect=strong), label="class", family="colour")
    assert augmenter.summary["factors"]["tint"]["exact_pairs"] == exact
    pictures = np.stack([flat_scene(np.random.default_rng(seed)) for seed in range(100, 120)])
    moved = augmenter.apply(as_bytes(pictures), {"tint": 1}, {"tint": 0})
    assert np.abs(moved.astype(int) - as_bytes(strong(pictures, 1))).mean() < 10


@pytest.mark.parametrize("sizes", [[(2, 2)] * 3, [(1, 1)] * 4], ids=["two images a cell", "four pairs"])
def test_a_handful_of_images_does_not_make_a_meaningless_factor_real(sizes):
    for seed in range(6):
        data = tinted_cells(sizes, seed, effect=lambda image, value: image)
        assert edt.fit(*data, label="class", family="gain").learned == ()


def test_readers_and_leakage_are_measured_on_new_subjects():
    rng = np.random.default_rng(0)
    pictures = [scene(0, rng, 16) * rng.uniform(0.3, 1) for _ in range(60)]
    images = [as_bytes(picture * 0.9**stop) for picture in pictures for stop in range(6)]
    table = {"stop": np.arange(360) % 6, "scene": np.arange(360) // 6, "class": np.arange(360) // 6 % 10}
    figures = edt.fit(images, table, label="class", pair_by="scene").summary["factors"]["stop"]
    # A dim scene cannot be told from a short exposure, but for one that is known by heart.
    assert figures["reader_accuracy"] < 0.6
    assert "give the transform their values" in figures["verdict"]
    assert figures["leakage"] < 0.1


def evidence_of(table, **roles):
    noise = np.random.default_rng(0).integers(0, 256, (len(next(iter(table.values()))), 4, 4), np.uint8)
    return draw_sample(open_images(noise), build_table(table, **roles), 0, silent)[1]


def test_a_subject_is_held_out_in_all_its_poses():
    table = dict(zip(("person", "pose", "glasses"), np.indices((20, 4, 2)).reshape(3, -1), strict=True))
    train, held_out = evidence_of(table, label="pose", pair_by="person")["glasses"].split()
    assert len(held_out.subjects.unique()) == 5
    assert not set(train.subjects.tolist()) & set(held_out.subjects.tolist())


def test_the_sample_stays_small_with_many_values():
    kinds, values, _ = np.indices((5, 100, 50)).reshape(3, -1)
    assert len(evidence_of({"class": kinds, "light": values}, label="class")["light"]) <= 4800


@pytest.mark.usefixtures("hasty_readers")
def test_very_oblong_pairs():
    strips = np.random.default_rng(0).random((8, 20, 640, 3))
    images = [as_bytes(tint(strip, value)) for strip in strips for value in (0, 1)]
    assert edt.fit(images, {"tint": [0, 1] * 8, "strip": np.arange(16) // 2}, pair_by="strip").learned == (
        "tint",
    )


@pytest.mark.usefixtures("hasty_readers")
def test_eight_images_a_cell_are_enough_for_a_plain_change():
    assert edt.fit(*demo_data(per_cell=8), label="shape").learned == ("colour",)


@pytest.mark.parametrize("frame", ["image", "object"])
@pytest.mark.usefixtures("hasty_readers")
def test_a_network_trains_on_pairs_of_another_size_than_its_own(frame):
    images, table = Task(stamp, "unet").data(side=20, count=8)
    settings = {"steps": 3, "width": 4, "size": 16, "frame": frame}
    summary = edt.fit(images, table, label="class", pair_by="scene", family="unet", unet=settings).summary
    assert np.isfinite(summary["factors"]["factor"]["tried"][0]["error"])
