"""Boxes, masks, keypoints, tags and numbers through FilledDataset and edt-fill."""

import numpy as np
import PIL.Image
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from pycocotools.coco import COCO
from torchvision import datasets, tv_tensors
from torchvision.models import detection
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import edt_augment as edt
from edt_augment.algebra import Factor, Grid
from edt_augment.augmenter import Augmenter
from edt_augment.commands import audit, fill
from edt_augment.demo import write_manifest
from edt_augment.families.warp import WarpFamily
from edt_augment.filled.drawing import encoded_mask, masks_of
from edt_augment.kernels.affine import warp_maps
from edt_augment.model.actions import Actions
from tests.benchmarks.handmade import colour, reader
from tests.commands.running import files, run, run_json
from tests.data.scenes import CAMERAS, SCENES, coco_json, write_coco, write_masks, write_yolo
from tests.data.swatches import read_swatch, recolouring, swatches

pytestmark = pytest.mark.filterwarnings(
    "ignore::edt_augment.EdtWarning", "ignore::DeprecationWarning:pycocotools"
)
WARPS = {
    "turn": ([[0.94, -0.34], [0.34, 0.94]], [0.1, 0.05]),
    "mirror": ([[-1.0, 0], [0, 1]], [0.0, 0]),
    "shift": ([[1.0, 0], [0, 1]], [0.63, 0]),
}
WRITERS = {"coco": write_coco, "masks": write_masks} | {
    kind: lambda folder, kind=kind: write_yolo(folder, kind) for kind in ("boxes", "polygons", "poses")
}


@torch.no_grad()
def cameras(form):
    """It was fitted with another label, which the objects must stand in for."""
    torch.manual_seed(0)
    factors = [Factor("scene", ("any",)), Factor("camera", ("a", "b"))]
    if form == "colour":
        family = colour(factors[1], 3, matrix=True)
    else:
        linear, shift = map(torch.tensor, WARPS[form])
        maps = warp_maps(torch.stack([torch.eye(2), linear]), torch.stack([0 * shift, shift]), None)
        family = WarpFamily(factors[1], 3, motion=["rotation"], border=[0.0]).set_maps(maps)
    grid = Grid(factors, np.array([[0, 0], [0, 1]]))
    return Augmenter(grid, ["scene"], Actions({1: family}, {1: reader(2, 3)}), 3)


def samples(path, form, transform=None, **options):
    images, table = edt.read_data(path)
    dataset = edt.FilledDataset(images, cameras(form), table, transform, **{"length": 24} | options)
    return [(*dataset[index], dataset.describe(index)) for index in range(len(dataset))]


def assert_marks_the_squares(image, target):
    """Each class is bright in a channel of its own."""
    bright = v2.functional.to_image(image).flatten(0, -3).float()
    bright = bright > 130
    if not isinstance(target, dict):
        marked = target[None] == torch.tensor([1, 2, 3])[:, None, None]
        assert (marked != bright).sum() <= 0.13 * bright.sum()
        return
    channels = target["labels"] - 1
    covered = torch.zeros_like(bright)
    for place, (channel, box) in enumerate(zip(channels, target["boxes"], strict=True)):
        left, top, right, bottom = (box + torch.tensor([-0.5, -0.5, 1.5, 1.5])).clamp(0).int()
        covered[channel, top:bottom, left:right] = True
        own = torch.zeros_like(bright[0])
        own[top:bottom, left:right] = bright[channel, top:bottom, left:right]
        assert (masks_to_boxes(own[None])[0] + torch.tensor([0, 0, 1, 1]) - box).abs().max() < 1.6
        if "masks" in target:
            assert (target["masks"][place].bool() != own).sum() <= 0.1 * own.sum() + 4
        if "keypoints" in target:
            marks = (
                target["visibility"][place] if "visibility" in target else target["keypoints"][place, :, 2]
            )
            assert all(own[round(y), round(x)] for x, y in target["keypoints"][place, marks > 0, :2].tolist())
    assert not (bright & ~covered).any()


