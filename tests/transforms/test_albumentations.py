"""These run against whichever of albumentations and AlbumentationsX is installed."""

import copy
import json
import pickle
from pathlib import Path

import albumentations as A
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from edt_augment import EdtError
from edt_augment.albumentations import RandomFactorAction
from tests.benchmarks.handmade import VALUES
from tests.transforms.pictures import Repeated, bounds, handmade, noise, overlap, square, turning

IMAGE = noise()
IS_X = hasattr(A, "SampledParams")


def action(*forms, **options):
    return RandomFactorAction(handmade(*forms), **options)


def draws(pipeline, count=30, factor="matrix"):
    return "".join(pipeline(image=IMAGE, factors={factor: "a"})["factors"][factor] for _ in range(count))


@pytest.mark.parametrize("form", ["curves and matrix", "gain", "mirrored warp"])
def test_dtypes_agree_and_the_result_is_contiguous(form):
    seed = next(seed for seed in range(9) if draws(A.Compose([action(form)], seed=seed), 1, form) != "a")
    given = {"factors": {form: "a"}}
    expected = A.Compose([action(form)], seed=seed)(image=IMAGE, **given)["image"]
    assert not np.array_equal(expected, IMAGE)
    for image, scale in (
        (np.float32(IMAGE / 255), 255),
        (IMAGE.astype(np.uint16) * 257, 1 / 257),
        (IMAGE[::-1].copy()[::-1], 1),
    ):
        result = A.Compose([action(form)], seed=seed)(image=image, **given)["image"]
        assert result.dtype == image.dtype
        assert result.flags.c_contiguous
        assert np.abs(result * float(scale) - expected).max() <= 1


def test_grey_images_keep_their_shape_and_bad_ones_are_named():
    grey = A.Compose([RandomFactorAction(handmade("curves", channels=1))])
    for image in (IMAGE[..., 0], IMAGE[..., :1]):
        assert grey(image=image)["image"].shape == image.shape
    with pytest.raises(EdtError, match=r"3 channels, .* with 1"):
        grey(image=IMAGE)
    with pytest.raises(EdtError, match="before Normalize"):
        A.Compose([A.Normalize(), action("matrix")])(image=IMAGE)


