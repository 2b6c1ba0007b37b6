"""Images on another scale than the head assumes, further inputs, and other dtypes."""

from pathlib import Path

import pytest
import torch
from torch import nn

import edt_augment as edt
from edt_augment import EdtError, GInvariantHead, Group, invariance_error, select_invariance
from edt_augment.invariance import CGConv2d, CGSequence, EquivariantLinear, InvariantLinear
from tests.benchmarks.head_models import noisy_model, noisy_swap
from training_hooks.cg_penalty import CGPenalty

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def normalised(images):
    mean, std = (torch.tensor(values)[:, None, None] for values in IMAGENET.values())
    return (images - mean) / std


@pytest.fixture(scope="module")
def plain():
    return noisy_model("test_resnet", pretrained_cfg_overlay=IMAGENET)


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255)])
def test_images_that_were_not_normalised_as_timm_says_are_refused(plain, black, white):
    images = black + (white - black) * torch.randint(256, (2, 3, 32, 32)) / 255
    model, batches = GInvariantHead.swap(plain, "rgb"), [(images, torch.arange(2))]
    for call in (
        lambda: model(images),
        lambda: model.forward_features(images),
        lambda: GInvariantHead.swap(plain, Group.cyclic(3), "canonical")(images),
        lambda: invariance_error(model, images, "rgb"),
        lambda: invariance_error(plain, images, "rgb"),
        lambda: select_invariance(plain, batches, batches, ["rgb"]),
    ):
        with pytest.raises(EdtError, match=rf"scaled to \[{black}, {white}\].*mean=0, std=1"):
            call()
    told = GInvariantHead.swap(plain, "rgb", mean=-black / (white - black), std=1 / (white - black))
    torch.testing.assert_close(told(images[:, [1, 2, 0]]), told(images), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("levels", [(0, 256), (0, 20), (130, 160), (230, 256)])
def test_normalised_images_are_taken_however_dark_flat_or_bright(plain, levels):
    model, images = GInvariantHead.swap(plain, "rgb"), torch.randint(*levels, (1, 3, 32, 32)) / 255
    torch.testing.assert_close(model(normalised(images[:, [1, 2, 0]])), model(normalised(images)))


def test_any_scale_is_taken_where_it_cannot_matter(plain):
    images = torch.rand(2, 3, 32, 32)
    assert invariance_error(GInvariantHead.swap(plain, "rot90"), images, "rot90") < 1e-5
    assert GInvariantHead.swap(plain, "rgb")(0 * images).shape == (2, 5)
    model = GInvariantHead.swap(noisy_model("test_vit"), "rgb")
    assert model.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    torch.testing.assert_close(model(images[:, [1, 2, 0]]), model(images))


class WithAge(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(4, 2)

    def forward(self, images, age, more=None):
        more = more or {"scale": 1, "shift": 0}
        return self.classifier(self.features(images) * age[:, None]) * more["scale"] + more["shift"]


@pytest.mark.parametrize("chunk_size", [None, 3, 8])
@pytest.mark.parametrize("size", [(8, 8), (8, 11)])
def test_further_inputs_follow_their_image_into_every_view(chunk_size, size):
    plain, images, age = WithAge(), torch.rand(5, 3, *size), torch.rand(5, requires_grad=True)
    more = {"scale": 2.0, "shift": torch.rand(5, 2)}
    expected = sum(plain(images.rot90(k, (2, 3)), age, more) for k in range(4)) / 4
    logits = GInvariantHead.swap(plain, "rot90", chunk_size=chunk_size)(images, age, more=more)
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), age) for each in (logits, expected)))


@pytest.mark.parametrize("pool", ["mean", "attention", "canonical"])
def test_a_timm_attention_mask_is_passed_on(pool):
    model, images = noisy_swap(noisy_model("test_vit"), "hflip", pool), torch.rand(2, 3, 32, 32)
    mask = 5 * torch.randn(2, 1, 5, 5)
    logits = model(images, attn_mask=mask)
    assert not torch.allclose(logits, model(images), atol=1e-4)
    torch.testing.assert_close(model(images.flip(3)[1:], attn_mask=mask[1:]), logits[1:])
    torch.testing.assert_close(model.forward_head(model.forward_features(images, attn_mask=mask)), logits)


def test_a_second_input_that_would_be_left_out_of_line_is_refused():
    with pytest.raises(EdtError, match="more channels"):
        GInvariantHead.swap(WithAge())(torch.rand(2, 3, 8, 8), torch.rand(2, 1, 8, 8))


def test_layers_hold_no_float64_yet_are_exact_in_it():
    mirror = Group([[[0.6, 0.8], [0.8, -0.6]]])
    layer = InvariantLinear(mirror, 3)
    for each in (layer, EquivariantLinear(mirror, mirror), CGConv2d(3, 2, 3, ["rot90"]), CGSequence(4, 2)):
        assert torch.float64 not in {tensor.dtype for tensor in each.state_dict().values()}
    layer.load_state_dict(layer.state_dict())
    inputs = torch.rand(4, 2, dtype=torch.float64)
    moved = inputs @ torch.from_numpy(mirror.generators[0]).T
    torch.testing.assert_close(layer.double()(moved), layer(inputs), rtol=0, atol=1e-14)


@pytest.fixture(params=[torch.bfloat16, torch.float64])
def dtype(request):
    yield request.param
    torch.set_default_dtype(torch.float32)


def test_a_learned_orbit_is_as_under_float32(dtype):
    augmenter = edt.load(Path(__file__).parents[1] / "files" / "version-1.edt")
    images = torch.rand(2, 3, 64, 64).bfloat16().float()
    expected = {name: augmenter.orbit(name)(images)[0] for name in augmenter.learned}
    torch.set_default_dtype(dtype)
    for name, views in expected.items():
        model = GInvariantHead.swap(WithAge().features, augmenter.orbit(name))
        assert model(images.to(dtype)).dtype == dtype
        torch.testing.assert_close(model.head.orbit(images.to(dtype))[0], views.to(dtype))


def test_heads_layers_and_selection_under_another_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    images, labels = torch.rand(64, 3, 8, 8) / 2, torch.arange(64) % 2
    images[torch.arange(64), labels] += 0.5
    network = nn.Sequential(CGConv2d(3, 4, 3, ["rot90", "rgb"]), nn.Flatten(), nn.Linear(144, 2))
    CGPenalty()(network).backward()
    for pool in ("mean", "canonical"):
        for group in ("rot90+rgb", Group.cyclic(3)):
            error = invariance_error(GInvariantHead.swap(network, group, pool), images[:4], group)
            assert error < 4 * max(torch.finfo(dtype).eps, 1e-12)
    batches = [(images, labels)]
    found = select_invariance(network, batches, batches, ["hflip", "rgb"], steps=30, lr=0.02, verbose=False)
    assert found.invariances == ("hflip",)
