from collections import Counter

import numpy as np
import PIL.Image
import pytest
import timm.data
import torch
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from edt_augment import EdtError
from edt_augment.sampler import Sampler
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import FORMS, VALUES, in_levels
from tests.transforms.pictures import bounds, handmade, noise, overlap, planes, square, turning

IMAGE = planes(noise())
BATCH = IMAGE.repeat(16, 1, 1, 1)


def action(*forms, **options):
    return RandomFactorAction(handmade(*forms), **options)


def seeded(transform, *inputs, seed=1):
    torch.manual_seed(seed)
    return transform(*inputs)


def distinct(images):
    return len(torch.as_tensor(images).flatten(1).unique(dim=0))


def test_one_seed_gives_one_action_on_every_kind_of_image():
    transform, array = action("curves and matrix"), noise()
    expected = in_levels(seeded(transform, IMAGE))
    assert np.abs(expected - array).max() > 10
    for image in (PIL.Image.fromarray(array), array, IMAGE / 255, tv_tensors.Image(IMAGE)):
        for pipeline in (v1.Compose([transform]), v2.Compose([transform])):
            result = seeded(pipeline, image)
            assert type(result) is type(image)
            assert np.abs(in_levels(result) - expected).max() <= 1
    assert np.array_equal(in_levels(seeded(transform, IMAGE, 7)[0]), expected)


def test_it_takes_a_path_and_has_a_short_repr(tmp_path):
    handmade("matrix").save(tmp_path / "a.edt")
    transform = RandomFactorAction(tmp_path / "a.edt", p=0.9)
    assert repr(transform) == "RandomFactorAction(factors=['matrix'], p=0.9)"
    assert torch.equal(seeded(transform, IMAGE), seeded(action("matrix", p=0.9), IMAGE))


def test_it_goes_into_timms_pipeline():
    pipeline = timm.data.create_transform(16, is_training=True, color_jitter=None, hflip=0, scale=(1, 1))
    image = PIL.Image.new("RGB", (16, 16), (200, 90, 40))
    pipeline.transforms.insert(1, action("matrix"))
    assert distinct(torch.stack([pipeline(image) for _ in range(60)])) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p": 1.5}, "probability"),
        ({"factors": ["matrx"]}, "Did you mean 'matrix'"),
        ({"factors": "label"}, "cannot change"),
        ({"factors": []}, "no factor"),
        ({"factors": {"matrix": "z"}}, "Unknown value"),
        ({"factors": {"matrix": []}}, "no value"),
        ({"channel_order": "grb"}, "channel_order"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(EdtError, match=message):
        action("matrix", **options)


def test_values_are_uniform_and_p_is_the_chance_of_an_action():
    sample = {"image": IMAGE, "factors": {"matrix": "a"}}
    for p in (0, 0.5, 1):
        transform = action("matrix", p=p)
        singly = Counter(transform(sample)["factors"]["matrix"] for _ in range(2000))
        batch = Counter(transform(sample | {"image": torch.zeros(2000, 3, 2, 2)})["factors"]["matrix"])
        for counts in (singly, batch):
            assert [counts[value] / 2000 for value in VALUES] == pytest.approx(
                [1 - 0.8 * p, *[p / 5] * 4], abs=0.035
            )


@pytest.mark.parametrize(("wanted", "drawn"), [("b", "b"), (["e", "b"], "be"), (None, VALUES)])
def test_a_dict_of_factors_gives_their_targets(wanted, drawn):
    transform = action("matrix", factors={"matrix": wanted})
    transform.p = 1
    sample = {"image": IMAGE, "factors": {"matrix": "a"}}
    assert {transform(sample)["factors"]["matrix"] for _ in range(60)} == set(drawn)
    assert set(transform(sample | {"image": BATCH.repeat(4, 1, 1, 1)})["factors"]["matrix"]) == set(drawn)
    cells = Sampler(handmade("matrix"), {"matrix": wanted}).batch(BATCH.repeat(4, 1, 1, 1))[1]
    assert {VALUES[code] for code in cells[:, 1]} == set(drawn)


def test_a_random_action_has_any_number_of_outcomes():
    transform, image = action("levelled", factors={"levelled": ["b"]}), IMAGE / 255
    sample = {"image": image, "factors": {"levelled": "a"}}
    assert distinct(torch.stack([transform(sample)["image"] for _ in range(40)])) > 35
    assert distinct(transform(sample | {"image": image.repeat(40, 1, 1, 1)})["image"]) > 35


class Scan(torch.Tensor):
    pass


@pytest.mark.parametrize("images", [IMAGE, BATCH])
def test_a_subclass_of_tensor_keeps_its_type(images):
    result = seeded(action("matrix"), images.as_subclass(Scan))
    assert type(result) is Scan
    assert torch.equal(result, seeded(action("matrix"), images))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("gradient", [False, True])
def test_the_default_dtype_changes_nothing(dtype, gradient, tmp_path):
    handmade("levelled", "gain", "warp").save(tmp_path / "a.edt")
    images = (planes(noise(8, 512)) / 255).repeat(4, 1, 1, 1).requires_grad_(gradient)
    masks, results = tv_tensors.Mask(images[:, 0] > 0.5), []
    for default in (torch.float32, dtype):
        torch.set_default_dtype(default)
        try:
            transform = RandomFactorAction(tmp_path / "a.edt", p=0.9)
            results.append([seeded(transform, images, masks), seeded(transform, images[0], masks)])
        finally:
            torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)


