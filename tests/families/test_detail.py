"""Blur, sharpening and noise: on generated scenes whose truth is known, and on hand-made augmenters."""

import pickle
from functools import cache

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader

import edt_augment as edt
from edt_augment.applying.arrays import ArrayReader
from edt_augment.kernels import tiles
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import in_levels
from tests.transforms.pictures import handmade, noise, planes

SIDE = 32
SHARP, SOFT, NOISY = ({"lens": value} for value in ("sharp", "soft", "noisy"))


def scene(seed, side=SIDE):
    """Discs of many colours, as floats from 0 to 255."""
    rng, image = np.random.default_rng(seed), np.full((side, side, 3), 128, np.float32)
    for _ in range(side * side // 100):
        colour = rng.uniform(60, 190) + rng.uniform(-30, 30, 3)
        cv2.circle(image, rng.integers(0, side, 2).tolist(), int(rng.integers(3, 11)), colour.tolist(), -1)
    return image


def shot(seed, lens, side=SIDE):
    image = scene(seed, side)
    if lens == "soft":
        image = cv2.GaussianBlur(image, None, 1.2, borderType=cv2.BORDER_REPLICATE)
    if lens == "noisy":
        image = image + np.random.default_rng(seed).normal(size=image.shape) * image / 16
    return image.round().clip(0, 255).astype(np.uint8)


def data(lenses, paired, count=48):
    seeds = [i if paired else 3 * i + k for i in range(count) for k in range(len(lenses))]
    table = {"lens": list(lenses) * count} | ({"scene": seeds} if paired else {})
    return np.stack(list(map(shot, seeds, table["lens"]))), table


@cache
def fitted(paired):
    images, table = data(("sharp", "soft", "noisy"), paired)
    return edt.fit(images, table, **{"pair_by": "scene"} if paired else {"family": "detail"})


def new(lens, side=SIDE, count=16):
    return planes(np.stack([shot(seed, lens, side) for seed in range(1000, 1000 + count)]))


def drawn(augmenter, images, source, target):
    action = RandomFactorAction(augmenter, {"lens": [target]})
    return action({"image": images, "factors": {"lens": source}})["image"]


def distance(first, second):
    return float((first.float() - second.float()).square().mean().sqrt())


def fine(images):
    return float(images.float().diff(2, dim=2).std() + images.float().diff(2, dim=3).std())


@pytest.mark.parametrize("paired", [True, False])
def test_the_typical_image_is_blurred_or_sharpened_and_gets_no_noise(paired):
    augmenter, (sharp, soft, noisy) = fitted(paired), map(new, ("sharp", "soft", "noisy"))
    assert augmenter.summary["factors"]["lens"]["family"] == "detail"
    assert distance(augmenter.apply(sharp, SOFT, SHARP), soft) < 0.3 * distance(sharp, soft)
    assert distance(augmenter.apply(soft, SHARP, SOFT), sharp) < (0.9 if paired else 0.97) * distance(
        soft, sharp
    )
    assert distance(augmenter.apply(sharp, NOISY, SHARP), sharp) < 0.35 * distance(noisy, sharp)


WEAK = pytest.mark.xfail(reason="From cells, it removes only 6 % of the error.", strict=True)


@pytest.mark.parametrize("paired", [True, pytest.param(False, marks=WEAK)])
def test_the_typical_image_is_cleaned(paired):
    sharp, noisy = new("sharp"), new("noisy")
    assert distance(fitted(paired).apply(noisy, SHARP, NOISY), sharp) < 0.9 * distance(noisy, sharp)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("source", "target"), [("sharp", "soft"), ("soft", "noisy"), ("sharp", "noisy")])
def test_draws_have_the_targets_detail_and_are_read_as_it(paired, source, target):
    augmenter = fitted(paired)
    images = drawn(augmenter, new(source), source, target)
    assert 0.8 < fine(images) / fine(new(target)) < 1.25
    assert augmenter.read(images)["lens"].count(target) >= 14
    assert augmenter.read(new(target))["lens"].count(target) >= 14


def test_noise_follows_the_signal():
    dark, light = (torch.full((4, 3, SIDE, SIDE), level, dtype=torch.uint8) for level in (80, 170))
    low, high = (distance(drawn(fitted(True), images, "sharp", "noisy"), images) for images in (dark, light))
    assert 1.5 < high / low < 2.6 and 8 < high < 13


def test_a_resized_image_gets_a_resized_blur_and_a_wider_view_does_not():
    def enlarged(images):
        return torch.nn.functional.interpolate(images.float() / 255, scale_factor=2, mode="bilinear") * 255

    augmenter = fitted(True)
    for sharp, soft in [map(enlarged, map(new, ("sharp", "soft"))), (new("sharp", 64), new("soft", 64))]:
        assert distance(augmenter.apply(sharp / 255, SOFT, SHARP) * 255, soft) < 0.3 * distance(sharp, soft)
        assert augmenter.read(soft / 255)["lens"].count("soft") >= 13


