"""Continuous factors through every interface, on hand-made augmenters."""

import copy
import pickle

import albumentations as A
import numpy as np
import pytest
import torch

import edt_augment as edt
from edt_augment._support.errors import EdtWarning
from edt_augment.albumentations import RandomFactorAction as ArrayAction
from edt_augment.algebra import Factor
from edt_augment.families import WarpFamily
from edt_augment.families.smooth import smoothed
from edt_augment.kernels.affine import warp_maps
from edt_augment.sampler import Sampler
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import dial
from training_hooks import FillingHook

COARSE = torch.rand(16, 3, 3, 3, generator=torch.Generator().manual_seed(0))
BATCH = 0.1 + 0.6 * torch.nn.functional.interpolate(COARSE, 16, mode="bilinear")
IMAGE = BATCH[0]


@pytest.fixture(scope="module")
def line():
    return dial("gain")


@pytest.fixture(scope="module")
def circle():
    return dial("gain", 24)


def moved(augmenter, source, target, image=IMAGE):
    (name,) = augmenter.learned
    return augmenter.apply(image, {name: target}, {name: source})


@pytest.mark.parametrize("form", ["matrix", "curves", "table", "gain and offset", "warp"])
def test_each_family_varies_smoothly_and_alike_in_torch_and_compiled(form):
    augmenter = dial(form)
    images = torch.stack([moved(augmenter, -0.33, value) for value in np.linspace(-1.1, 1.1, 89)])
    steps = images.diff(dim=0).abs().mean((1, 2, 3))
    assert (steps > 0).all()
    assert steps.max() < 0.3 * (images[10:] - images[:-10]).abs().mean((1, 2, 3)).max()
    assert 0 <= images.min() <= images.max() <= 1
    in_torch = moved(augmenter, -0.33, 1.1, IMAGE.clone().requires_grad_())
    assert (in_torch - images[-1]).abs().max() < 2 / 255


def test_a_circle_closes(circle):
    assert torch.equal(moved(circle, 7, 24), moved(circle, 7, 0))
    assert torch.equal(moved(circle, 31, -1), moved(circle, 7, 23))
    across, along = (moved(circle, 7, a) - moved(circle, 7, b) for a, b in ((23.9, 0.1), (23, 1)))
    assert 0 < across.abs().mean() < 0.2 * along.abs().mean()


def test_turns_are_joined_as_angles():
    factor = Factor.of_numbers("angle", np.array([0, 90, 180, 270]), 360)
    turns = torch.linalg.matrix_exp(
        torch.arange(4.0)[:, None, None] * torch.tensor([[0, -1.0], [1, 0]]) * np.pi / 2
    )
    family = smoothed(
        WarpFamily(factor, 3, motion=["rotation"]).set_maps(warp_maps(turns, torch.zeros(4, 2)))
    )
    (kernel,) = family.kernels(*torch.tensor([[factor.exact_code(315)], [factor.exact_code(15)]]))
    assert kernel.maps[0, :2, 0].tolist() == pytest.approx([0.5, 0.75**0.5], abs=0.005)


def test_beyond_the_range_a_target_is_refused_and_a_source_is_the_nearer_end(line):
    for ask in (lambda: moved(line, 0, 1.2), lambda: RandomFactorAction(line, {"gain": [0, 1.2]})):
        with pytest.raises(edt.EdtError, match=r"fitted from -1 to 1.*Ask for -1\.1 to 1\.1"):
            ask()
    with pytest.warns(EdtWarning, match="nearer end"):
        assert torch.equal(moved(line, 40, 0), moved(line, 1.1, 0))
    with pytest.raises(edt.EdtError, match="finite number"):
        RandomFactorAction(line)({"image": BATCH[:2], "factors": {"gain": torch.tensor([0, torch.inf])}})


