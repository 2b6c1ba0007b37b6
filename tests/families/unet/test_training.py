from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import edt_augment as edt
from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor
from edt_augment.families.colour import ColourFamily
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.ladder import Ladder
from edt_augment.fitting.unet.settings import UNetSettings
from edt_augment.fitting.unet.stopping import Check, Course
from edt_augment.fitting.unet.training import fit_unets
from tests.benchmarks import rooms
from tests.families.unet import badges


@pytest.mark.parametrize("distance", ["mse", "bce"])
def test_learns_from_exact_pairs(distance):
    assert badges.remaining(badges.fit(badges.evidence(), distance=distance)) < 0.25


@pytest.mark.parametrize(
    ("distance", "settings"),
    [
        ("wasserstein", {"steps": 300, "learning_rate": None}),
        ("mmd", {"steps": 300, "learning_rate": None, "l1": 0}),
        ("gan", {"steps": 500, "learning_rate": None}),
    ],
)
def test_learns_from_cells_without_pairs(distance, settings):
    family = badges.fit(badges.evidence(exact=False, count=60), distance=distance, **settings)
    assert badges.remaining(family) < 0.5


def test_a_tenth_of_the_pairs_may_be_mismatched():
    part = badges.evidence()
    images, wrong = part.images.clone(), torch.randperm(len(part))[: len(part) // 20]
    images[wrong] = images[torch.randint(len(part), wrong.shape)]
    assert badges.remaining(badges.fit(replace(part, images=images), steps=180)) < 0.15


def test_random_labels_are_given_up_early_and_do_nothing():
    part, steps = badges.evidence(), []
    noise = replace(part, images=part.images[torch.randperm(len(part))])
    family = badges.fit(
        noise, {"progress": lambda task, done, total: steps.append((done, total))}, steps=1200
    )
    images, source, target, _ = badges.new_pairs()
    assert steps[-1] == (150, 150)
    assert torch.equal(family(images, source, target), images)


def test_a_fit_that_levels_off_cools_down_and_ends():
    def course(errors, patience):
        course = Course.of(10_000)
        for error in errors:
            course.step += 70
            course.record(Check(error, error, 1.0, True), patience, trial_checks=3)
        return course

    levelled = course([0.5, 0.3, 0.3, 0.299], patience=2)
    assert (levelled.cooling_from, levelled.end, levelled.abandoned) == (280, 400, False)
    assert course([0.5, 0.3, 0.3, 0.28], patience=2).end == 10_000
    assert course([0.5] * 9, patience=0).end == 10_000


def test_commutation_carries_an_action_to_cells_that_its_own_pairs_never_show():
    """The left badge is only seen to change in bright scenes; the other factor, darkness, is known."""

    class Dimming(torch.nn.Module):
        factor = Factor("light", ("bright", "dark"))

        def forward(self, images, source, target):
            return images * 0.3 ** (target - source)[:, None, None, None]

    part = badges.evidence()
    part = replace(part, factors=(part.factor, Dimming.factor), cells=part.cells * torch.tensor([1, 0]))
    before, source, target, after = badges.new_pairs()
    alone, together = (
        (
            badges.fit(part, {"fitted": {"light": Dimming()}}, l2=l2)(0.3 * before, source, target)
            - 0.3 * after
        )
        .abs()
        .mean()
        for l2 in (0, 0.5)
    )
    assert together < 0.7 * alone


@pytest.mark.parametrize(("moving", "frame"), [(False, "object"), (True, "image")])
def test_a_lone_object_is_followed_unless_the_factor_moves_it(moving, frame):
    rng, images = np.random.default_rng(0), np.zeros((60, 48, 48, 1), np.uint8)
    for pair, (top, left) in zip(images.reshape(30, 2, 48, 48), rng.integers(4, 26, (30, 2)), strict=True):
        pair[0, top : top + 6, left : left + 6] = 255
        pair[1] = np.roll(pair[0], 9, 1) if moving else pair[0] | np.roll(pair[0], 2, 0)
    codes = np.arange(60)
    part = badges.as_evidence(images, codes[:, None] % 2, codes // 2, (Factor("f", (0, 1)),))
    assert badges.fit(part, steps=1).settings["frame"] == frame


def test_the_seed_decides_and_the_callers_stream_is_left_alone():
    part, state = badges.evidence(count=4), torch.get_rng_state()
    first, again, other = (
        badges.fit(part, {"seed": seed}, steps=4).network.stem.weight for seed in (1, 1, 2)
    )
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


class KilledError(Exception):
    pass


@pytest.mark.parametrize("distance", ["l1", "gan"])
def test_an_interrupted_fit_of_two_factors_resumes_to_the_same_weights(tmp_path, distance, monkeypatch):
    monkeypatch.setattr("edt_augment.fitting.unet.training.STEPS_BETWEEN_CHECKPOINTS", 10)
    monkeypatch.setattr("edt_augment.fitting.unet.learner.FEWEST_STEPS_BETWEEN_CHECKS", 10)
    parts = {name: badges.evidence(axis, count=8) for axis, name in enumerate(("left", "right"))}
    context, steps = FitContext(unet={"width": 4, "steps": 16, "batch_size": 4, "distance": distance}), []

    def kill(task, done, total):
        if done > 22:
            raise KilledError

    with pytest.raises(KilledError):
        fit_unets(parts, replace(context, checkpoints=tmp_path, progress=kill))
    resumed = fit_unets(
        parts, replace(context, checkpoints=tmp_path, progress=lambda task, done, total: steps.append(done))
    )
    assert steps[0] == 22
    for name, whole in fit_unets(parts, context).items():
        assert resumed[name].settings == whole.settings
        torch.testing.assert_close(resumed[name].state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_a_checkpoint_that_is_damaged_or_of_another_fit_is_not_resumed(tmp_path):
    def steps_taken(part, **settings):
        steps = []
        context = {"checkpoints": tmp_path, "progress": lambda task, done, total: steps.append(done)}
        badges.fit(part, context, steps=3, **settings)
        return len(steps)

    part = badges.evidence(count=4)
    assert (steps_taken(part), steps_taken(part)) == (3, 0)
    (file,) = tmp_path.iterdir()
    assert steps_taken(part, l1=1) == steps_taken(replace(part, images=1 - part.images)) == 3
    file.write_bytes(file.read_bytes()[:1000])
    assert steps_taken(part) == 3


def test_auto_reaches_the_network_and_the_file_keeps_it(tmp_path, hasty_readers):
    scenes, cells = badges.scenes_in_every_cell(16)
    table = {"scene": scenes, "left": cells[:, 0], "right": cells[:, 1]}
    images = badges.draw(scenes, cells)
    edt.fit(images, table, factors=["left"], pair_by="scene", unet=badges.QUICK).save(tmp_path / "a.edt")
    augmenter = edt.load(tmp_path / "a.edt")
    before, after = badges.draw([99, 99], [(0, 0), (2, 0)], size=16)
    assert augmenter.summary["factors"]["left"]["family"] == "unet"
    made = augmenter.apply(before, {"left": 2}, {"left": 0})
    assert cv2.absdiff(made, after).mean() < cv2.absdiff(before, after).mean() / 3


def test_a_hue_that_two_regions_can_share_is_not_left_to_a_colour_map():
    cells = np.array([(floor, wall, wall * 3 % 10, 3, 0, 7) for floor in range(10) for wall in range(10)])
    images = rooms.render(cells, size=16)
    ladder = Ladder(badges.as_evidence(images, cells, cells[:, 1], rooms.FACTORS), FitContext())

    class Recolouring(ColourFamily):
        """Right, except that whatever else has the floor's hue changes with it."""

        def forward(self, images, source, target):
            old, new = (torch.tensor(rooms.HUES)[codes][..., None, None] for codes in (source, target))
            brightness = images.amax(1, keepdim=True)
            return torch.where(
                (images - brightness * old).norm(dim=1, keepdim=True) < 0.05, brightness * new, images
            )

    recolouring = Recolouring(rooms.FACTORS[0], 3, table=True)
    ladder.climb({"colour": iter([recolouring])})
    assert ladder.chosen
    assert ladder.judge.remaining(ladder.best.score) < ladder.judge.poor
    assert ladder.wants_more


def test_composition_is_on_by_default_unless_exact_pairs_show_every_action():
    whole = badges.evidence(count=2)
    neighbours = whole.select(whole.values != 2 * (whole.groups % 2))
    default, asked = UNetSettings(), UNetSettings(l1=0.5)
    assert (default.weights_for(whole).l1, asked.weights_for(whole).l1) == (0, 0.5)
    assert default.weights_for(neighbours).l1 == default.weights_for(badges.evidence(exact=False)).l1 > 0


def test_settings_may_be_text():
    given = {"steps": " 2e3", "Batch-Size": "32", "l1": "0", "distance": "GAN ", "size": None}
    assert UNetSettings.parse(given) == UNetSettings(steps=2000, batch_size=32, l1=0, distance="gan")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": 5}, "Did you mean 'steps'"),
        ({"steps": "many"}, "steps must be a whole number"),
        ({"steps": 2.5}, "whole number"),
        ({"l2": -1}, "l2 must be a number from 0"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"distance": "wasserstien"}, "Did you mean 'wasserstein'"),
        ({"distance": "bce"}, "compares exact pairs"),
        ({"batch_size": 4}, "at least 8"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(EdtError, match=message):
        badges.fit(badges.evidence(exact=False, count=4), **settings)
