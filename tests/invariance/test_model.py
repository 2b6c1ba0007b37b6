"""A swapped model inside timm's and torch's own machinery."""

import copy
import pickle

import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from timm.data import Mixup, resolve_model_data_config
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV3

from edt_augment.invariance import GInvariantHead, Group, invariance_error
from edt_augment.invariance.pooling import POOLS
from tests.benchmarks.head_models import awkward_images, noisy_model, noisy_swap
from tests.invariance import stored

ALL = "rot90+hflip+rgb"
every_pool = pytest.mark.parametrize("pool", POOLS)


def two_blocks():
    """Tracing takes time for each layer."""
    return noisy_model("test_resnet", layers=(1, 1, 0, 0), channels=(32,) * 4, stem_type="")


def settings(model, **options):
    names = {parameter: name.removeprefix("backbone.") for name, parameter in model.named_parameters()}
    groups = create_optimizer_v2(model, "adamw", weight_decay=0.05, **options).param_groups
    return {
        names[p]: (group["weight_decay"], group.get("lr_scale")) for group in groups for p in group["params"]
    }


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
@pytest.mark.parametrize("options", [{}, {"layer_decay": 0.75}])
def test_the_optimiser_factory_treats_the_backbone_as_before(name, options):
    model = noisy_model(name)
    swapped = settings(GInvariantHead.swap(model, pool="attention"), **options)
    assert swapped.pop("head.attention") == (0.05, 1.0 if options else None)
    assert swapped == settings(model, **options)


def test_data_config():
    model = timm.create_model("test_vit")
    assert resolve_model_data_config(GInvariantHead.swap(model)) == resolve_model_data_config(model)


@every_pool
def test_training_with_mixup_ema_checkpointing_and_autocast(pool):
    model = GInvariantHead.swap(noisy_model("test_vit"), pool=pool, num_classes=4).train()
    model.set_grad_checkpointing()
    assert model.backbone.grad_checkpointing
    ema, optimiser = ModelEmaV3(model, decay=0.5), create_optimizer_v2(model, "adamw", lr=1e-3)
    images, labels = Mixup(num_classes=4)(torch.randn(4, 3, 32, 32), torch.arange(4))
    losses = []
    for _ in range(6):
        with torch.autocast("cpu"):
            losses.append(SoftTargetCrossEntropy()(model(images), labels))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
        ema.update(model)
    assert losses[-1] < losses[0]
    # A parameter without a gradient would stop DistributedDataParallel.
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert invariance_error(ema.module, images) < 1e-5


@every_pool
@pytest.mark.parametrize("training", [False, True])
def test_saving_in_one_mode_and_loading_in_the_other(pool, training):
    saved = noisy_swap(noisy_model("test_resnet"), ALL, pool).train(training)
    fresh = GInvariantHead.swap(timm.create_model("test_resnet"), ALL, pool, num_classes=5).train(
        not training
    )
    fresh.load_state_dict(safetensors.torch.load(safetensors.torch.save(saved.state_dict())))
    images = torch.rand(1, 3, 32, 32)
    for other in (fresh, copy.deepcopy(saved), pickle.loads(pickle.dumps(saved))):
        assert torch.equal(other.eval()(images), saved.eval()(images))


def test_reset_classifier_keeps_dtype_and_mode():
    model = GInvariantHead.swap(noisy_model("test_resnet")).double()
    model.reset_classifier(3)
    assert model.num_classes == model.get_classifier().out_features == 3
    assert model(torch.rand(1, 3, 32, 32).double()).dtype == torch.float64
    assert not any(module.training for module in model.modules())


def test_reset_classifier_takes_another_pool():
    model = GInvariantHead.swap(noisy_model("test_resnet"), pool="attention").double()
    model.reset_classifier(3, "catavgmax")
    images = torch.rand(2, 3, 32, 32).double()
    assert model.forward_head(model.forward_features(images), pre_logits=True).shape == (2, 192)
    assert model(images).shape == (2, 3)