def channelled(target, kind):
    """COCO's classes are numbered 1, 4 and 7."""
    return target | {"labels": (target["labels"] + 2) // 3} if kind == "coco" else target


def fill_into(out, data, form, capsys, *options):
    cameras(form).save(out.parent / "cameras.edt")
    return run_json(
        fill.main, capsys, data, out.parent / "cameras.edt", "--out", out, "--workers", 0, *options
    )


@pytest.mark.parametrize("form", WARPS)
@pytest.mark.parametrize("kind", WRITERS)
def test_annotations_follow_a_warp(kind, form, tmp_path):
    found = samples(WRITERS[kind](tmp_path), form)
    assert len({tuple(about["factors"].values()) for *_, about in found}) == 8
    for image, target, _ in found:
        assert_marks_the_squares(image, channelled(target, kind))


def test_the_check_of_annotations_can_fail(tmp_path):
    moved, still = (samples(write_yolo(tmp_path), form) for form in ("turn", "colour"))
    with pytest.raises(AssertionError):
        for (image, *_), (_, target, _) in zip(moved, still, strict=True):
            assert_marks_the_squares(image, target)


def test_without_a_warp_targets_are_torchvisions_own(tmp_path):
    path = write_coco(tmp_path)
    plain = datasets.CocoDetection(tmp_path / "train2017", path)
    theirs = datasets.wrap_dataset_for_transforms_v2(
        plain, target_keys=("boxes", "labels", "masks", "iscrowd")
    )
    for _, target, about in samples(path, "colour"):
        expected = theirs[plain.ids.index(100 - about["source"])][1]
        assert len(target["boxes"]) == len(target["masks"]) == len(SCENES[about["source"]].objects)
        assert all(
            torch.equal(target[key], torch.as_tensor(expected[key])) for key in expected.keys() - {"image_id"}
        )


@given(
    hnp.arrays(np.uint8, hnp.array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.integers(0, 1)),
    st.integers(1, 40),
)
def test_run_lengths_give_back_their_mask(pattern, zoom):
    mask = pattern.repeat(zoom, 0).repeat(zoom, 1)
    assert np.array_equal(masks_of([encoded_mask(mask)], mask.shape)[0], mask)


def test_a_warp_refuses_records_that_it_would_leave_behind(tmp_path):
    plain = datasets.CocoDetection(tmp_path / "train2017", write_coco(tmp_path))
    with pytest.raises(edt.EdtError, match="read_data"):
        edt.FilledDataset(plain, cameras("turn"), {"scene": ["any"] * 8, "camera": CAMERAS[::-1]})


def test_a_mirror_swaps_left_and_right_keypoints(tmp_path):
    for _, target, about in samples(write_coco(tmp_path), "mirror"):
        for points, marks in zip(target["keypoints"], target["visibility"], strict=True):
            if marks.any():
                assert points[0, 0] < points[1, 0]
                assert marks.tolist() == ([1, 2, 0] if about["generated"] else [2, 1, 0])


def test_every_entry_loses_the_objects_that_a_transform_drops(tmp_path):
    crop = v2.Pad((0, 0, 30, 0)), v2.CenterCrop((40, 28))
    transform = v2.Compose([*crop, v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes(), v2.ToImage()])
    found = samples(write_coco(tmp_path), "mirror", transform)
    assert any(0 < len(target["boxes"]) < len(SCENES[about["source"]].objects) for _, target, about in found)
    for image, target, _ in found:
        assert_marks_the_squares(image, channelled(target, "coco"))
        assert (
            target["iscrowd"].tolist() == (target["labels"] == 7).tolist()
            and type(target["labels"]) is torch.Tensor
        )


def test_a_detector_takes_masks_keypoints_and_empty_images(tmp_path):
    found = samples(write_coco(tmp_path), "turn", v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True)]))
    images, targets, _ = zip(*found[:8], strict=True)
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    model = detection.KeypointRCNN(
        backbone,
        min_size=40,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((10,),), ((1,),)),
        box_head=detection.faster_rcnn.TwoMLPHead(4 * 49, 8),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 8),
        keypoint_head=torch.nn.Identity(),
        keypoint_predictor=torch.nn.Conv2d(4, 3, 1),
    )
    assert not all(len(target["boxes"]) for target in targets)
    assert model(images, targets)["loss_keypoint"] > 0


@pytest.mark.parametrize("kind", ["polygons", "masks"])
def test_albumentations_moves_the_targets_too(kind, tmp_path):
    A = pytest.importorskip("albumentations")
    steps = [A.HorizontalFlip(p=1), A.Crop(0, 0, 30, 40)]
    transform = A.Compose(steps, bbox_params=A.BboxParams("pascal_voc") if kind == "polygons" else None)
    for image, target, _ in samples(WRITERS[kind](tmp_path), "mirror", transform, length=8):
        assert image.shape == (40, 30, 3)
        assert_marks_the_squares(image, torch.as_tensor(target) if kind == "masks" else target)