def test_lenses_that_are_alike_are_not_applied():
    images, table = data(("sharp", "also sharp"), paired=False)
    assert not edt.fit(images, table, family="detail").learned


def test_large_grey_deep_images_of_mixed_sizes_are_fitted_at_their_own_resolution(tmp_path):
    lenses = ["sharp", "soft"] * 16
    images = [
        shot(i // 2, lens, 130 + i // 2)[..., 0].astype(np.uint16) * 257 for i, lens in enumerate(lenses)
    ]
    table = {"lens": lenses, "scene": [i // 2 for i in range(32)]}
    edt.fit(images, table, pair_by="scene", family="detail").save(tmp_path / "lens.edt")
    sharp, soft = (shot(99, lens, 140)[..., 0] for lens in ("sharp", "soft"))
    result = edt.load(tmp_path / "lens.edt").apply(PIL.Image.fromarray(sharp), SOFT, SHARP)
    assert np.std(in_levels(result) - in_levels(soft)) < 0.25 * np.std(in_levels(sharp) - in_levels(soft))


@pytest.mark.parametrize("shape", [(2, 3), (9, 300), (32, 32), (70, 50)])
@pytest.mark.parametrize("u", [None, 0.37])
def test_the_compiled_action_is_the_torch_one(shape, u):
    form = "detail at 32 px"
    applier, images = handmade("matrix", form).applier, planes(np.stack([noise(*shape)] * 5))
    draw = [{1: codes, 2: codes} for codes in (torch.tensor([3, 1, 0, 3, 2]), torch.arange(5))]
    draw.append(u and dict.fromkeys((1, 2), torch.full((5,), u)))
    exact = applier.apply_batch((images / 255).requires_grad_(), *draw).detach() * 255
    assert (applier.apply_batch(images, *draw) - exact).abs().max() < 1 < (exact - images).abs().mean()


@pytest.mark.parametrize("shape", [(5, 7), (40, 100)])
def test_the_compiled_reader_sees_what_the_reader_sees(shape):
    reader, image = fitted(True).reader("lens"), noise(*shape)[None]
    exact = reader.features(planes(image) / 255)
    np.testing.assert_allclose(
        ArrayReader(reader).features(planes(image).movedim(1, 3).numpy()), exact, atol=1e-3
    )


def test_tiles_leave_no_seam_even_in_the_noise(monkeypatch):
    applier, image = handmade("detail at 32 px").applier, planes(noise(90, 40)) / 255
    whole = applier.apply(image, {1: 3}, {1: 0}, {1: 0.3})
    monkeypatch.setattr(tiles, "LARGE_PIXELS", 1000)
    monkeypatch.setattr(tiles, "TILE_PIXELS", 800)
    torch.testing.assert_close(applier.apply(image, {1: 3}, {1: 0}, {1: 0.3}), whole)


def test_a_seed_gives_its_own_noise_in_any_process():
    action = pickle.loads(pickle.dumps(RandomFactorAction(fitted(True), {"lens": ["noisy"]})))

    def epoch(seed):
        generator, images = torch.Generator().manual_seed(seed), [new("sharp", count=1)[0]] * 2
        return list(DataLoader(images, None, num_workers=1, collate_fn=action, generator=generator))

    first, again, other = epoch(0), epoch(0), epoch(1)
    assert all(map(torch.equal, first, again))
    assert distance(*first) > 5 and distance(first[0], other[0]) > 5


def test_it_compiles_to_one_graph():
    family, codes = handmade("detail at 32 px").family("detail at 32 px"), torch.tensor([0, 1])
    arguments = torch.rand(2, 3, 16, 16), codes, 1 - codes, torch.rand(2)
    compiled = torch.compile(family, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*arguments), family(*arguments), atol=1e-4, rtol=0)


def test_a_tint_and_a_blur_are_chained_and_start_no_network():
    def tinted(images):
        return (images * np.array([1.0, 0.8, 0.65]) + 10).round().astype(np.uint8)

    images, table = data(("sharp", "soft"), paired=True, count=24)
    images[1::2] = tinted(images[1::2])
    augmenter = edt.fit(images, table, pair_by="scene")
    figures, sharp, truth = augmenter.summary["factors"]["lens"], shot(99, "sharp"), tinted(shot(99, "soft"))
    assert figures["family"] == "colour+detail" and "detail" in figures["tried"][-1]["form"]
    assert np.abs(in_levels(augmenter.apply(sharp, SOFT, SHARP)) - truth).mean() < 3
