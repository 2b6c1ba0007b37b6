"""What the base class gives to any head, alone and around the invariant one."""

import copy
import pickle

import pytest
import torch
from timm.data import resolve_model_data_config
from timm.optim import create_optimizer_v2
from torch import nn

from edt_augment import EdtError, GInvariantHead, invariance_error
from edt_augment.swapping import SwappedModel
from edt_augment.swapping.backbone import class_count, feature_width
from tests.benchmarks.head_models import noisy_model


class Probed(SwappedModel):
    """The least that a second kind of head can be: another linear layer on the pre-logits."""

    def __init__(self, backbone):
        super().__init__(backbone, nn.Sequential(nn.Linear(feature_width(backbone), class_count(backbone))))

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
