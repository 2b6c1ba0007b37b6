import json
import shutil

import numpy as np
import PIL.Image
import pytest

import edt_augment as edt
from edt_augment import EdtError
from tests.data.scenes import (
    CAMERAS,
    OBJECTS,
    SCENES,
    coco_json,
    write_cameras,
    write_coco,
    write_masks,
    write_yolo,
)

pytestmark = pytest.mark.filterwarnings("ignore::edt_augment.EdtWarning")


def read(path, **options):
    images, table = edt.read_data(path, **options)
    columns = {
        name: column if isinstance(column, list) else column.to_list() for name, column in table.items()
    }
    return images, columns


def classes_in(columns):
    return [sorted(names) for names in columns["objects"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_coco_file_gives_its_own_fields_and_objects(encoding, tmp_path):
    content = coco_json()
    for image in content["images"]:
        image["attributes"] = {"sky": "clear", "speed": float("nan")}
    write_coco(tmp_path).write_text(json.dumps(content, indent=1), encoding)
    images, columns = read(tmp_path)
    assert list(columns) == ["camera", "attributes.sky", "attributes.speed", "objects"]
    assert columns["camera"] == CAMERAS and classes_in(columns) == list(map(sorted, OBJECTS))
    assert images[0].shape == (40, 56, 3) and not images.notes


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"image_id": 7}, "annotation with id 9 is damaged: no image has its image_id, 7"),
        ("annotations", {"category_id": 2}, "id 9 is damaged: no category"),
        ("annotations", {"bbox": [1, 2, 3]}, "id 9 is damaged: its bbox"),
        ("annotations", {"bbox": [1, 2, None, 4]}, r"id 9 is damaged.*bbox\[2\]"),
        ("annotations", {"bbox": [9, 9, -3, 4]}, "id 9, .* in 's6.png', has a negative size"),
        ("annotations", {"segmentation": [[1, 2, 3]]}, "id 9 is damaged: its polygons"),
        ("images", {"id": 99}, "Two images .* have the id 99"),
        ("images", {"file_name": ""}, "Image 100 .* no usable file_name"),
        ("images", {"width": "wide"}, r"images\[0\].width"),
    ],
)
def test_damage_in_a_coco_file_is_named(part, change, message, tmp_path):
    content = coco_json()
    content[part][0] |= change
    with pytest.raises(EdtError, match=message):
        read(write_coco(tmp_path, content))


def test_a_coco_file_that_is_cut_short_is_named(tmp_path):
    path = write_coco(tmp_path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(EdtError, match=r"instances_train2017.json is damaged or cut short .*line 1"):
        read(path)


def test_missing_images_and_stray_boxes_are_named_but_rounding_is_no_fault(tmp_path):
    content = coco_json()
    content["annotations"][0]["bbox"] = [-0.4, 30, 56.9, 10.6]
    content["annotations"][1]["bbox"] = [50, 30, 20, 5]
    path = write_coco(tmp_path, content)
    (tmp_path / "train2017/s3.png").unlink()
    with pytest.warns(edt.EdtWarning):
        images, _ = read(path)
    assert images.notes == (
        "1 box reaches outside its image: the annotation with id 8, [50, 30, 20, 5] in 's6.png', "
        "which is 56 x 40.",
        "1 image was not found: 's3.png'.",
    )


@pytest.mark.parametrize(
    ("title", "key"),
    [
        ("image_id", "{id}"),
        ("image_id", "{name}"),
        ("photo", "C:\\data\\train2017\\{name}.PNG"),
        ("file", "train2017/{name}.png"),
    ],
)
def test_a_side_table_is_joined_on_a_name_or_an_id(title, key, tmp_path):
    rows = [f"{row % 2};{key.format(id=100 - row, name=scene.name)}" for row, scene in enumerate(SCENES)]
    (tmp_path / "side.csv").write_text("\n".join([f"site;{title}", *rows[:0:-1], rows[1]]))
    images, columns = read(write_coco(tmp_path), table=tmp_path / "side.csv")
    assert columns["site"] == [None, *"1010101"] and title not in columns
    assert images.notes == ("1 image has no row in side.csv: 's0.png'.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,site\ns0.png,x\ns0.png,y", "2 rows for 'images/train/s0.png'"),
        ("file,site\nv.png,x", "'v.png' could be 'images/train/v.png' or 'images/val/v.png'"),
        ("file,site\nval/s0.png,x", "No column of side.csv names the images"),
    ],
)
def test_an_unclear_join_is_refused(text, message, tmp_path):
    shutil.copy(write_yolo(tmp_path) / "images/val/v.png", tmp_path / "images/train")
    (tmp_path / "side.csv").write_text(text)
    with pytest.raises(EdtError, match=message):
        read(tmp_path, table=tmp_path / "side.csv")


@pytest.mark.parametrize("kind", ["boxes", "polygons", "poses"])
def test_a_yolo_set_keeps_its_split_and_its_images_without_labels(kind, tmp_path):
    _, columns = read(write_yolo(tmp_path, kind))
    assert columns == {
        "split": ["train"] * 8 + ["val"],
        "objects": [*OBJECTS, ["car"]],
        "camera": [*CAMERAS, None],
    }


@pytest.mark.parametrize(
    "entry", ["../images/train", "/home/ada/set/images/train", "list.txt", "[images/train]"]
)
def test_yolo_images_are_found_however_the_settings_name_them(entry, tmp_path):
    folder = write_yolo(tmp_path / "set")
    (folder / "list.txt").write_text("".join(f"data/images/train/{it.name}.png\r\n" for it in SCENES))
    (folder / "data.yaml").write_text(f"path: ../datasets/x\ntrain: {entry}\nnames:\n  0: x\n  1: y\n  2: 3")
    images, columns = read(folder / "data.yaml")
    assert columns["objects"][2] == ["3", "x"] and columns["camera"] == CAMERAS and not images.notes


