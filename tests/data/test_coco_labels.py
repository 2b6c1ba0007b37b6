"""A COCO file's labels follow from its categories, whichever of them have objects."""

import json

import PIL.Image
import pytest

import edt_augment as edt


@pytest.mark.parametrize(("first", "label"), [("dog", 2), ("__background__", 1), ("animals", 1)])
def test_category_0_shifts_the_labels_only_if_it_is_a_class(first, label, tmp_path):
    PIL.Image.new("RGB", (32, 32), "red").save(tmp_path / "a.png")
    categories = [{"id": 0, "name": first}, {"id": 1, "name": "cat", "supercategory": "animals"}]
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 32, "height": 32, "colour": "red"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 9, 9]}],
        "categories": categories,
    }
    (tmp_path / "val.json").write_text(json.dumps(content))
    images, _ = edt.read_data(tmp_path / "val.json")
    assert 1 + images.annotations.label_offset == label
