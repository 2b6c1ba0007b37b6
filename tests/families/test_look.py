"""A donor's look, `like=`, the shortcut that a fit leaves, and a new site."""

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import edt_augment as edt
from edt_augment.torchvision import RandomFactorAction
from tests.benchmarks.handmade import handmade, in_levels

# The colours of a cell and of the glass around it.
PLAIN, YELLOW, WHITE, NEW = np.array(
    [
        [(70, 40, 130), (240, 210, 200)],
        [(130, 30, 40), (235, 220, 110)],
        [(90, 70, 190), (240, 240, 250)],
        [(30, 100, 90), (170, 200, 190)],
    ]
)


def cells(kinds, stains, seed=0):
    """Discs, rings and bars, each of its own size and place."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:24, :24] - 11.5
    images = []
    for kind, (ink, glass) in zip(kinds, stains, strict=True):
        down, across, radius = y - rng.uniform(-2, 2), x - rng.uniform(-2, 2), rng.uniform(6, 9)
        far = np.hypot(down, across) / radius
        shape = [far < 1, (far < 1) & (far > 0.6), (abs(down) < 3) & (abs(across) < radius)][kind]
        images.append(np.where(shape[..., None], ink, glass) + rng.normal(0, 2, (24, 24, 3)))
    return np.array(images).clip(0, 255).round().astype(np.uint8)


def glass_of(image):
    return in_levels(image)[:2].mean((0, 1))


@pytest.fixture(scope="module")
def labs():
    """The south has two stains and no bars. Nothing from the east is labelled."""
    rows = [(kind, "north", PLAIN) for kind in (0, 1, 2) * 30]
    rows += [(kind, "south", stain) for kind in (0, 1) for stain in (YELLOW, WHITE) * 20]
    rows += [(kind, "east", NEW) for kind in (0, 1, 1, 2) * 15]
    kinds, names, stains = zip(*rows, strict=True)
    table = {"kind": [None if lab == "east" else kind for kind, lab, _ in rows], "lab": names}
    with pytest.warns(edt.EdtWarning, match="unlabelled"):
        return edt.fit(cells(kinds, stains), table, label="kind")


def test_random_actions_draw_each_of_a_laboratorys_stains(labs, tmp_path):
    labs.save(tmp_path / "labs.edt")
    transform = RandomFactorAction(tmp_path / "labs.edt", factors={"lab": ["south", "south"]})
    bars = torch.from_numpy(cells([2] * 60, [PLAIN] * 60, seed=1)).movedim(-1, 1)
    glass = np.array([glass_of(transform(image)) for image in bars])
    distances = np.abs(glass[:, None] - [YELLOW[1], WHITE[1]]).max(2)
    assert np.median(distances.min(1)) < 12
    assert 0.25 < distances.argmin(1).mean() < 0.75


@pytest.mark.parametrize("stain", [YELLOW, WHITE])
@pytest.mark.parametrize(
    "form", [np.array, PIL.Image.fromarray, lambda image: torch.tensor(image).movedim(2, 0)[None] / 255]
)
def test_like_takes_the_look_of_one_image(labs, stain, form):
    image, truth = (cells([2], [each], seed=2)[0] for each in (PLAIN, stain))
    result = labs.apply(form(image), like=form(cells([0], [stain], seed=3)[0]) if form is np.array else truth)
    assert type(result) is type(form(image))
    assert np.abs(in_levels(result) - truth).mean() < 8


def test_apply_needs_a_target_or_one_image(labs):
    images = cells([0, 1], [PLAIN] * 2)
    with pytest.raises(edt.EdtError, match="like="):
        labs.apply(images[0])
    with pytest.raises(edt.EdtError, match="one image"):
        labs.apply(images[0], like=images)
    with pytest.raises(edt.EdtError, match="no image"):
        labs.apply(images[0], like=torch.zeros(8, 8))


def test_a_new_site_is_a_value_to_go_to_and_from(labs):
    north, east = (cells([1], [stain], seed=4)[0] for stain in (PLAIN, NEW))
    assert labs.read(east) == {"lab": "east"} and labs.summary["unlabelled"] == 60
    nothing = np.abs(in_levels(north) - east).mean()
    assert np.abs(in_levels(labs.apply(east, {"lab": "north"})) - north).mean() < nothing / 3
    assert np.abs(in_levels(labs.apply(north, {"lab": "east"})) - east).mean() < nothing / 3
    assert labs.summary["cells"]["fillable"] == 4


def test_where_filling_is_enough_the_fit_says_so(demo_augmenter):
    summary = demo_augmenter.summary
    figures = summary["factors"]["colour"]
    assert figures["shortcut_left"] < 0.1 and figures["class_kept"] > 0.9 and figures["family"] == "colour"
    assert (summary["advice"], summary["placement"]) == ("transform", "before_jitter")


def test_a_trace_that_no_colour_map_removes_is_owned_up_to():
    kinds, south = np.tile([0, 1, 1, 2], 40), np.tile([0, 0, 1, 1], 40) == 1
    images = cells(kinds, np.where(south[:, None, None], YELLOW, PLAIN))
    images[south, ::3] = images[south, ::3] * 0.7
    summary = edt.fit(images, {"kind": kinds, "south": south}, label="kind", family="colour").summary
    figures = summary["factors"]["south"]
    assert figures["shortcut_left"] > 0.5 and "explains" not in figures["verdict"]
    assert summary["advice"] == "collect" and "CompositionalHead" in " ".join(summary["next"])
    assert {cell["kind"] for cell in summary["collect"]} == {0, 2}


@pytest.mark.parametrize(("form", "channels"), [("look", 3), ("matrix and look", 3), ("look", 1)])
def test_the_compiled_look_is_the_torch_one(form, channels):
    apply = handmade(form, channels=channels).applier.apply_batch
    images = torch.from_numpy(cells([0, 1, 2, 0, 1], [PLAIN, YELLOW, WHITE, NEW, PLAIN])[..., :channels])
    images = images.movedim(-1, 1).repeat_interleave(2, 3)
    draw = [{1: it} for it in (torch.arange(5), torch.tensor([3, 1, 0, 4, 2]), torch.linspace(0, 0.99, 5))]
    compiled, exact = apply(images, *draw).float(), apply((images / 255).requires_grad_(), *draw) * 255
    assert (compiled - exact).abs().max() < 1 < (compiled - images).abs().mean()


@given(st.integers(0, 255), st.sampled_from(range(3)))
def test_a_blank_donor_does_not_erase_the_subject(level, kind):
    image = cells([kind], [PLAIN])[0]
    result = handmade(labels=()).apply(image, like=np.full((9, 9, 3), level, np.uint8))
    assert result.mean(2).std() > image.mean(2).std() / 3


@given(st.integers(0, 99))
def test_an_image_is_already_like_itself(seed):
    image = np.random.default_rng(seed).integers(256, size=(12, 40, 3), dtype=np.uint8)
    assert np.abs(in_levels(handmade(labels=()).apply(image, like=image)) - image).max() <= 1