def test_structure_survives_and_images_share_their_draw():
    label, image = torch.tensor([3]), tv_tensors.Image(IMAGE)
    result = seeded(action("matrix"), {"y": label, "views": [image, image], "meta": {"name": "x", "id": 4}})
    first, second = result["views"]
    assert result["y"] is label
    assert result["meta"] == {"name": "x", "id": 4}
    assert type(first) is tv_tensors.Image
    assert torch.equal(first, second)
    assert not torch.equal(first, image)
    changed, same = seeded(action("matrix"), IMAGE, BATCH)
    assert torch.equal(changed, first)
    assert same is BATCH


def test_samples_without_a_usable_image_are_refused():
    for sample in ((noise(), 3), (noise(), torch.tensor(3)), tv_tensors.Mask(IMAGE)):
        with pytest.raises(TypeError, match="ToImage"):
            action("matrix")(sample)
    with pytest.raises(EdtError, match="Put the image first"):
        action("matrix")({"y": torch.tensor(3), "x": IMAGE})
    with pytest.raises(EdtError, match="before Normalize"):
        v2.Compose([v2.Normalize([0.5] * 3, [0.25] * 3), action("matrix")])(IMAGE / 255)


@pytest.mark.parametrize("extra", [{}, {"index": torch.tensor(3)}])
def test_given_values_replace_the_reader_and_come_back_changed(extra):
    augmenter = handmade("matrix", "curves")
    for source in VALUES:
        values = {"matrix": source, "curves": "b", "label": torch.tensor(1), "file": "x.png"}
        result = RandomFactorAction(augmenter)({"image": IMAGE, "factors": values, **extra})
        new = result["factors"]
        assert (values["matrix"], new["label"], new["file"]) == (source, 1, "x.png")
        codes = [
            torch.tensor([[0, *(VALUES.index(each[name]) for name in augmenter.learned)]])
            for each in (values, new)
        ]
        assert (augmenter.actions(IMAGE[None] / 255, *codes)[0] * 255 - result["image"]).abs().max() < 2


