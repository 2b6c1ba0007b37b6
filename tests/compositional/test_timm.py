"""A model with the head is still a timm model, and can be invariant too."""

import copy
import pickle

import pytest
import timm
import torch
import torchvision
from timm.models._hub import save_for_hf
from timm.optim import create_optimizer_v2

import edt_augment as edt
from tests.compositional.sites import idle_hook, swapped

SMALL = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_vit": {"img_size": 64},
    "test_mambaout": {},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "embed_dim": 12, "depths": (1, 1, 1, 1)},
    "deit_tiny_distilled_patch16_224": {"img_size": 64, "depth": 1},
}


def create(name="test_resnet"):
    return timm.create_model(name, num_classes=4, **SMALL[name])


def taught(model, size=(64, 64)):
    """After a few batches, and at full strength, so that the head's part shows in the logits."""
    hook = idle_hook()
    for _ in range(3):
        images, *_ = hook.fill((torch.rand(4, 3, *size), torch.arange(4), {"site": torch.arange(4) % 3}))
        logits = model.train()(images)
        (logits.sum() + hook.loss(model, logits)).backward()
    model.head.strength.fill_(1)
    return model.eval()


@pytest.mark.parametrize("name", SMALL)
def test_timms_interface_is_kept(name):
    original = create(name).eval()
    model, images = swapped(original), torch.rand(3, 3, 64, 64)
    assert torch.equal(model(images), original(images))
    assert model.num_classes == 4 and model.pretrained_cfg["mean"] == original.pretrained_cfg["mean"]
    assert len(create_optimizer_v2(model, "adamw", lr=0.1, layer_decay=0.8).param_groups) > 2
    if name != "test_mambaout":
        model.set_grad_checkpointing()
    logits = taught(model)(images)
    assert not torch.allclose(logits, model.backbone(images))
    features = model.forward_features(images)
    torch.testing.assert_close(model.forward_head(features), logits)
    assert model.forward_head(features, pre_logits=True).shape == (3, model.head_hidden_size)
    torch.testing.assert_close(
        torch.cat([model(image[None]) for image in images]), logits, atol=1e-3, rtol=1e-3
    )


def test_it_reads_the_two_stages_before_the_last():
    assert swapped(timm.create_model("resnet10t")).taps.stages == {"layer2": 128, "layer3": 256}
    assert swapped(torchvision.models.resnet18()).taps.stages == {"layer2": 128, "layer3": 256}
    assert swapped(create("test_vit")).taps.stages == {}


@pytest.mark.parametrize("name", ["mvitv2_tiny", "twins_svt_small", "coat_lite_tiny", "hrnet_w18_small"])
def test_stages_that_timm_lists_wrongly_are_left_out(name):
    with torch.device("meta"):
        model = swapped(timm.create_model(name, num_classes=4).eval())
        assert model(torch.empty(2, 3, 224, 224)).shape == (2, 4)


def test_copies_and_saved_models_predict_alike(tmp_path):
    model, images = taught(swapped(create())), torch.rand(2, 3, 64, 64)
    save_for_hf(model, tmp_path)
    loaded = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded):
        torch.testing.assert_close(other(images), model(images))


def test_a_new_classifier_gets_a_new_head():
    model, images = taught(swapped(create())), torch.rand(2, 3, 64, 64)
    model.reset_classifier(7)
    assert model(images).shape == (2, 7) and model.head.strength == 0
    model.reset_classifier(0)
    assert model(images).shape == (2, model.num_features)
    with pytest.raises(edt.EdtError, match="num_classes"):
        swapped(model.backbone)


@pytest.mark.parametrize("size", [(32, 32), (32, 64)])
@pytest.mark.parametrize(
    "options",
    [{}, {"pool": "attention"}, {"pool": "canonical"}, {"chunk_size": 3}, {"chunk_size": 16}],
    ids=str,
)
@pytest.mark.parametrize("invariant_first", [True, False])
def test_with_the_invariant_head_it_is_exactly_invariant(invariant_first, options, size):
    if invariant_first:
        model = swapped(edt.GInvariantHead.swap(create(), "rot90+hflip", **options))
    else:
        model = edt.GInvariantHead.swap(swapped(create()), "rot90+hflip", **options)
    images, close = torch.rand(5, 3, *size), {"atol": 1e-3, "rtol": 1e-3}
    logits = taught(model, size)(images)
    assert not torch.allclose(logits, model.backbone(images))
    torch.testing.assert_close(model(images.rot90(1, (2, 3)).flip(3)), logits, **close)
    torch.testing.assert_close(model(images[3:4]), logits[3:4], **close)
    torch.testing.assert_close(model.forward_head(model.forward_features(images)), logits, **close)


def test_it_compiles_to_one_graph():
    model, images = taught(swapped(create())), torch.rand(2, 3, 64, 64)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(images), model(images))
    taught(compiled)
    assert model.head.probe.steps == 6


def test_onnx_gives_the_same_logits_at_any_batch_size(tmp_path):
    import onnxruntime

    model, path = taught(swapped(create())), str(tmp_path / "model.onnx")
    torch.onnx.export(model, (torch.rand(2, 3, 64, 64),), path, dynamic_shapes=({0: "batch"},), dynamo=True)
    session, images = onnxruntime.InferenceSession(path), torch.rand(5, 3, 64, 64)
    (logits,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(images), atol=1e-3, rtol=1e-3)