@pytest.mark.parametrize("form", ["turn", "shift"])
@pytest.mark.parametrize("kind", ["boxes", "mask"])
def test_a_datasets_own_targets_follow_a_warp(kind, form):
    def target(scene):
        boxes = (
            torch.tensor([[x, y, x + side, y + side] for _, x, y, side in scene.objects]).float().view(-1, 4)
        )
        points = torch.cat([boxes[:, :2] + 3, torch.ones(len(boxes), 1)], 1)[:, None]
        labels = torch.tensor([number + 1 for number, *_ in scene.objects], dtype=torch.int64)
        return {"boxes": boxes, "labels": labels, "keypoints": points} if kind == "boxes" else scene.mask

    items = [(scene.pixels, target(scene)) for scene in SCENES]
    dataset = edt.FilledDataset(items, cameras(form), {"scene": ["any"] * 8, "camera": CAMERAS}, length=16)
    for image, target in dataset:
        assert isinstance(target["boxes"] if kind == "boxes" else target, tv_tensors.TVTensor)
        assert_marks_the_squares(image, target)


@pytest.mark.parametrize("form", ["colour", "turn"])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_filled_set_reads_back_whole_and_marked(kind, form, tmp_path, capsys):
    (tmp_path / "set").mkdir()
    data, out = WRITERS[kind](tmp_path / "set"), tmp_path / "filled"
    summary = fill_into(out, data, form, capsys, "--per-cell", 2)
    assert (summary["real_images"], summary["generated_images"]) == (8, 4)
    assert run_json(audit.main, capsys, data)["cells"]["missing"] == 2
    result = run_json(audit.main, capsys, out)
    assert (result["images"], result["learned"], result["cells"]["missing"]) == (12, ["camera"], 0)
    images, table = edt.read_data(out)
    assert sum(str(mark).lower() == "true" for mark in table["generated"]) == 4 and not images.notes
    found = [sample for sample in samples(out, "colour", length=48) if not sample[2]["generated"]]
    assert any("generated" in str(images.path(about["source"])) or about["source"] > 7 for *_, about in found)
    for image, target, _ in found if form == "turn" else ():
        assert_marks_the_squares(image, channelled(target, kind))
    before = files(out)
    assert fill_into(out, data, form, capsys, "--per-cell", 2)["files_kept"] == 4 and files(out) == before


@pytest.mark.parametrize("form", ["colour", "turn"])
def test_pycocotools_loads_a_filled_file(form, tmp_path, capsys):
    content = coco_json()
    for image in content["images"]:
        image |= {"lens": image["camera"] * 2, "season": "dry"}
    path = write_coco(tmp_path, content)
    fill_into(tmp_path / "filled", path, form, capsys)
    old, new = COCO(path), COCO(tmp_path / "filled/annotations.json")
    assert (
        new.dataset["info"] == content["info"]
        and new.cats == old.cats
        and old.anns.items() <= new.anns.items()
    )
    assert len(new.anns) == len(new.dataset["annotations"])
    by_file = {image["file_name"]: image for image in new.imgs.values()}
    made = [image for image in new.imgs.values() if image["generated"]]
    assert len(made) == 2 and all((tmp_path / "filled" / name).is_file() for name in by_file)
    for image in made:
        source = by_file[image["source_image"]]
        assert image["camera"] != source["camera"] and image["season"] == "dry" and "lens" not in image
        for ours, theirs in zip(new.imgToAnns[image["id"]], old.imgToAnns[source["id"]], strict=True):
            assert abs(int(new.annToMask(ours).sum()) - ours["area"]) < 5
            assert (ours | {"id": theirs["id"], "image_id": source["id"]} == theirs) == (form == "colour")


def test_names_in_a_set_cannot_lead_out_of_the_output(tmp_path, capsys):
    folder = write_yolo(tmp_path / "deep/set")
    SCENES[1].save(tmp_path / "far")
    (folder / "list.txt").write_text(
        "".join(f"images/train/s{n}.png\n" for n in (0, 2, 6)) + "../../far/s1.png"
    )
    (folder / "data.yaml").write_text("train: list.txt\nnames: ['../../../x', '/tmp/y', '..']")
    before = files(tmp_path)
    fill_into(tmp_path / "a/filled", folder, "colour", capsys)
    assert {tuple(path.split("/")[:2]) for path in files(tmp_path).keys() - before} == {
        ("a", "filled"),
        ("a", "cameras.edt"),
    }
    assert yaml.safe_load((tmp_path / "a/filled/data.yaml").read_text())["names"][1] == "/tmp/y"


