"""Tiny scenes of marked squares, saved as COCO, YOLO and mask folders."""

import json
from dataclasses import dataclass

import numpy as np
import PIL.Image
from pycocotools import mask as run_lengths

HEIGHT, WIDTH = 40, 56
NAMES = ["car", "bike; small", "no"]
# Camera "b" never sees the third class, nor "a" the second. Each has an image with no object.
CONTENTS = [
    ("a", [0]),
    ("a", [0, 0]),
    ("a", [2, 0]),
    ("a", [2]),
    ("a", []),
    ("b", [0]),
    ("b", [1, 0]),
    ("b", []),
]


@dataclass
class Scene:
    name: str
    camera: str
    objects: list  # class, left, top, side

    @property
    def mask(self):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for number, left, top, side in self.objects:
            mask[top : top + side, left : left + side] = number + 1
        return mask

    @property
    def pixels(self):
        """Class `k` is bright in channel `k`."""
        return np.where(self.mask[..., None] == [1, 2, 3], 240, 20).astype(np.uint8)

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(self.pixels).save(folder / f"{self.name}.png")


SCENES = [
    Scene(f"s{row}", camera, [(number, 12 + 20 * place, 12 + row, 10) for place, number in enumerate(held)])
    for row, (camera, held) in enumerate(CONTENTS)
]
OBJECTS = [[NAMES[number] for number in held] for _, held in CONTENTS]
CAMERAS = [camera for camera, _ in CONTENTS]


def corners(left, top, side):
    return [left, top, left + side, top, left + side, top + side, left, top + side]


def coco_json():
    """Class 0 has polygons and keypoints, class 1 compressed runs, and class 2 is a crowd with plain runs."""
    images, annotations = [], []
    for row, scene in enumerate(SCENES):
        image = {"id": 100 - row, "file_name": f"{scene.name}.png", "width": WIDTH, "height": HEIGHT}
        images.append(image | {"license": row % 3, "camera": scene.camera})
        for number, left, top, side in scene.objects:
            mask = np.asfortranarray(Scene("", "", [(0, left, top, side)]).mask)
            changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=1))
            shapes = [
                [corners(left, top, side)],
                {"size": [HEIGHT, WIDTH], "counts": run_lengths.encode(mask)["counts"].decode()},
                {"size": [HEIGHT, WIDTH], "counts": np.diff(changes, prepend=0).tolist()},
            ]
            record = {"id": len(annotations) + 1, "image_id": image["id"], "category_id": 3 * number + 1}
            record |= {"bbox": [left, top, side, side], "area": side**2, "iscrowd": int(number == 2)}
            points = {"keypoints": [left + 2, top + 2, 2, left + 7, top + 2, 1, 0, 0, 0], "num_keypoints": 2}
            annotations.append(record | {"segmentation": shapes[number]} | (points if number == 0 else {}))
    categories = [{"id": 3 * number + 1, "name": name} for number, name in enumerate(NAMES)]
    categories[0]["keypoints"] = ["left_lamp", "right_lamp", "roof"]
    return {
        "info": {"year": 2020},
        "images": images,
        "annotations": annotations[::-1],
        "categories": categories,
    }


def write_coco(folder, content=None):
    for scene in SCENES:
        scene.save(folder / "train2017")
    (folder / "annotations").mkdir(exist_ok=True)
    path = folder / "annotations/instances_train2017.json"
    path.write_text(json.dumps(content or coco_json()))
    return path


def write_cameras(path):
    path.write_text("file,camera\n" + "".join(f"{it.name}.png,{it.camera}\n" for it in SCENES[::-1]))
    return path


def write_yolo(folder, kind="boxes"):
    """The last scene has no label file, and the set has one more image for validation."""
    for part, scene in [*(("train", it) for it in SCENES), ("val", Scene("v", "a", SCENES[0].objects))]:
        scene.save(folder / "images" / part)
        lines = []
        for number, left, top, side in scene.objects:
            box = [left + side / 2, top + side / 2, side, side]
            values = np.reshape(corners(left, top, side) if kind == "polygons" else box, (-1, 2)) / [
                WIDTH,
                HEIGHT,
            ]
            pose = [(left + 2) / WIDTH, (top + 2) / HEIGHT, 2, 0, 0, 0] * (kind == "poses")
            lines.append(" ".join(map(str, [number, *values.ravel().round(7), *pose])) + "\n")
        (folder / "labels" / part).mkdir(parents=True, exist_ok=True)
        if scene is not SCENES[-1]:
            (folder / "labels" / part / f"{scene.name}.txt").write_text("".join(lines))
    pose = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n" * (kind == "poses")
    (folder / "data.yaml").write_text(
        f"train: images/train\nval: images/val\ntest:\nnames: [{', '.join(NAMES)}]\n{pose}"
    )
    write_cameras(folder / "metadata.csv")
    return folder


def write_masks(folder):
    (folder / "masks").mkdir(parents=True)
    for scene in SCENES:
        scene.save(folder / "images")
        mask = PIL.Image.fromarray(scene.mask)
        mask.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
        mask.save(folder / "masks" / f"{scene.name}_mask.png")
    (folder / "classes.txt").write_text("\n".join(["background", *NAMES]))
    write_cameras(folder / "metadata.csv")
    return folder


def write_demo_coco(folder):
    """`train.json`: some of the demo's training images, with a box round each shape."""
    rows = [line.split(",") for line in (folder / "train.csv").read_text().splitlines()[1::20]]
    shapes = sorted({shape for _, shape, _ in rows})
    content = {"images": [], "annotations": []}
    for number, (file, shape, colour) in enumerate(rows, 1):
        left, top, right, bottom = PIL.Image.open(folder / file).getbbox()
        box = {"category_id": shapes.index(shape) + 1, "bbox": [left, top, right - left, bottom - top]}
        content["images"].append(
            {"id": number, "file_name": file, "width": 32, "height": 32, "colour": colour}
        )
        content["annotations"].append({"id": number, "image_id": number, **box})
    content["categories"] = [{"id": number, "name": shape} for number, shape in enumerate(shapes, 1)]
    (folder / "train.json").write_text(json.dumps(content))