def test_a_label_changes_only_if_named_and_given():
    augmenter = handmade("matrix", "warp", labels=("label", "warp"))
    image, mask, _ = square()
    sample = {"image": planes(image), "factors": {"matrix": "a", "warp": "a"}}
    unnamed, named = RandomFactorAction(augmenter), RandomFactorAction(augmenter, ["matrix", "warp"])
    assert {unnamed(sample)["factors"]["warp"] for _ in range(40)} == {"a"}
    assert {named(sample)["factors"]["warp"] for _ in range(40)} == set(VALUES)
    for result in [*(named(planes(image)) for _ in range(10)), *named(planes(image).repeat(10, 1, 1, 1))]:
        assert overlap((result != result[:, :1, :1]).any(0), mask) == 1
    with pytest.warns(UserWarning, match="only labels"):
        assert torch.equal(RandomFactorAction(augmenter, "warp")(IMAGE), IMAGE)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"matrx": "a"}, "Did you mean 'matrix'"),
        ({"matrix": "z"}, "Unknown value"),
        ({"matrix": ["a", "b"]}, "2 values"),
        ({"matrix": torch.zeros(16)}, "tensor cannot hold"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(EdtError, match=message):
        action("matrix")({"image": BATCH, "factors": values})


@pytest.mark.parametrize("values", [(10, 20, 30), ("10", "20", "30")])
def test_numbers_come_back_in_the_type_they_were_given(values):
    transform = RandomFactorAction(handmade("matrix", values=values))
    for given in (20, 20.0, "20", np.int16(20), torch.tensor(20)):
        new = [
            transform({"image": IMAGE, "factors": {"matrix": given}})["factors"]["matrix"] for _ in range(30)
        ]
        assert {type(value) for value in new} == {type(given)}
        assert {int(value) for value in new} == {10, 20, 30}
    batch = transform(default_collate([{"image": IMAGE, "factors": {"matrix": 20}}] * 30))
    new = batch["factors"]["matrix"]
    assert (new.dtype, set(new.tolist())) == (torch.int64, {10, 20, 30})
    for image, value in zip(batch["image"], new, strict=True):
        if value != 20:
            assert torch.equal(image, transform.augmenter.apply(IMAGE, {"matrix": value}, {"matrix": 20}))
    with pytest.raises(EdtError, match="Unknown value of 'matrix': 7"):
        transform({"image": BATCH[:2], "factors": {"matrix": torch.tensor([10, 7])}})


def test_a_batch_draws_per_image_and_a_video_per_clip():
    transform = action("matrix")
    assert distinct(transform(BATCH)) > 2
    assert distinct(transform(tv_tensors.Image(BATCH))) > 2
    clip = transform(tv_tensors.Video(BATCH))
    assert type(clip) is tv_tensors.Video
    assert distinct(clip) == 1
    clips = transform(tv_tensors.Video(BATCH.view(8, 2, *IMAGE.shape)))
    assert torch.equal(clips[:, 0], clips[:, 1])
    assert distinct(clips) > 2
    assert (
        transform({"image": tv_tensors.Video(BATCH), "factors": {"matrix": "a"}})["factors"]["matrix"]
        in VALUES
    )
    assert transform(BATCH[:0]).shape == BATCH[:0].shape


def annotated():
    image, mask, box = square()
    return (
        tv_tensors.Image(planes(image)),
        tv_tensors.Mask(torch.from_numpy(mask).long() * (2**40 + 1)),
        tv_tensors.BoundingBoxes([box], format="XYXY", canvas_size=mask.shape, dtype=torch.float32),
        tv_tensors.KeyPoints([[15.5, 11.5]], canvas_size=mask.shape),
    )


@pytest.mark.parametrize("form", ["matrix", "gain"])
def test_other_families_leave_annotations_alone(form):
    sample = annotated()
    assert all(new is old for new, old in zip(action(form)(*sample)[1:], sample[1:], strict=True))


@pytest.mark.parametrize("form", ["warp", "object warp"])
def test_a_warp_moves_masks_boxes_and_keypoints(form):
    sample, shifts = annotated(), []
    for seed in range(8):
        result = image, mask, boxes, points = seeded(action(form), *sample, seed=seed)
        assert [type(new) for new in result] == [type(old) for old in sample]
        assert mask.unique().tolist() == [0, 2**40 + 1]
        assert overlap(mask, image[0] > 125) > 0.85
        np.testing.assert_allclose(boxes[0], bounds(image[0] > 60), atol=1.2)
        np.testing.assert_allclose(points[0], (image[0] > 125).nonzero().float().mean(0).flip(0), atol=0.5)
        shifts.append(float((points - sample[3]).abs().max()))
    assert max(shifts) > 2


def test_a_mask_is_mirrored_in_with_its_image():
    image, mask = (tv_tensors.wrap(each.roll(-12, -1), like=each) for each in annotated()[:2])
    for moved, moved_mask in (action("mirrored warp")(image, mask) for _ in range(10)):
        assert (moved_mask.bool() != (moved[0] > 125)).sum() < 8


def test_boxes_move_alike_in_every_format():
    image, _, boxes, _ = annotated()
    expected = seeded(action("warp"), image, boxes)[1]
    for box_format in ("XYWH", "CXCYWH"):
        moved = seeded(action("warp"), image, v2.ConvertBoundingBoxFormat(box_format)(boxes))[1]
        torch.testing.assert_close(v2.ConvertBoundingBoxFormat("XYXY")(moved), expected)


@pytest.mark.parametrize("box_format", ["CXCYWHR", "XYWHR", "XYXYXYXY"])
def test_oriented_boxes_turn_as_under_rotate(box_format):
    image = tv_tensors.Image(IMAGE)
    boxes = tv_tensors.BoundingBoxes([[18.0, 11, 12, 4, 10]], format="CXCYWHR", canvas_size=(24, 40))
    boxes = v2.ConvertBoundingBoxFormat(box_format)(boxes)
    sample = {"image": image, "boxes": boxes, "factors": {"turn": "level"}}
    moved = RandomFactorAction(turning(17), {"turn": "turned"})(sample)["boxes"]
    corners = v2.ConvertBoundingBoxFormat("XYXYXYXY")
    shifts = (corners(moved) - corners(v2.functional.rotate(boxes, 17))).view(4, 2)
    # A random warp also shifts everything by part of a pixel.
    assert shifts.abs().max() < 0.75
    assert shifts.std(0).max() < 0.01


def test_masks_follow_each_image_of_a_batch_and_each_clip():
    image, mask, boxes, _ = annotated()
    images, masks = image.repeat(12, 1, 1, 1), tv_tensors.Mask(mask.repeat(12, 1, 1))
    moved, moved_masks = action("warp", p=0.7)(images, masks)
    assert distinct(moved_masks) > 3
    assert all(
        overlap(each, picture[0] > 125) > 0.85 for picture, each in zip(moved, moved_masks, strict=True)
    )
    clip, clip_mask, clip_boxes = action("warp")(tv_tensors.Video(images), mask, boxes)
    assert overlap(clip_mask, clip[-1, 0] > 125) > 0.85
    np.testing.assert_allclose(clip_boxes[0], bounds(clip[0, 0] > 60), atol=1.2)
    with pytest.raises(EdtError, match="before they are collated"):
        action("warp")(images, boxes)
    with pytest.raises(EdtError, match="Make them equal"):
        action("warp")(image, tv_tensors.Mask(mask[:10]))


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("p", [0, 0.5, 1])
def test_autocast_changes_nothing(p, dtype, gradient):
    transform, images = action("curves and matrix", "gain", "warp", p=p), (BATCH[:8] / 255).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        result = seeded(transform, images.requires_grad_(gradient))
    assert result.dtype == dtype
    assert result.isfinite().all()
    assert torch.equal(result, seeded(transform, images))
    assert torch.equal(result, images) == (p == 0)


@pytest.mark.parametrize("form", FORMS)
def test_it_is_differentiable_in_the_image_and_keeps_no_graph_otherwise(form):
    images = (BATCH[:4] / 255).requires_grad_()
    action(form)(images).sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.abs().mean() > 0.1
    assert action(form)(images.detach()).grad_fn is None


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_never_needs_the_host(form):
    # A tensor on the meta device has no values, so any attempt to look at one fails.
    images = torch.empty(8, 3, 24, 40, dtype=torch.uint8, device="meta")
    result, masks = action(form, p=0.5)(images, tv_tensors.Mask(images[:, 0]))
    assert (result.device.type, result.shape, masks.shape) == ("meta", images.shape, (8, 24, 40))


def test_it_compiles_to_one_graph():
    transform = action("curves and matrix", "levelled", "table", "gain and offset", "warp", p=0.5)
    compiled = torch.compile(transform, backend="eager", fullgraph=True)
    result = seeded(compiled, BATCH / 255)
    torch.testing.assert_close(result, seeded(transform, BATCH / 255), atol=2 / 255, rtol=0)
    with pytest.raises(RuntimeError, match="before Normalize"):
        compiled(BATCH / 64)


def test_the_samplers_batch_returns_the_cells_that_it_made():
    augmenter = handmade("matrix", "curves", labels=("curves",))
    codes = torch.stack([torch.arange(16) % size for size in (2, 5, 5)], 1)
    images, cells = Sampler(augmenter, p=0.6).batch(BATCH, codes, torch.Generator().manual_seed(3))
    assert torch.equal(cells[:, ::2], codes[:, ::2])
    moved = cells[:, 1] != codes[:, 1]
    assert 0 < moved.sum() < 16
    expected = augmenter.family("matrix")(BATCH / 255, codes[:, 1], cells[:, 1]) * 255
    assert (images - expected)[moved].abs().max() < 1.5
    assert torch.equal(
        Sampler(augmenter, p=0.6).batch(BATCH, codes, torch.Generator().manual_seed(3))[0], images
    )
    assert (Sampler(augmenter).batch(BATCH)[1][:, ::2] == -1).all()
    with pytest.raises(EdtError, match=r"\(B, 3\) codes"):
        Sampler(augmenter).batch(BATCH, codes[:, :2])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("form", FORMS)
def test_on_a_gpu_only_the_first_batch_waits(form):
    transform, images = action(form, p=0.5), BATCH.cuda() / 255
    transform(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert transform(images).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not any(tensor.is_cuda for tensor in transform.augmenter.state_dict().values())


@pytest.mark.parametrize("given", [1, np.array(1), torch.tensor(1)])
def test_a_fraction_is_not_cut_short_because_a_whole_number_was_given(given):
    transform = RandomFactorAction(handmade("matrix", values=(0.5, 1, 1.5)))
    results = [transform({"image": IMAGE, "factors": {"matrix": given}}) for _ in range(30)]
    assert {float(result["factors"]["matrix"]) for result in results} == {0.5, 1, 1.5}