@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_a_filled_folder_holds_one_fill_and_spares_other_files(kind, tmp_path, capsys):
    data, out = WRITERS[kind](tmp_path / "set"), tmp_path / "filled"
    fill_into(tmp_path / "fresh", data, "colour", capsys)
    fill_into(out, data, "turn", capsys)
    arguments = data, tmp_path / "cameras.edt", "--workers", 0, "--out"
    assert "--force" in run(fill.main, capsys, *arguments, out, "--seed", 1)[2]
    fill_into(out, data, "colour", capsys, "--force")
    assert files(out) == files(tmp_path / "fresh")
    (out / "images/mine.png").write_text("mine")
    assert "mine.png' is not from edt-fill" in run(fill.main, capsys, *arguments, out, "--force")[2]
    assert "Choose a folder outside it" in run(fill.main, capsys, *arguments, data, "--force")[2]


def test_an_image_of_another_size_or_a_damaged_mask_is_named(tmp_path):
    content = coco_json()
    content["annotations"][1]["segmentation"]["size"] = [4, 4]
    with pytest.raises(edt.EdtError, match=r"s6.png.*id 8 is damaged"):
        samples(write_coco(tmp_path, content), "colour")
    path = write_coco(tmp_path)
    PIL.Image.new("RGB", (40, 56)).save(tmp_path / "train2017/s6.png")
    with pytest.raises(edt.EdtError, match=r"s6.png.*40 x 56 pixels.*56 x 40"):
        samples(path, "colour")


@pytest.mark.parametrize("label", ["dose", "marks", ("x", "y", "z")])
def test_numbers_and_tags_come_back_unchanged(label, tmp_path, capsys):
    images, table = swatches()
    rows = np.arange(len(images))
    hot = np.column_stack([rows % 2, rows % 3 == 0, rows > 15]).astype(int)
    typed = {
        "dose": [f"{row * 0.37 + 0.001:.4f}" for row in rows],
        **dict(zip("xyz", hot.T.tolist(), strict=True)),
    }
    typed["marks"] = [";".join(name for name, has in zip("xyz", row, strict=True) if has) for row in hot]
    names = [label] if isinstance(label, str) else label
    table = {"colour": table["colour"]} | {name: typed[name] for name in names}
    write_manifest(tmp_path, "train", images, table)
    recolouring(table, label).save(tmp_path / "colour.edt")
    dataset = edt.FilledDataset(images, tmp_path / "colour.edt", table)
    for image, target in dataset:
        row = read_swatch(image)[2]
        assert (
            target == float(typed["dose"][row]) if label == "dose" else target.tolist() == hot[row].tolist()
        )
    own = edt.FilledDataset(
        [(image, -row / 2) for row, image in enumerate(images)], tmp_path / "colour.edt", table
    )
    assert all(target == -read_swatch(image)[2] / 2 for image, target in own)

    arguments = tmp_path / "train.csv", tmp_path / "colour.edt", "--out", tmp_path / "filled", "--workers", 0
    assert run_json(fill.main, capsys, *arguments)["generated_images"]
    filled, columns = edt.read_data(tmp_path / "filled")
    for place, image in enumerate(filled):
        _, shade, row = read_swatch(image)
        assert [columns[name][place] or "" for name in table] == [
            shade,
            *(str(typed[name][row]) for name in names),
        ]


def test_an_empty_domain_is_read_from_its_image_and_marked(demo_folder, tmp_path, capsys):
    header, *rows = (demo_folder / "train.csv").read_text().splitlines()
    first, _, colour_name = rows[0].rpartition(",")
    (tmp_path / "gap.csv").write_text("\n".join([header, f"{first},", *rows[1::20]]))
    options = "--root", demo_folder, "--out", tmp_path / "filled", "--per-cell", 1, "--workers", 0
    run_json(fill.main, capsys, tmp_path / "gap.csv", demo_folder / "colour.edt", *options)
    columns = edt.read_data(tmp_path / "filled")[1]
    assert columns["colour"][0] == colour_name and columns["model_labelled"][:2].to_list() == ["colour", None]


@pytest.mark.parametrize("kind", ["coco", "boxes"])
def test_a_filled_set_keeps_the_patients_of_its_table(kind, tmp_path, capsys):
    (tmp_path / "set").mkdir()
    rows = (f"{scene.name}.png,{scene.camera},p{place // 2}\n" for place, scene in enumerate(SCENES))
    (side := tmp_path / "side.csv").write_text("file,camera,patient\n" + "".join(rows))
    fill_into(tmp_path / "filled", WRITERS[kind](tmp_path / "set"), "colour", capsys, "--table", side)
    columns = edt.read_data(tmp_path / "filled")[1]
    made = [pair for pair in zip(columns["source_image"], columns["patient"], strict=True) if pair[0]]
    assert made and all(patient == f"p{int(source[-5]) // 2}" for source, patient in made)
    assert run_json(audit.main, capsys, tmp_path / "filled")["learned"] == ["camera"]