def test_a_seed_repeats_and_another_differs():
    first, again, other = (draws(A.Compose([action("matrix")], seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert set(first) == set(VALUES)


def test_neighbours_under_one_seed_draw_independently():
    augmenter = handmade("matrix", "curves")
    pipeline = A.Compose([RandomFactorAction(augmenter, name) for name in augmenter.learned], seed=1)
    cells = {
        tuple(pipeline(image=IMAGE, factors={"matrix": "a", "curves": "a"})["factors"].values())
        for _ in range(300)
    }
    assert len(cells) == 25


def test_p_and_one_of():
    assert set(draws(A.Compose([action("matrix", p=0)]))) == {"a"}
    for transform in (action("matrix", p=0.5), A.OneOf([action("matrix", p=0.3), A.NoOp(p=0.3)], p=1)):
        assert draws(A.Compose([transform], seed=0), 1000).count("a") == pytest.approx(600, abs=50)


@pytest.mark.parametrize("extra", [{}, {"mask": IMAGE[..., 0]}])
def test_given_values_come_back_as_those_of_the_image(extra):
    pipeline, values = A.Compose([action("gain")], strict=True, seed=0), {"gain": "c", "label": 1}
    for _ in range(10):
        result = pipeline(image=IMAGE, factors=values, **extra)
        assert result["factors"]["label"] == 1
        expected = handmade("gain").apply(IMAGE, {"gain": result["factors"]["gain"]}, values)
        assert np.array_equal(result["image"], expected)
    assert values["gain"] == "c"


def test_a_label_changes_only_if_named_and_given():
    augmenter = handmade("matrix", "warp", labels=("warp",))
    named = A.Compose([RandomFactorAction(augmenter, ["matrix", "warp"])], seed=0)
    assert set(draws(named, factor="warp")) == set(VALUES)
    assert set(draws(A.Compose([RandomFactorAction(augmenter)]), factor="warp")) == {"a"}
    image, mask, _ = square()
    assert all(np.array_equal(named(image=image, mask=mask)["mask"], mask) for _ in range(10))


def test_all_the_images_of_a_call_share_a_draw():
    expected = A.Compose([action("matrix")], seed=3)(image=IMAGE)["image"]
    for key in ("images", "volume"):
        result = A.Compose([action("matrix")], seed=3)(**{key: np.stack([IMAGE] * 3)})[key]
        assert np.array_equal(result, [expected] * 3)
    pipeline = A.Compose([action("matrix")], additional_targets={"right": "image"}, seed=3)
    result = pipeline(right=IMAGE, image=IMAGE)
    assert np.array_equal([result["image"], result["right"]], [expected] * 2)


@pytest.mark.parametrize("stored", [False, True])
def test_a_replay_gives_equal_bytes(stored, tmp_path):
    augmenter = handmade("curves", "warp")
    augmenter.save(tmp_path / "a.edt")
    pipeline = A.ReplayCompose([RandomFactorAction(tmp_path / "a.edt" if stored else augmenter)])
    image, mask, _ = square()
    for _ in range(4):
        first = pipeline(image=image, mask=mask, factors={"warp": "b"})
        replay = json.loads(json.dumps(first["replay"]))
        again = A.ReplayCompose.replay(replay, image=image, mask=mask, factors={"warp": "b"})
        assert all(np.array_equal(first[key], again[key]) for key in ("image", "mask", "factors"))


def test_a_draw_without_a_mask_replays_on_one():
    image, mask, _ = square()
    for _ in range(4):
        replay = A.ReplayCompose([action("warp")])(image=image)["replay"]
        again = A.ReplayCompose.replay(replay, image=image, mask=mask)
        assert overlap(again["mask"], again["image"][..., 0] > 125) > 0.85


@pytest.mark.parametrize("data_format", ["json", "yaml"])
@pytest.mark.parametrize("stored", [False, True])
def test_save_and_load(stored, data_format, tmp_path):
    augmenter = handmade("matrix", "curves")
    augmenter.save(tmp_path / "a.edt")
    pipeline = A.Compose([RandomFactorAction(tmp_path / "a.edt" if stored else augmenter, "matrix", p=0.9)])
    A.save(pipeline, tmp_path / "pipeline", data_format)
    loaded = A.load(tmp_path / "pipeline", data_format)
    assert repr(loaded[0]) == "RandomFactorAction(factors=['matrix'], p=0.9)"
    results = []
    for each in (pipeline, loaded):
        each.set_random_seed(4)
        results.append([each(image=IMAGE)["image"] for _ in range(5)])
    assert np.array_equal(*results)


def test_a_relative_path_loads_from_another_folder(tmp_path, monkeypatch):
    handmade("matrix").save(tmp_path / "a.edt")
    monkeypatch.chdir(tmp_path)
    A.save(A.Compose([RandomFactorAction("a.edt")]), "pipeline.json")
    monkeypatch.chdir(tmp_path.parent)
    assert set(draws(A.load(tmp_path / "pipeline.json"), 60)) == set(VALUES)


@pytest.mark.parametrize(("wanted", "drawn"), [("b", "b"), (("e", "b"), "be")])
def test_targets_and_channel_order_are_kept_by_save(wanted, drawn, tmp_path):
    pipeline = A.Compose([action("matrix", factors={"matrix": wanted}, channel_order="bgr")])
    A.save(pipeline, tmp_path / "pipeline.json")
    for each in (pipeline, A.load(tmp_path / "pipeline.json")):
        assert set(draws(each)) == set(drawn)
        result = each(image=IMAGE, factors={"matrix": "a"})
        expected = handmade("matrix").apply(IMAGE[..., ::-1], result["factors"], {"matrix": "a"})
        assert np.array_equal(result["image"][..., ::-1], expected)


def test_a_pipeline_and_a_replay_that_0_2_0_saved_give_its_pixels():
    """Never regenerate the file."""
    saved = json.loads((Path(__file__).parents[1] / "files" / "pipeline-0.2.0.json").read_text())
    image, values = noise(4, 4), {"matrix": "a"}
    pipeline = A.from_dict(saved["pipeline"])
    results = {
        result["factors"]["matrix"]: result["image"]
        for result in (pipeline(image=image, factors=values) for _ in range(60))
    }
    for value, expected in saved["pixels"].items():
        np.testing.assert_allclose(results[value], expected, atol=1)
    if not IS_X:
        (recorded,) = saved["replay"]["transforms"]
        recorded["augmenter"] = saved["pipeline"]["transform"]["transforms"][0]["augmenter"]
        replayed = A.ReplayCompose.replay(saved["replay"], image=image, factors=values)
        np.testing.assert_allclose(replayed["image"], saved["pixels"][replayed["factors"]["matrix"]], atol=1)


def test_a_file_that_was_replaced_is_read_again(tmp_path):
    for form in ("matrix", "curves"):
        handmade(form).save(tmp_path / "a.edt")
        assert RandomFactorAction(tmp_path / "a.edt").factors == [form]


def test_copies_match_the_original_before_and_after_a_call():
    pipeline = A.Compose([action("matrix")], seed=1)
    for _ in range(2):
        copies = copy.deepcopy(pipeline), pickle.loads(pickle.dumps(pipeline))
        assert draws(copies[0]) == draws(copies[1]) == draws(pipeline)


def annotated(form, seed, **box_options):
    return A.Compose(
        [action(form)],
        bbox_params=A.BboxParams("pascal_voc", label_fields=["classes"], **box_options),
        keypoint_params=A.KeypointParams("xya", angle_in_degrees=False),
        additional_targets={"depth": "mask"},
        seed=seed,
    )


@pytest.mark.parametrize("form", ["matrix", "gain"])
def test_other_families_leave_annotations_alone(form):
    image, mask, box = square()
    result = annotated(form, 0)(image=image, mask=mask, bboxes=[box], classes=[7], keypoints=[[15, 11, 1]])
    assert np.array_equal(result["mask"], mask)
    np.testing.assert_allclose([*result["bboxes"][0], *result["keypoints"][0]], [*box, 15, 11, 1], atol=1e-4)


@pytest.mark.parametrize("form", ["warp", "object warp"])
def test_a_warp_moves_masks_boxes_and_keypoints(form):
    image, mask, box = square()
    masks = {
        "mask": mask.astype(np.int64) * (2**40 + 1),
        "depth": np.float32(mask) / 3,
        "masks": np.stack([mask] * 2),
    }
    points, shifts = [[15.5, 11.5, 0], [19.5, 11.5, 0]], []
    for seed in range(8):
        result = annotated(form, seed)(image=image, bboxes=[box], classes=[7], keypoints=points, **masks)
        shown = result["image"][..., 0]
        assert np.unique(result["mask"]).tolist() == [0, 2**40 + 1]
        assert all(
            overlap(moved, shown > 125) > 0.85
            for moved in (result["mask"], result["depth"], *result["masks"])
        )
        np.testing.assert_allclose(result["bboxes"][0], bounds(shown > 60), atol=1.2)
        centre, right = np.array(result["keypoints"])
        np.testing.assert_allclose(centre[:2], np.argwhere(shown > 125).mean(0)[::-1], atol=0.5)
        assert np.cos(centre[2] + np.arctan2(*(right - centre)[1::-1])) > 0.9999
        assert list(result["classes"]) == [7]
        shifts.append(np.abs(centre[:2] - points[0][:2]).max())
    assert max(shifts) > 2
    assert not len(annotated(form, 0)(image=image, bboxes=[], classes=[], keypoints=[])["bboxes"])


def test_angles_turn_as_under_rotate():
    given = {"image": IMAGE, "keypoints": [[15.5, 11.5, 0], [25.5, 8.5, 350]]}
    options = {"keypoint_params": A.KeypointParams("xya")}
    if IS_X:
        given["bboxes"] = [[10, 8, 26, 14, 0], [10, 8, 26, 14, 20]]
        options["bbox_params"] = A.BboxParams("pascal_voc", bbox_type="obb")
    expected = A.Compose([A.Rotate((17, 17), p=1)], **options)(**given)
    pipeline = A.Compose([RandomFactorAction(turning(17), {"turn": "turned"})], **options)
    result = pipeline(**given, factors={"turn": "level"})
    assert result["keypoints"][0][2] == pytest.approx(17, abs=0.01)
    for key in given.keys() - {"image"}:
        errors = np.abs(np.subtract(result[key], expected[key]))
        # A random warp also shifts everything by part of a pixel.
        assert errors[:, :-1].max() < 0.75
        assert errors[:, -1].max() < 0.01


def test_a_mask_is_mirrored_in_with_its_image():
    image, mask = (np.roll(array, -12, 1) for array in square()[:2])
    pipeline = A.Compose([action("mirrored warp")], seed=0)
    for result in (pipeline(image=image, mask=mask) for _ in range(10)):
        assert (result["mask"] != (result["image"][..., 0] > 125)).sum() < 8


@pytest.mark.skipif(not IS_X, reason="only AlbumentationsX has oriented boxes")
def test_a_warp_turns_oriented_boxes():
    image, _, box = square()
    for seed in range(4):
        pipeline = annotated("warp", seed, bbox_type="obb")
        result = pipeline(image=image, bboxes=[[*box, 0]], classes=[7], keypoints=[[15.5, 11.5, 0]])
        left, top, right, bottom, degrees = result["bboxes"][0]
        x, y, angle = result["keypoints"][0]
        np.testing.assert_allclose([left + right, top + bottom], [2 * x + 1, 2 * y + 1], atol=0.01)
        assert np.cos(4 * (np.radians(degrees) + angle)) > 0.999


@pytest.mark.skipif(not IS_X, reason="only AlbumentationsX takes tensors")
def test_tensors_get_the_arrays_result():
    expected = A.Compose([action("matrix")], seed=3)(image=IMAGE)["image"]
    result = A.Compose([action("matrix")], seed=3)(image=torch.from_numpy(IMAGE).permute(2, 0, 1))["image"]
    assert np.array_equal(result.permute(1, 2, 0), expected)


@pytest.mark.parametrize("seed", [None, 5])
def test_workers_and_epochs_draw_differently(seed):
    loader = DataLoader(Repeated(A.Compose([action("matrix")], seed=seed)), 16, num_workers=2)
    assert len({"".join(batch["value"]) for _ in range(2) for batch in loader}) == 4