@pytest.mark.parametrize("group", [ALL, Group.cyclic(3)])
def test_building_on_the_meta_device(group):
    saved, images = (
        GInvariantHead.swap(noisy_model("test_resnet"), group, "canonical"),
        torch.rand(4, 3, 32, 32),
    )
    with torch.device("meta"):
        fresh = GInvariantHead.swap(timm.create_model("test_resnet", num_classes=5), group, "canonical")
    fresh.to_empty(device="cpu").load_state_dict(saved.state_dict())
    assert torch.equal(fresh.eval()(images), saved(images))


@pytest.mark.parametrize("wrap", [ModelEmaV3, torch.nn.DataParallel])
def test_the_normalisation_is_found_inside_wrappers(wrap):
    model, images = noisy_model("test_resnet"), torch.randn(2, 3, 32, 32)
    statistics = {"mean": (0.1, 0.5, 0.3), "std": (0.2, 0.6, 0.4)}
    model.pretrained_cfg |= statistics
    assert invariance_error(wrap(GInvariantHead.swap(model, "rgb")), images, "rgb") < 1e-5
    assert invariance_error(GInvariantHead.swap(wrap(model), "rgb"), images, "rgb", **statistics) < 1e-5


@every_pool
def test_bfloat16_weights(pool):
    model = GInvariantHead.swap(noisy_model("test_resnet"), ALL, pool).bfloat16()
    assert model(torch.rand(2, 3, 32, 32).bfloat16()).dtype == torch.bfloat16


@every_pool
def test_compiles_as_one_graph(pool):
    model, images = noisy_swap(two_blocks(), "rot90+rgb", pool), torch.rand(2, 3, 32, 32)
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(model, backend="eager", fullgraph=True)(images), model(images)
        )


@pytest.mark.parametrize("pool", ["mean", "canonical"])
def test_compiles_for_images_of_any_shape(pool):
    torch.compiler.reset()
    model = GInvariantHead.swap(
        torch.nn.Sequential(
            torch.nn.Conv2d(3, 4, 3, 2), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
        ).eval(),
        pool=pool,
    )
    compiled = torch.compile(model, backend="eager", fullgraph=True, dynamic=True)
    for images in (torch.rand(2, 3, 12, 8), torch.rand(4, 3, 7, 10)):
        torch.testing.assert_close(compiled(images), model(images))


@every_pool
def test_onnx_export_with_a_dynamic_batch(pool, tmp_path):
    model = noisy_swap(two_blocks(), ALL if pool == "canonical" else "rot90+hflip", pool)
    path, batch = tmp_path / "model.onnx", {"x": {0: torch.export.Dim("batch")}}
    torch.onnx.export(model, (torch.rand(1, 3, 32, 32),), path, dynamic_shapes=batch, verbose=False)
    session, images = onnxruntime.InferenceSession(path), awkward_images(32, 32)[[0, 1, 6]]
    for moved in (images, images.rot90(1, (2, 3)), images.flip(3)):
        exported = torch.from_numpy(session.run(None, {"x": moved.contiguous().numpy()})[0])
        torch.testing.assert_close(exported, model(images), rtol=0, atol=1e-4)


@every_pool
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(pool):
    model = GInvariantHead.swap(noisy_model("test_resnet").cuda().double(), ALL, pool)
    assert invariance_error(model, awkward_images(32, 32).double(), ALL) < 1e-10


@pytest.mark.parametrize("case", stored.CASES)
def test_training_resumes_from_version_0_2_0(case):
    saved = torch.load(stored.FILE)
    images, saved = saved["images"], saved[case]
    model, optimiser = stored.build(case)
    # Readers have since gained buffers, which they fill in when they load older weights.
    keys = [key for key in model.state_dict() if key in saved["model"] or ".reader." not in key]
    assert keys == list(saved["model"])
    assert [name for name, _ in model.named_parameters()] == saved["parameters"]
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
    torch.testing.assert_close(stored.step(model, optimiser, images), saved["logits"], rtol=0, atol=1e-4)
