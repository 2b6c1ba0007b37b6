"""What the base class gives to any head, alone and around the invariant one."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from timm.data import resolve_model_data_config
from timm.models._hub import save_for_hf
from timm.optim import create_optimizer_v2
from torch import nn

import edt_augment as edt
from edt_augment import EdtError, GInvariantHead, Group, invariance_error
from edt_augment.swapping import SwappedModel
from edt_augment.swapping.backbone import class_count, feature_width
from tests.benchmarks.head_models import noisy_model, noisy_swap


class Probed(SwappedModel):
    """The least that a second kind of head can be: another linear layer on the pre-logits."""

    def __init__(self, backbone):
        super().__init__(backbone, nn.Sequential(nn.Linear(feature_width(backbone), class_count(backbone))))

    def settings(self):
        return {}

    @classmethod
    def rebuild(cls, backbone):
        return cls(backbone)

    def forward(self, x):
        return self.forward_head(self.forward_features(x))

    def forward_features(self, x):
        return self.backbone.forward_features(x)

    def forward_head(self, x, pre_logits=False):
        features = self.backbone.forward_head(x, pre_logits=True)
        return features if pre_logits else self.head(features)


def both(model, order, **options):
    if order == "invariant first":
        return Probed(GInvariantHead.swap(model, **options))
    return GInvariantHead.swap(Probed(model), **options)


either_order = pytest.mark.parametrize("order", ["invariant first", "invariant last"])


@either_order
def test_two_heads_are_invariant_and_still_a_timm_model(order):
    plain, images = noisy_model("test_vit"), torch.rand(2, 3, 32, 32)
    model = both(plain, order, group="hflip+rgb", pool="attention", mean=(0.1, 0.5, 0.3), std=0.25)
    assert type(model) is Probed
    assert invariance_error(model, images, "hflip+rgb") < 1e-5 < invariance_error(plain, images, "hflip+rgb")
    assert resolve_model_data_config(model)["mean"] == (0.1, 0.5, 0.3)
    assert model.get_submodule(model.pretrained_cfg["classifier"]) is model.get_classifier()
    assert (model.num_classes, model.head_hidden_size) == (5, plain.head_hidden_size)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(images), model(images))
    with pytest.raises(EdtError, match="already swapped"):
        GInvariantHead.swap(model)


def test_swapping_inside_copies_the_outer_head():
    outer = Probed(noisy_model("test_resnet"))
    model = GInvariantHead.swap(outer)
    assert torch.equal(model.head[0].weight, outer.head[0].weight)
    assert not set(model.parameters()) & set(outer.parameters())
    assert outer.backbone is outer.unswapped


@either_order
@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_the_optimiser_factory_sees_through_two_heads(name, order):
    def settings(model):
        groups = create_optimizer_v2(model, "adamw", weight_decay=0.05, layer_decay=0.75).param_groups
        found = {p: (group["weight_decay"], group["lr_scale"]) for group in groups for p in group["params"]}
        return [found[parameter] for parameter in model.parameters()]

    plain = noisy_model(name)
    assert settings(both(plain, order)) == [*settings(plain), (0.05, 1), (0, 1)]


def test_the_guards_name_the_whole_path():
    model = Probed(GInvariantHead.swap(noisy_model("test_resnet")))
    with pytest.raises(AttributeError, match=r"model\.backbone\.backbone\.fc"):
        _ = model.fc
    for name in ("fc", "head"):
        with pytest.raises(EdtError, match="reset_classifier"):
            setattr(model, name, nn.Linear(96, 2))


def reloaded(model, folder, **options):
    save_for_hf(model, folder, safe_serialization=True)
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **options).eval()


@pytest.mark.parametrize(
    ("name", "group", "pool"),
    [
        ("test_resnet", "rot90+rgb", "mean"),
        ("test_vit", "hflip", "attention"),
        ("test_convnext", Group.cyclic(3), "canonical"),
        ("test_resnet", Group([2 / 3 - np.eye(3)]), "mean"),
        ("test_resnet", "learned", "canonical"),
    ],
)
def test_timm_saves_and_loads_the_whole_model(name, group, pool, tmp_path):
    if group == "learned":
        augmenter = edt.load(Path(__file__).parents[1] / "files" / "version-1.edt")
        group = augmenter.orbit(augmenter.learned[-1])
    model = noisy_swap(noisy_model(name), group, pool, mean=(0.1, 0.5, 0.3), std=(0.2, 0.6, 0.4))
    images = torch.rand(2, 3, 32, 32)
    once = reloaded(model, tmp_path / "once")
    for loaded in (once, reloaded(once, tmp_path / "twice")):
        assert torch.equal(loaded(images), model(images))
        assert resolve_model_data_config(loaded) == resolve_model_data_config(model)
        assert loaded.get_submodule(loaded.pretrained_cfg["classifier"]) is loaded.get_classifier()


def test_training_on_one_view_of_a_learned_factor_survives_saving(tmp_path):
    augmenter = edt.load(Path(__file__).parents[1] / "files" / "version-1.edt")
    orbit, images = augmenter.orbit(augmenter.learned[0]), torch.rand(1, 3, 32, 32)
    model = GInvariantHead.swap(noisy_model("test_resnet"), orbit, mean=0, std=1, train_on_one_view=True)
    loaded, seen = reloaded(model, tmp_path).train(), []
    loaded.backbone.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    assert len(loaded(images.expand(40, -1, -1, -1))) == len(seen) == 40
    nearest = torch.cdist(torch.stack(seen).flatten(1), orbit(images)[0][0].flatten(1)).argmin(1)
    assert len(nearest.unique()) == orbit.size


@either_order
def test_timm_saves_and_loads_two_heads(order, tmp_path):
    model, images = both(noisy_model("test_resnet"), order), torch.rand(2, 3, 32, 32)
    assert torch.equal(reloaded(model, tmp_path)(images), model(images))


def test_a_saved_model_keeps_later_changes_and_takes_new_classes(tmp_path):
    model, images = GInvariantHead.swap(noisy_model("test_resnet")), torch.rand(2, 3, 32, 32)
    model.reset_classifier(3, "max")
    assert torch.equal(reloaded(model, tmp_path)(images), model(images))
    wider = reloaded(model, tmp_path, num_classes=7)
    assert wider(images).shape == (2, 7)
    assert torch.equal(wider.backbone.conv1[0].weight, model.backbone.conv1[0].weight)


def test_a_saved_model_never_loads_without_its_head(tmp_path):
    reloaded(GInvariantHead.swap(noisy_model("test_resnet")), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["architecture"] == "edt_augment.test_resnet"
    # As a timm that records no arguments would have saved it.
    del config["model_args"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(EdtError, match="repeat the swap"):
        timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