def test_a_yaml_file_that_is_no_text_matters_only_if_it_is_the_sets_own(tmp_path):
    (write_yolo(tmp_path) / "._data.yaml").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    assert read(tmp_path)[1]["split"] == ["train"] * 8 + ["val"]
    (tmp_path / "._data.yaml").replace(tmp_path / "data.yaml")
    with pytest.raises(EdtError, match=r"data\.yaml holds a NUL"):
        read(tmp_path)


def test_labels_may_lie_beside_their_images(tmp_path):
    write_yolo(tmp_path / "set")
    for kind in ("images", "labels"):
        shutil.copytree(tmp_path / "set" / kind / "train", tmp_path / "flat/north", dirs_exist_ok=True)
    (tmp_path / "flat/classes.txt").write_text("x\r\ny\r\nz\r\n\r\n", "utf-8-sig")
    _, columns = read(tmp_path / "flat", layout="site")
    assert columns["objects"][2] == ["z", "x"] and columns["site"] == ["north"] * 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 .5 .5 .1 .1", "No class has the number 3"),
        ("0 28 20 10 10", "not in pixels"),
        ("0 .5 .5 .1 nan", "as fractions"),
        ("0 0,5 0,5 0,1 0,1", "must hold numbers"),
        ("0 .5 .5 .1 .1 .2 .2 2", "kpt_shape"),
    ],
)
def test_a_damaged_yolo_line_is_named(line, message, tmp_path):
    (write_yolo(tmp_path) / "labels/train/s1.txt").write_text(f"0 .5 .5 .1 .1\n{line}")
    with pytest.raises(EdtError, match=f"Line 2 of .*s1.txt.*{message}"):
        read(tmp_path)


def test_yolo_labels_outside_or_without_their_image_are_named(tmp_path):
    (write_yolo(tmp_path) / "labels/train/s1.txt").write_text("0 .9 .5 .201 .1\n0 .9 .5 .4 .1")
    (tmp_path / "images/train/s2.png").unlink()
    outside, stray = read(tmp_path)[0].notes[:2]
    assert outside.startswith("1 box reaches outside its image: line 2 of") and "s1.txt" in outside
    assert stray.startswith("1 label file has no image") and "s2.txt" in stray


def test_a_mask_folder_gives_each_images_classes(tmp_path):
    (write_masks(tmp_path) / "masks/s0_mask.png").unlink()
    images, columns = read(tmp_path)
    assert classes_in(columns) == [sorted(set(names)) for names in OBJECTS[1:]]
    assert columns["camera"] == CAMERAS[1:]
    assert images.notes == ("1 image has no mask, and is left out: 'images/s0.png'.",)


@pytest.mark.parametrize(
    ("values", "suffix", "expected"),
    [
        ([0, 255, 255, 255], "png", ["255"]),
        ([0, 255, 255, 255], "jpg", ["255"]),
        ([0, 4, 9, 255], "png", ["4"]),
        ([[0, 0, 0], [255, 0, 0], [0, 9, 0], [0, 0, 9]], "png", ["#000009", "#ff0000"]),
    ],
)
def test_masks_may_be_binary_coloured_or_mark_pixels_to_ignore(values, suffix, expected, tmp_path):
    (tmp_path / "labels").mkdir()
    for scene in SCENES:
        scene.save(tmp_path / "images")
        PIL.Image.fromarray(np.uint8(values)[scene.mask]).save(tmp_path / f"labels/{scene.name}.{suffix}")
    _, columns = read(tmp_path, table=write_cameras(tmp_path / "side.csv"))
    assert columns["objects"][2] == expected and columns["objects"][4] == []


def test_a_mask_folder_keeps_its_images_for_validation_apart(tmp_path):
    voc = write_masks(tmp_path / "voc")
    for part in ("train", "val"):
        for kind in ("images", "masks"):
            shutil.copytree(voc / kind, tmp_path / f"parts/{part}_{kind}")
    assert read(tmp_path / "parts")[1]["split"] == ["train_images"] * 8 + ["val_images"] * 8
    (voc / "ImageSets/Segmentation").mkdir(parents=True)
    (voc / "ImageSets/Segmentation/train.txt").write_text("s0\ns2\n", "utf-8-sig")
    assert read(voc)[1]["split"][:3] == ["train", "val", "train"]


def test_smoothed_edges_are_no_classes(tmp_path):
    (write_masks(tmp_path) / "classes.txt").write_text("polyp")
    PIL.Image.linear_gradient("L").save(tmp_path / "masks/s0_mask.png")
    assert read(tmp_path)[1]["objects"][:2] == [["polyp"], []]


def test_a_manifest_may_name_masks(tmp_path):
    rows = "".join(f"images/{it.name}.png,masks/{it.name}_mask.png,{it.camera}\n" for it in SCENES)
    (write_masks(tmp_path) / "train.csv").write_text("image,mask,camera\n" + rows)
    assert read(tmp_path / "train.csv")[1]["objects"][6] == ["car", "bike; small"]
    assert list(read(tmp_path / "train.csv", ignore=["mask"])[1]) == ["camera"]


def test_a_layout_may_take_images_and_masks_for_domains(tmp_path):
    write_masks(tmp_path / "north")
    assert read(tmp_path, layout="site")[1]["objects"][0] == ["1"]
    assert set(read(tmp_path, layout="_/kind")[1]["kind"]) == {"images", "masks"}
