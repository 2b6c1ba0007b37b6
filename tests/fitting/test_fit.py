import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import edt_augment as edt
from edt_augment.demo import COLOURS, demo_data, draw
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.coloured_mnist import COLOURS as INK_NAMES
from tests.benchmarks.coloured_mnist import INKS, coloured_mnist
from tests.benchmarks.low_light import fit_and_measure
from tests.benchmarks.public_data import archive


def test_unseen_cells_are_drawn_and_read_rightly(demo_augmenter):
    images, table = demo_data("test", per_cell=3)
    assert [demo_augmenter.read(image)["colour"] for image in images] == table["colour"]
    for colour in COLOURS:
        star, truth = (draw("star", name, np.random.default_rng(0)) for name in ("blue", colour))
        assert np.abs(demo_augmenter.apply(star, {"colour": colour}).astype(int) - truth).max() <= 8


def test_a_seed_gives_one_result_from_any_container_and_leaves_the_callers_state_alone(demo_augmenter):
    images, table = demo_data()
    state = torch.manual_seed(3).get_state()
    with torch.inference_mode():
        again = edt.fit(TensorDataset(torch.from_numpy(images).movedim(-1, 1)), table, label="shape")
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(again.state_dict(), demo_augmenter.state_dict())


@pytest.mark.usefixtures("hasty_readers")
def test_the_default_dtype_changes_no_fit():
    scenes = np.random.default_rng(0).integers(40, 200, (8, 8, 8, 3), np.uint8)
    table = {"light": [0] * 8 + [1] * 8, "scene": [*range(8)] * 2}
    results = []
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        torch.set_default_dtype(dtype)
        try:
            augmenter = edt.fit(np.concatenate([scenes, scenes // 2]), table, pair_by="scene", family="gain")
            assert torch.get_default_dtype() == dtype
        finally:
            torch.set_default_dtype(torch.float32)
        results.append(augmenter.state_dict())
    assert results[0]
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (5, np.uint16)])
def test_grey_and_multispectral_images(channels, dtype):
    rng, white = np.random.default_rng(0), np.iinfo(dtype).max
    scenes = rng.random((12, 10, 14, channels))
    images = (
        (np.concatenate([scenes, scenes * np.linspace(0.5, 0.9, channels)]) * white).round().astype(dtype)
    )
    augmenter = edt.fit(
        images, {"sensor": ["a"] * 12 + ["b"] * 12, "scene": [*range(12)] * 2}, pair_by="scene"
    )
    moved = augmenter.apply(images[0], {"sensor": "b"}, {"sensor": "a"})
    assert np.abs(moved / white - images[12] / white).max() < 0.01


def test_a_sparse_grid_with_a_cell_of_one_image():
    images, table = demo_data(per_cell=20)
    keep = [0, *range(20, len(images))]
    augmenter = edt.fit(
        images[keep], {name: np.array(column)[keep] for name, column in table.items()}, label="shape"
    )
    assert augmenter.learned == ("colour",)
    assert all(tensor.isfinite().all() for tensor in augmenter.state_dict().values())


@pytest.mark.usefixtures("hasty_readers")
def test_one_subject_in_every_value_is_enough_and_the_summary_says_what_was_judged():
    images = [draw("star", colour, np.random.default_rng(0)) for colour in COLOURS]
    figures = edt.fit(images, {"colour": list(COLOURS)}, factors=["colour"]).summary["factors"]["colour"]
    assert (figures["family"], figures["exact_pairs"], figures["held_out"]) == ("colour", True, False)
    assert "none could be spared" in figures["verdict"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "shap"}, "Did you mean 'shape'"),
        ({"family": "color"}, "Did you mean 'colour'"),
        ({"device": "gpu"}, "device 'gpu'"),
        ({"unet": {"step": 3}}, "steps"),
        ({"table": {"shape": list("aabb"), "colour": ["red"] * 4}, "factors": ["colour"]}, "one value"),
        (
            {"table": {"shape": list("aabb"), "colour": ["red", "red", "blue", "blue"]}},
            r"Add images of \(shape=",
        ),
        ({"table": {"shape": list("aabb")}}, "no factor to learn"),
        ({"images": np.zeros((3, 8, 8, 3), np.uint8)}, "3 images"),
        ({"images": np.linspace(-2, 2, 768, dtype=np.float32).reshape(4, 8, 8, 3)}, "(?i)normali"),
        ({"seed": -1}, "seed is a whole number"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {
        "images": np.zeros((4, 8, 8, 3), np.uint8),
        "table": {"shape": list("aabb"), "colour": ["red", "blue"] * 2},
        "label": "shape",
    }
    with pytest.raises(edt.EdtError, match=message):
        edt.fit(**good | change)


def test_colours_that_were_never_matched_are_linked_through_others(public_data):
    seen, unseen = coloured_mnist("STEP", seed=5)
    augmenter = edt.fit(seen.images, seen.table, label="digit")
    assert augmenter.family("colour").form == "colour matrix"
    for name, ink in zip(INK_NAMES, INKS, strict=True):
        for image in unseen.images[:20]:
            truth = image.max(-1, keepdims=True) * ink
            assert np.abs(augmenter.apply(image, {"colour": name}).astype(int) - truth).max() <= 10


def test_low_light_photographs(public_data):
    augmenter, gains = fit_and_measure(seed=7)
    assert gains["normal"] >= 11
    assert gains["low"] >= 22
    photo = torch.from_numpy(archive("lol")["high"][0]).movedim(-1, 0)
    assert torch.equal(*(augmenter.apply(photo, {"exposure": "low"}) for _ in range(2)))
    transform = RandomFactorAction(augmenter)
    samples = [transform({"image": photo, "factors": {"exposure": "normal"}}) for _ in range(100)]
    darkness = [float(s["image"].float().mean()) for s in samples if s["factors"]["exposure"] == "low"]
    assert max(darkness) > 2 * min(darkness)
