import itertools
import math
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import tv_tensors

from edt_augment import EdtError
from edt_augment._support.formats import to_unit_tensor
from edt_augment.applying.arrays import ArrayReader
from edt_augment.kernels.affine import Affine, warp_maps
from edt_augment.kernels.base import run
from edt_augment.kernels.colour import LEVELS, Curves, Matrix
from edt_augment.kernels.compiled.base import copied, run_steps
from edt_augment.kernels.compiled.tone import Tone
from edt_augment.kernels.compiled.tone import square as squared
from edt_augment.kernels.compiled.warp import Warp
from edt_augment.sampler import Sampler
from tests.benchmarks import handmade as made
from tests.benchmarks.handmade import FORMS, in_levels
from tests.transforms.pictures import handmade, noise, overlap, planes, square

RAMP = torch.linspace(0, 1, LEVELS).expand(1, 3, -1)


def act(form, image, **options):
    return handmade(form, **options).apply(image, {form: "d"}, {form: "a"})


def exact(form, array, **options):
    """The torch kernels' result, in levels."""
    family = handmade(form, **options).family(form)
    return in_levels(family(to_unit_tensor(array)[None], torch.tensor([0]), torch.tensor([3])))


def through(steps, image):
    out = np.empty_like(image[None])
    run_steps(steps, image[None], out)
    return out[0]


def kinds(array):
    tensor, deep = planes(array), array.astype(np.uint16) * 257
    yield from (
        array,
        deep,
        deep.astype(">u2"),
        array / 255,
        np.float32(array / 255),
        array[::-1].copy()[::-1],
    )
    yield from (tensor, planes(deep), tensor / 255, (tensor / 255).double(), tv_tensors.Image(tensor))
    yield from (torch.from_numpy(array).permute(2, 0, 1), tensor[None], (tensor / 255).requires_grad_())
    yield PIL.Image.fromarray(array)


@pytest.mark.parametrize("size", [(24, 40), (70, 90), (300, 260)])
@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_image_gets_the_same_pixels_and_stays_its_kind(form, size):
    array = (
        noise(*size)
        if form != "object warp"
        else np.pad(noise(10, 12) | 128, ((7, size[0] - 17), (9, size[1] - 21), (0, 0)))
    )
    expected = exact(form, array)
    assert np.abs(expected - array).max() > 10
    for image in kinds(array):
        before = in_levels(image).copy()
        result = act(form, image)
        assert type(result) is type(image)
        assert getattr(result, "dtype", None) == getattr(image, "dtype", None)
        assert np.shape(result) == np.shape(image)
        assert np.abs(in_levels(result) - expected).max() < 1
        assert np.array_equal(in_levels(image), before)


@pytest.mark.parametrize("size", [(24, 40), (70, 90), (640, 600)])
@pytest.mark.parametrize("form", [form for form in FORMS if "warp" not in form])
def test_deep_images_keep_their_precision(form, size):
    deep = np.random.default_rng(0).integers(0, 65536, (*size, 3), np.uint16)
    expected = exact(form, deep)
    for image in (deep, np.float32(deep / 65535)):
        error = np.abs(in_levels(act(form, image)) - expected)
        assert error.max() < 0.1
        assert error.mean() < 0.005


@given(
    gamma=st.floats(1, 5),
    mix=st.floats(0, 1),
    side=st.sampled_from([16, 80]),
    levelled=st.booleans(),
    order=st.sampled_from([(0, 1, 2), (1, 2), (0, 1), (0, 1, 2, 1)]),
)
def test_steep_curves_do_not_magnify_rounding(gamma, mix, side, levelled, order):
    weights = torch.eye(3, 4) + mix * torch.tensor([[1, -1, 0, 0.1], [0.5, 0, -0.5, 0], [0, -0.2, 0.3, -0.1]])
    levelling = torch.tensor([[0.5, -1.0]]) if levelled else None
    parts = Curves(RAMP**gamma, levelling), Matrix(weights[None]), Curves(RAMP ** (1 / gamma))
    steps = [
        Tone(copied(RAMP**gamma), levelling=copied(levelling) if levelled else None),
        Tone(weights=squared(weights[None])),
        Tone(copied(RAMP ** (1 / gamma))),
    ]
    kernels, image = [parts[index] for index in order], noise(side, side)
    expected = in_levels(run(kernels, to_unit_tensor(image)[None]))
    assert np.abs(through([steps[index] for index in order], image) - expected).max() < 1


