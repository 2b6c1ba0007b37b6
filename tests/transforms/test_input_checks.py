"""What a fitted transform does with images that are not like those of its fit."""

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.transforms import v2

import edt_augment as edt
from edt_augment import albumentations, torchvision
from edt_augment.demo import demo_data, draw
from edt_augment.sampler import Sampler
from tests.benchmarks import input_checks
from tests.transforms.pictures import noise, planes
from training_hooks import FillingHook

IMAGES, TABLE = demo_data(per_cell=16, seed=1)


def through_torchvision(augmenter, images, **options):
    transform = torchvision.RandomFactorAction(augmenter, **options)
    return np.stack([transform(planes(image)).permute(1, 2, 0) for image in images])


def through_albumentations(augmenter, images, **options):
    pipeline = A.Compose([albumentations.RandomFactorAction(augmenter, **options)], seed=0)
    return np.stack([pipeline(image=image)["image"] for image in images])


def through_batches(augmenter, images, **options):
    sampler = Sampler(augmenter, **options)
    return torch.cat([sampler.batch(batch)[0] for batch in planes(images).split(10)]).movedim(1, -1).numpy()


def through_the_hook(augmenter, images):
    hook = FillingHook(augmenter)
    filled = [hook.fill((batch, torch.zeros(len(batch)).long()))[0] for batch in planes(images).split(10)]
    return torch.cat(filled).movedim(1, -1).numpy()


TRANSFORMS = [through_torchvision, through_albumentations, through_batches]


def each(transform, images):
    return np.stack([transform(planes(image)).permute(1, 2, 0) for image in images])


