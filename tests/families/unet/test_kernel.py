import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment.algebra import Factor
from edt_augment.algebra.factor import KINDS
from edt_augment.families.unet import UNetFamily
from tests.families.unet import badges


def restless(factor=badges.FACTORS[0], channels=3, **settings):
    """An unfitted family that uses every part of its edit."""
    family = UNetFamily(factor, channels, width=4, size=(16, 16), **settings).requires_grad_(False).eval()
    for weight in family.parameters():
        weight.add_(0.03 * torch.randn_like(weight))
    return family


def test_changes_one_region_and_leaves_the_rest_exact(family):
    before, source, target, _ = badges.new_pairs()
    change = (family(before, source, target) - before).abs().amax(1)
    assert badges.remaining(family) < 0.15
    assert change[badges.LEFT].min() > 0.4
    assert (change[..., 8:] == 0).float().mean() > 0.95


def test_a_larger_image_keeps_detail_that_the_network_cannot_see(family):
    before, source, target, _ = badges.new_pairs(size=128)
    assert badges.remaining(family, size=128) < 0.4
    stripes = 0.1 * (torch.arange(128) % 2)
    striped = before * (1 - stripes)
    kept = family(striped, source, target).diff(dim=3).abs().amax(1) / striped.diff(dim=3).abs().amax(1)
    repainted, untouched = kept[:, 28:68, 20:44], kept[..., 80:]
    assert 0.8 < repainted.median() < 1.2
    assert 0.99 < untouched.median() < 1.01


def test_an_image_that_keeps_its_value_is_exact_without_noise_and_bears_traces_with_it(family):
    images, source, _, _ = badges.new_pairs()
    assert torch.equal(family(images, source, source), images)
    traces = (family(images, source, source, torch.rand(len(images))) - images).abs().mean((1, 2, 3))
    assert traces.min() > 0
    assert traces.max() < 0.03


def test_noise_does_not_alter_a_real_change(family):
    images, source, target, _ = badges.new_pairs()
    assert torch.equal(
        family(images, source, target, torch.rand(len(images))), family(images, source, target)
    )


@given(st.sampled_from(KINDS), st.integers(2, 7), st.floats(0, 1, exclude_max=True))
def test_the_detour_is_another_value_and_never_wraps_an_ordered_factor(kind, count, noise):
    codes = torch.arange(count)
    family = UNetFamily(Factor("f", tuple(range(count)), kind), 1, width=4)
    there, back = family.kernels(codes, codes, torch.full((count,), noise))
    assert torch.equal(there.target, back.source)
    assert ((there.target != codes) & (there.target >= 0) & (there.target < count)).all()
    assert kind != "ordered" or ((there.target - codes).abs() == 1).all()


@pytest.mark.parametrize("frame", ["image", "object"])
@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 5, 9), (5, 37, 70), (3, 1, 1), (1, 300, 260)])
def test_a_batch_equals_its_single_images_at_any_size(frame, shape):
    family, images = restless(channels=shape[0], frame=frame), torch.rand(3, *shape)
    source, target, original = torch.tensor([0, 1, 2]), torch.tensor([1, 1, 0]), images.clone()
    batch = family(images, source, target)
    singles = torch.cat(list(map(family, images.split(1), source.split(1), target.split(1))))
    torch.testing.assert_close(batch, singles, atol=1e-4, rtol=0)
    assert torch.equal(images, original)
    assert not torch.equal(batch, images)
    assert 0 <= batch.min() <= batch.max() <= 1
    assert family(images[:0], source[:0], target[:0]).shape == (0, *shape)


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("frame", ["image", "object"])
@pytest.mark.parametrize("shape", [(3, 811, 700), (1, 7, 80_000)])
def test_a_large_image_in_bands_is_as_it_would_be_whole(shape, frame, moves):
    family, source, target = (
        restless(channels=shape[0], frame=frame, moves=moves),
        *torch.tensor([[0, 1], [2, 1]]),
    )
    images = torch.nn.functional.interpolate(torch.rand(2, shape[0], 9, 9), shape[1:], mode="bilinear")
    whole = family.one_pass(source, target).outcome(images[:1], source[:1], target[:1]).images
    assert (whole - images[0]).abs().max() > 0.01
    torch.testing.assert_close(
        family(images, source, target), torch.cat([whole, images[1:]]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("autocast", [False, True])
def test_keeps_the_dtype(family, dtype, autocast):
    images, source, target, _ = badges.new_pairs()
    with torch.autocast("cpu", enabled=autocast):
        result = family(images.to(dtype), source, target)
    assert result.dtype == dtype
    torch.testing.assert_close(result.float(), family(images, source, target), atol=0.04, rtol=0)


@pytest.mark.parametrize("frame", ["image", "object"])
def test_needs_no_value_from_the_device(frame):
    """A meta tensor holds no values, so any host synchronisation raises."""
    codes = torch.zeros(2, dtype=torch.long, device="meta")
    images = torch.empty(2, 3, 40, 50, device="meta")
    result = restless(frame=frame).to("meta")(images, codes, codes, torch.empty(2, device="meta"))
    assert result.shape == images.shape


def test_compiles_to_one_graph_with_the_same_result():
    family, images = restless(), torch.rand(3, 3, 24, 24)
    arguments = images, torch.tensor([0, 1, 2]), torch.tensor([1, 1, 0]), torch.rand(3)
    compiled = torch.compile(family, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(*arguments), family(*arguments), atol=1e-4, rtol=0)


def test_is_differentiable_in_the_image_and_the_weights():
    family = restless().requires_grad_()
    images = torch.rand(2, 3, 24, 24, requires_grad=True)
    family(images, torch.tensor([0, 1]), torch.tensor([1, 2])).square().sum().backward()
    assert all(tensor.grad.abs().sum() > 0 for tensor in (images, *family.parameters()))


def test_the_object_frame_follows_the_object():
    family, image = restless(channels=1, frame="object"), torch.zeros(1, 1, 32, 64)
    image[..., 10:18, 12:24] = 0.8
    codes, step = (torch.tensor([0]), torch.tensor([1])), {"shifts": (5, 25), "dims": (2, 3)}
    result = family(image, *codes)
    assert not torch.equal(result, image)
    torch.testing.assert_close(family(image.roll(**step), *codes), result.roll(**step), atol=1e-3, rtol=0)


def test_survives_copying_and_rebuilding(family):
    rebuilt = UNetFamily(family.factor, family.channels, **family.settings).eval()
    rebuilt.load_state_dict(family.state_dict())
    arguments = badges.new_pairs()[:3]
    for twin in (rebuilt, copy.deepcopy(family), pickle.loads(pickle.dumps(family))):
        assert torch.equal(twin(*arguments), family(*arguments))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_fit_on_a_gpu_comes_back_on_the_cpu():
    family = badges.fit(badges.evidence(), {"device": torch.device("cuda")})
    assert badges.remaining(family) < 0.2