@given(
    angle=st.floats(-3.2, 3.2),
    zoom=st.floats(0.4, 3),
    shift=st.tuples(st.floats(-1, 1), st.floats(-1, 1)),
    border=st.sampled_from(["reflect", "replicate"]),
)
def test_a_warps_border_is_the_same_on_arrays(angle, zoom, shift, border):
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    kernel = Affine(warp_maps(torch.tensor([[[cos, -sin], [sin, cos]]]), torch.tensor([shift])), border)
    expected = in_levels(kernel(to_unit_tensor(noise())[None]))
    assert np.abs(through([Warp(copied(kernel.maps), border, None)], noise()) - expected).max() < 1


def test_results_are_clamped_and_the_identity_keeps_every_level():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)
    stretch = Tone(weights=squared(torch.cat([1.04 * torch.eye(3), torch.full((3, 1), -0.02)], 1)[None]))
    result = through([stretch], levels)
    assert (result[0, 0, 0], result[-1, -1, 0]) == (0, 255)
    floats = through([stretch], np.float32(levels / 255))
    assert (floats.min(), floats.max()) == (0, 1)
    identity = [Tone(copied(RAMP)), Tone(weights=squared(torch.eye(3, 4)[None])), Tone(copied(RAMP))]
    for image in (levels, np.tile(levels, (5, 5, 1))):
        assert np.array_equal(through(identity, image), image)


@pytest.mark.parametrize("form", ["curves and matrix", "gain", "warp"])
def test_an_unchanged_value_gives_a_copy_of_the_pixels(form):
    for image in kinds(noise()):
        result = handmade(form).apply(image, {form: "b"}, {form: "b"})
        assert result is not image
        assert np.array_equal(in_levels(result), in_levels(image))