@pytest.mark.parametrize(
    "form", [torch.Tensor.clone, torch.Tensor.double, torch.Tensor.numpy, torch.Tensor.tolist]
)
@pytest.mark.parametrize("which", ["line", "circle"])
def test_a_batch_comes_back_with_the_numbers_that_made_it(which, form, request):
    augmenter, old = request.getfixturevalue(which), torch.linspace(-0.9, 0.9, 16)
    torch.manual_seed(0)
    images, _, values = FillingHook(augmenter, p=0.6).fill(
        (BATCH, torch.zeros(16).long(), {"gain": form(old)})
    )
    assert type(values["gain"]) is type(form(old))
    new = torch.as_tensor(values["gain"]).float()
    assert torch.equal(new == old, (images == BATCH).flatten(1).all(1))
    assert 3 < (new != old).sum() < 16
    expected = torch.stack([moved(augmenter, *each) for each in zip(old, new, BATCH, strict=True)])
    assert (images - expected).abs().max() < 1e-4


def test_both_transforms_draw_any_number_and_keep_a_fixed_one(line):
    pipeline, transform, array = (
        A.Compose([ArrayAction(line)], seed=0),
        RandomFactorAction(line),
        IMAGE.movedim(0, 2).numpy(),
    )
    torch.manual_seed(0)
    for call, image in ((lambda **sample: transform(sample), IMAGE), (pipeline, array)):
        samples = [call(image=image, factors={"gain": 0}) for _ in range(200)]
        drawn = [sample["factors"]["gain"] for sample in samples]
        assert len(set(drawn)) == 200
        assert np.histogram(drawn, 4, (-1, 1))[0] == pytest.approx([50] * 4, abs=20)
        assert np.allclose(samples[0]["image"], moved(line, 0, drawn[0], image), atol=1e-5)
    for wanted, drawn in ((0.37, {0.37}), ([-0.5, 0.37], {-0.5, 0.37})):
        pipeline = A.from_dict(A.to_dict(A.Compose([ArrayAction(line, {"gain": wanted})])))
        assert {pipeline(image=array, factors={"gain": 0})["factors"]["gain"] for _ in range(30)} == drawn
    assert ArrayAction(line, {"gain": None}).factors == {"gain": None}


def test_cells_are_bins(line):
    assert set(Sampler(line).batch(BATCH)[1][:, 1].tolist()) <= set(range(8))


def test_reading_gives_numbers_alike_in_torch_and_compiled(line):
    numbers = line.read(BATCH)["gain"]
    assert len(set(numbers)) > 8
    factor = line.factors[1]
    assert numbers == pytest.approx(
        [factor.value(c) for c in line.reader("gain").codes(BATCH).tolist()], abs=1e-4
    )


def test_a_compiled_graph_takes_and_returns_numbers(circle):
    transform = RandomFactorAction(circle, {"gain": 23.5})
    sample = {"image": BATCH, "factors": {"gain": torch.linspace(-3, 30, 16)}}
    result = torch.compile(transform, backend="eager")(sample)
    assert result["factors"]["gain"].tolist() == [23.5] * 16
    assert (result["image"] - transform(sample)["image"]).abs().max() < 1e-4


def test_it_is_stored_by_its_bins_and_survives_copies(circle, tmp_path):
    circle.save(tmp_path / "hour.edt")
    assert (tmp_path / "hour.edt").stat().st_size < 300_000
    for other in (edt.load(tmp_path / "hour.edt"), pickle.loads(pickle.dumps(circle)), copy.deepcopy(circle)):
        assert other.factors == circle.factors
        assert torch.equal(moved(other, 3.3, 17.1), moved(circle, 3.3, 17.1))
        assert other.read(IMAGE) == circle.read(IMAGE)
    other.load_state_dict({name: 0 * value for name, value in other.state_dict().items()})
    assert torch.allclose(moved(other, 3.3, 17.1), IMAGE)


def test_a_filled_dataset_describes_the_number_of_each_image(line):
    numbers = np.linspace(-0.95, 0.95, 16)
    dataset = edt.FilledDataset(BATCH, line, {"label": (numbers > 0) * 1, "gain": numbers}, length=48)
    dataset.set_epoch(0)
    drawn = set()
    for index in range(len(dataset)):
        about = dataset.describe(index)
        source, number = about["source"], about["factors"]["gain"]
        assert (dataset[index][0] - moved(line, numbers[source], number, BATCH[source])).abs().max() < 1e-4
        drawn.add(number)
    assert drawn - set(numbers)
