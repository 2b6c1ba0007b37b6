"""A fixed target, and the manual's recipes. The manual's own example exports to ONNX."""

import pickle
import sys
from pathlib import Path
from types import ModuleType

import albumentations as A
import cv2
import numpy as np
import pytest
import torch

from edt_augment import EdtError
from edt_augment import albumentations as edt_albumentations
from edt_augment.torchvision import RandomFactorAction
from tests.test_docs import ROOT, examples
from tests.transforms.pictures import handmade, noise, planes

IMAGES = (
    np.stack([noise(seed=seed) for seed in range(8)]) * np.random.default_rng(0).random((8, 1, 1, 3))
).astype(np.uint8)


@pytest.mark.parametrize("form", ["levelled", "warp", "network"])
def test_a_fixed_target_gives_what_apply_gives(form):
    augmenter = handmade(form)
    target = {form: augmenter.read(IMAGES[0])[form]}
    expected = augmenter.apply(IMAGES, target)
    assert (expected[0] == IMAGES[0]).all() and (expected != IMAGES).any()
    transform = RandomFactorAction(augmenter, target)
    replaying = A.ReplayCompose([edt_albumentations.RandomFactorAction(augmenter, target)])
    for image, wanted in zip(IMAGES, expected, strict=True):
        first = replaying(image=image, mask=image[..., 0])
        again = A.ReplayCompose.replay(first["replay"], image=image)
        assert all(np.array_equal(it, wanted) for it in (transform(image), first["image"], again["image"]))
    assert (transform(planes(IMAGES)).int() - planes(expected)).abs().max() <= 1


def test_a_fixed_factor_beside_a_drawn_one_stays_typical():
    augmenter, source = handmade("warp", "matrix"), {"warp": "a", "matrix": "a"}
    transform = RandomFactorAction(augmenter, {"warp": "b", "matrix": ["c", "d"]})
    for _ in range(4):
        result = transform({"image": IMAGES[0], "factors": source})
        assert np.array_equal(result["image"], augmenter.apply(IMAGES[0], result["factors"], source))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_holds_the_action_and_not_one_result(tmp_path):
    transform, images = RandomFactorAction(handmade("matrix"), {"matrix": "b"}), planes(IMAGES) / 255
    traced = torch.jit.trace(transform, images[:4], check_trace=False)
    assert torch.allclose(traced(images[4:]), transform(images[4:]), atol=1e-5)
    with pytest.raises(EdtError, match="dynamo=True"):
        torch.onnx.export(transform, images, tmp_path / "a.onnx", dynamo=False)


def recipe(word, monkeypatch, folder):
    """The module that the manual's example with this word makes."""
    monkeypatch.chdir(folder)
    module = ModuleType("recipe")
    monkeypatch.setitem(sys.modules, "recipe", module)
    first, *others = examples(ROOT / "docs/pipelines.md")
    exec(first + next(example for example in others if word in example), vars(module))
    return module


def test_the_timm_recipe_changes_what_the_loader_gives(demo_folder, monkeypatch):
    loader = recipe("create_loader", monkeypatch, demo_folder).loader_train
    # The first images are all red circles.
    strongest = {int(loader.dataset[row][0].sum((1, 2)).argmax()) for row in range(30)}
    assert strongest == {0, 1, 2}


class CachingDataset:
    """As in Ultralytics, it gives a BGR array that it keeps, and two sizes."""

    def __init__(self, folder):
        self.image = cv2.imread(str(Path(folder, "00000.png")))

    def load_image(self, i, rect_mode=True):
        return self.image, (32, 32), (32, 32)


class StandInTrainer:
    def build_dataset(self, img_path, mode="train", batch=None):
        return CachingDataset(img_path)


def test_the_ultralytics_recipe_changes_bgr_images_for_training_only(demo_folder, monkeypatch):
    module = recipe("load_image", monkeypatch, demo_folder)
    trainer = type("Trainer", (module.Changing, StandInTrainer), {})()

    def colours(dataset):
        images = [dataset.load_image(0)[0][..., ::-1] for _ in range(40)]
        return {module.action.augmenter.read(image)["colour"] for image in images}

    dataset = trainer.build_dataset("train")
    assert colours(dataset) == {"red", "yellow", "green", "blue", "purple"}
    assert np.array_equal(dataset.image, CachingDataset("train").image)
    assert colours(trainer.build_dataset("train", "val")) == {"red"}
    assert len(colours(pickle.loads(pickle.dumps(dataset)))) == 5