def test_several_factors_apply_together_and_unchanged_ones_leave_no_trace():
    augmenter, array = handmade("curves and matrix", "gain", "warp"), noise()
    names = augmenter.learned
    batch = planes(np.stack([noise(seed=seed) // (seed + 1) for seed in range(6)]))
    result = augmenter.apply(array, dict.fromkeys(names, "d"), dict.fromkeys(names, "a"))
    expected = augmenter.actions(to_unit_tensor(array)[None], torch.zeros(1, 4).long(), torch.full((1, 4), 3))
    assert np.abs(result - in_levels(expected)).max() < 2
    target = augmenter.read(batch[0]) | {"gain": "c"}
    for images in (batch, (batch / 255).requires_grad_()):
        for image, together in zip(batch, augmenter.apply(images, target), strict=True):
            assert np.abs(in_levels(augmenter.apply(image, target)) - in_levels(together)).max() < 2


@pytest.mark.parametrize(
    ("form", "channels"),
    [
        *itertools.product(["curves and matrix", "gain and offset", "warp"], [1, 5, 130]),
        ("levelled", 1),
        ("matrix", 13),
        ("warp", 2),
    ],
)
def test_grey_and_multispectral_images(form, channels):
    for array in (noise(8, 8, channels), noise(330 // channels + 16, 300, channels)):
        expected = exact(form, array, channels=channels)
        for image in (array.astype(np.uint16) * 257, planes(array)[None]):
            result = act(form, image, channels=channels)
            assert result.shape == image.shape
            assert np.abs(in_levels(result) - expected).max() < 2


@pytest.mark.parametrize("channels", [1, 5, 130])
def test_grey_and_multispectral_images_are_read_as_torch_reads_them(channels):
    augmenter = handmade("matrix", channels=channels)
    arrays = np.tile(noise(40, 1, channels)[:, None], (1, 6, 5, 1))
    expected = [made.VALUES[code] for code in augmenter.reader("matrix").codes(to_unit_tensor(arrays))]
    assert len(set(expected)) > 1
    assert [augmenter.read(array)["matrix"] for array in arrays] == expected


@pytest.mark.parametrize("size", [(1, 1), (1, 40000), (40000, 1), (2, 5)])
@pytest.mark.parametrize("form", [form for form in FORMS if "warp" not in form])
def test_extreme_shapes(form, size):
    array = noise(*size)
    for image in (array, np.float32(array / 255), planes(array), planes(array)[None]):
        assert np.abs(in_levels(act(form, image)) - exact(form, array)).max() < 2


def test_grey_images_keep_their_rank_and_mode():
    grey = noise(channels=1)[..., 0]
    assert act("curves", grey, channels=1).shape == grey.shape
    for array in (grey, grey.astype(np.uint16) * 257, np.float32(grey / 255)):
        image = PIL.Image.fromarray(array)
        result = act("curves", image, channels=1)
        assert result.mode == image.mode
        assert np.array_equal(result, act("curves", array, channels=1))


def test_a_palette_image_is_changed_by_its_colours():
    image = PIL.Image.fromarray(noise()).quantize(16)
    assert np.array_equal(act("matrix", image), act("matrix", image.convert("RGB")))


def test_alpha_is_kept_by_colour_and_moved_by_a_warp():
    colour, mask, _ = square()
    rgba = np.dstack([colour, mask * 255])
    for image in (rgba, PIL.Image.fromarray(rgba), planes(rgba), planes(rgba)[None]):
        tinted = in_levels(act("matrix", image, alpha=True))
        assert np.array_equal(tinted[..., 3], rgba[..., 3])
        assert np.abs(tinted[..., :3] - act("matrix", colour)).max() < 1.5
        moved = in_levels(act("warp", image, alpha=True))
        assert overlap(moved[..., 3] > 127, moved[..., 0] > 125) > 0.95 > overlap(moved[..., 3] > 127, mask)
    assert handmade("matrix", alpha=True).read(rgba) == handmade("matrix").read(colour)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (noise(channels=1), r"1 channel, .* with 3"),
        (noise(channels=4), r"4 channels, .* with 3"),
        (planes(noise()).numpy(), r"40 channels.*\(H, W, C\)"),
        (torch.zeros(2, 1, 8, 8), "1 channel"),
        (np.float32(noise()), "0 to 255.*before Normalize"),
        (np.float32(noise() / 64 - 2), "before Normalize"),
        (planes(noise())[None] / 64 - 2, "before Normalize"),
        ((planes(noise()) / 64).requires_grad_(), "before Normalize"),
        (np.full((4, 4, 3), np.nan, np.float32), "nan"),
        (noise().astype(np.int64), "int64"),
        (planes(noise())[None].long(), "int64"),
        (np.zeros((0, 4, 3), np.uint8), "no image"),
        (torch.zeros(3, 0, 4), "no image"),
        (torch.zeros(5), "no image"),
    ],
)
def test_bad_images_are_named(image, message):
    with pytest.raises(EdtError, match=message):
        act("matrix", image)
    with pytest.raises(EdtError, match=message):
        handmade("matrix").read(image)


def test_other_objects_are_a_type_error():
    with pytest.raises(TypeError, match="not str"):
        act("matrix", "cat.png")
    with pytest.raises(TypeError, match="name to its value"):
        handmade("matrix").apply(noise(4, 4), "b")


def test_the_overshoot_of_a_resize_is_clipped():
    image = np.float32(noise() / 255) * 1.1 - 0.05
    assert np.array_equal(act("gain", image), act("gain", image.clip(0, 1)))


@pytest.mark.parametrize(("averaged", "layout"), [(False, False), (True, True)])
@pytest.mark.parametrize("shape", [(32, 32, 3), (9, 70, 3), (225, 101, 1), (7, 2000, 3)])
@torch.no_grad()
def test_the_array_reader_gives_the_readers_features(shape, averaged, layout):
    reader, array = made.reader(5, shape[2], averaged=averaged, layout=layout), noise(*shape)
    arrays = np.stack([array, array[::-1] // 2])
    expected = reader.features(to_unit_tensor(arrays))
    for images in (arrays, np.float32(arrays / 255), planes(arrays).numpy().transpose(0, 2, 3, 1)):
        np.testing.assert_allclose(ArrayReader(reader).features(images), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(32, 32, 3), (225, 101, 1), (50, 37, 3)])
@torch.no_grad()
def test_the_array_reader_follows_an_object_as_the_reader_does(shape):
    reader = made.reader(5, shape[2], averaged=True, layout=True, follows=True)
    arrays = np.full((5, *shape), 40, np.uint8)
    # The first stays blank, and the last touches the frame.
    for array, (top, left, side) in zip(
        arrays[1:], [(5, 9, 1), (7, 20, 2), (11, 3, 14), (0, 12, 19)], strict=True
    ):
        array[top : top + side, left : left + side] = noise(side, side, shape[2]) | 64
    expected = reader.features(to_unit_tensor(arrays))
    for images in (arrays, np.float32(arrays / 255), planes(arrays).numpy().transpose(0, 2, 3, 1)):
        np.testing.assert_allclose(ArrayReader(reader).features(images), expected, atol=1e-3)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_thin_object_is_warped_alike_on_arrays(width):
    array = np.zeros((64, 64, 3), np.uint8)
    array[20:44, 40 : 40 + width] = 255
    assert np.abs(act("object warp", array) - exact("object warp", array)).max() < 1.5


def test_autocast_does_not_round_a_networks_result():
    expected = act("network", noise())
    with torch.autocast("cpu"):
        assert np.array_equal(act("network", noise()), expected)


def test_a_batch_is_read_as_nested_lists():
    augmenter = handmade("matrix")
    arrays = np.tile(noise(4, 8)[:, :, None, None], (1, 1, 6, 5, 1))
    expected = [[augmenter.read(array)["matrix"] for array in row] for row in arrays]
    assert len(set(itertools.chain(*expected))) > 1
    assert augmenter.read(planes(arrays)) == augmenter.read(arrays) == {"matrix": expected}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("count", "side"), [(40, 12), (3, 300)])
@pytest.mark.parametrize("form", FORMS[:-1])
def test_a_batch_equals_its_images_by_either_route(form, count, side, layout):
    augmenter = handmade(form)
    images = planes(noise(count * side, side).reshape(count, side, side, 3)).contiguous(memory_format=layout)
    draw, active = Sampler(augmenter, p=0.7).draw_batch(images, {1: torch.arange(count) % 5})
    expected = augmenter.applier.apply_batch((images / 255).requires_grad_(), *draw, active).detach() * 255
    for batch, scale in ((images, 1), (images / 255, 255)):
        result = augmenter.applier.apply_batch(batch, *draw, active)
        assert (result * scale - expected).abs().max() < 1.5
        assert torch.equal(result[~active], batch[~active])
        assert result.stride() == batch.stride()


@pytest.mark.parametrize("form", ["matrix", "gain and offset", "object warp"])
def test_a_16_bit_batch_is_read_and_changed_as_its_8_bit_twin(form):
    arrays, results = noise(12 * 8, 8).reshape(12, 8, 8, 3), []
    for batch in (arrays, arrays.astype(np.uint16) * 257):
        images, _ = Sampler(handmade(form), p=0.6).batch(
            planes(batch), None, torch.Generator().manual_seed(0)
        )
        results.append(in_levels(images.flatten(0, 1)))
    assert np.abs(results[0] - results[1]).max() <= 1


def test_compiled_forms_stay_out_of_a_pickle():
    augmenter = made.handmade("gain")
    size = len(pickle.dumps(augmenter))
    augmenter.apply(noise(), {"gain": "b"})
    assert abs(len(pickle.dumps(augmenter)) - size) < 500


def test_new_weights_reach_the_compiled_kernels():
    augmenter, image = made.handmade("gain"), noise()
    assert not np.array_equal(augmenter.apply(image, {"gain": "b"}, {"gain": "a"}), image)
    augmenter.load_state_dict(
        {name: torch.zeros_like(value) for name, value in augmenter.state_dict().items()}
    )
    assert np.array_equal(augmenter.apply(image, {"gain": "b"}, {"gain": "a"}), image)