def slides(count, seed):
    """Bright, stained tissue from two sites, which stays within range under Normalize(0.5, 0.5)."""
    rng = np.random.default_rng(seed)
    stains = np.array([[0.2, 0.45, 0.15], [0.4, 0.35, 0.1]])[np.arange(count) % 2, None, None]
    density = np.stack([cv2.resize(rng.random((6, 6)), (24, 24)) for _ in range(count // 2)]).repeat(2, 0)
    return (245 * (1 - density[..., None] * stains)).astype(np.uint8)


@pytest.fixture(scope="module")
def stains():
    table = {"site": ["a", "b"] * 100, "tissue": np.arange(200) // 2}
    return edt.fit(slides(200, 0), table, pair_by="tissue", family="colour")


@pytest.mark.parametrize("through", [*TRANSFORMS, through_the_hook])
@pytest.mark.parametrize(
    ("alter", "cause"),
    [
        (lambda images: images[..., ::-1].copy(), "channel_order='bgr'"),
        (lambda images: np.float32(images / 255 / 255), "255 twice"),
        (lambda images: np.float32(images / 127.5 - 1), "before Normalize"),
        (lambda images: each(v2.ColorJitter(0.3, 0.3, 0.3, 0.1), images), "before ColorJitter"),
    ],
    ids=["bgr", "twice", "normalised", "jitter"],
)
def test_a_mistaken_stream_is_refused_with_its_cause(stains, through, alter, cause):
    with pytest.raises(edt.EdtError, match=f"unlike those .*{cause}"):
        through(stains, alter(slides(160, 1)))


def test_the_checks_are_saved_and_hold_when_values_are_given(demo_folder):
    transform = torchvision.RandomFactorAction(demo_folder / "colour.edt")
    with pytest.raises(edt.EdtError, match="channel_order"):
        transform({"image": planes(IMAGES).flip(1), "factors": {"colour": TABLE["colour"]}})


@pytest.mark.parametrize("through", TRANSFORMS)
def test_bgr_images_give_the_same_picture_when_declared(demo_augmenter, through):
    torch.manual_seed(1)
    expected = through(demo_augmenter, IMAGES)
    torch.manual_seed(1)
    result = through(demo_augmenter, IMAGES[..., ::-1].copy(), channel_order="bgr")
    assert np.array_equal(result[..., ::-1], expected)
    assert (expected != IMAGES).any()
    with pytest.raises(edt.EdtError, match="leave it out"):
        through(demo_augmenter, IMAGES, channel_order="bgr")


def test_apply_and_read_take_bgr(demo_augmenter):
    bgr, target = IMAGES[:4, ..., ::-1], {"colour": "yellow"}
    assert demo_augmenter.read(bgr, channel_order="bgr") == {"colour": ["red"] * 4}
    result = demo_augmenter.apply(bgr[0], target, channel_order="bgr")
    assert np.array_equal(result[..., ::-1], demo_augmenter.apply(IMAGES[0], target))
    with pytest.raises(edt.EdtError, match="channel_order"):
        demo_augmenter.read(bgr, channel_order="BRG")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("through", TRANSFORMS)
def test_odd_images_among_right_ones_never_stop_a_run(demo_augmenter, through):
    images = np.concatenate([IMAGES] * 4)
    images[::16] = images[0, ..., ::-1]
    images[1::16] = 0
    images[-40:] = images[-40:, ..., ::-1]
    assert len(through(demo_augmenter, images)) == len(images)


def jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "before",
    [
        v2.Identity(),
        v2.Compose([v2.RandomResizedCrop(48), v2.RandomHorizontalFlip()]),
        v2.RandomCrop(32, padding=4),
        v2.RandomRotation(30, v2.InterpolationMode.BILINEAR),
        v2.Resize(100, v2.InterpolationMode.BICUBIC),
    ],
    ids=["whole", "resized crop", "padded crop", "turned", "enlarged"],
)
def test_right_images_in_sorted_order_are_changed(demo_augmenter, before):
    images = each(before, IMAGES)
    through_torchvision(demo_augmenter, images)
    read = demo_augmenter.read(images)["colour"]
    assert np.mean(np.array(read) == TABLE["colour"]) > 0.9


@pytest.mark.parametrize("through", [*TRANSFORMS, through_the_hook])
def test_noise_is_left_alone_with_a_warning(demo_augmenter, through):
    images = np.stack([noise(32, 32, seed=seed) for seed in range(100)])
    assert demo_augmenter.read(images) == {"colour": [None] * 100}
    with pytest.warns(UserWarning, match="left alone"):
        assert np.array_equal(through(demo_augmenter, images), images)


@pytest.mark.parametrize("colour", [(60, 220, 220), (230, 230, 230), (245, 130, 30)])
def test_a_value_that_the_fit_never_saw_is_left_alone(demo_augmenter, colour):
    ink = draw("square", "red", np.random.default_rng(0))[..., :1] / 235
    image = (ink * colour).astype(np.uint8)
    assert demo_augmenter.read(PIL.Image.fromarray(image)) == {"colour": None}
    assert np.array_equal(demo_augmenter.apply(image, {"colour": "red"}), image)
    assert np.array_equal(demo_augmenter.apply(image, {"colour": "red"}, demo_augmenter.read(image)), image)
    batch = planes(np.stack([image, IMAGES[0]]))
    for images in (batch, (batch / 255).requires_grad_()):
        result, cells = Sampler(demo_augmenter, {"colour": "blue"}).batch(images)
        assert cells[:, 1].tolist() == [-1, demo_augmenter.factors[1].code("blue")]
        assert (result == images).flatten(1).all(1).tolist() == [True, False]


def test_a_reader_that_is_mostly_wrong_does_not_answer():
    """Each scene's own tint is far stronger than its camera's."""
    rng = np.random.default_rng(0)
    scenes = rng.uniform(0.2, 0.8, (300, 1, 1, 1, 3)) * rng.uniform(0.8, 1, (300, 1, 8, 8, 1))
    images = np.float32(scenes * (1 + 0.08 * np.eye(3))[:, None, None]).reshape(-1, 8, 8, 3)
    table = {"camera": ["a", "b", "c"] * 200, "scene": np.arange(600) // 3}
    augmenter = edt.fit(images[:600], table, pair_by="scene", family="colour")
    assert augmenter.summary["factors"]["camera"]["reader_accuracy"] < 0.5
    assert augmenter.read(images[600:])["camera"].count(None) > 240


def test_real_slides_of_new_patients_pass_in_sorted_order(public_data):
    fitted, table, roles, images, domains = input_checks.pairs("scanner_pairs")
    augmenter = edt.fit(fitted[:160], {k: v[:160] for k, v in table.items()}, **roles, family="colour")
    for stream in input_checks.right_streams(images):
        assert input_checks.refusals(augmenter, stream) == 0
        assert np.mean([augmenter.read(image)["domain"] for image in stream] == domains) > 0.7
    assert "channel_order" in input_checks.refusal(augmenter, [image[..., ::-1] for image in images])
