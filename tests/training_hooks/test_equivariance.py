import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import edt_augment as edt
from edt_augment.algebra import KINDS, Factor
from edt_augment.families.unet import UNetFamily
from edt_augment.model.actions import Actions
from tests.training_hooks.levels import level_augmenter, level_images, level_logits, level_of
from training_hooks import EquivarianceLoss, JointTraining
from training_hooks.predictions import as_prediction

CELLS = torch.tensor([(code, 0) for code in range(5)] * 8)
IMAGES = level_images(CELLS[:, 0])


def phase(images):
    angles = 2 * math.pi * level_of(images) / 5
    return torch.stack([angles.cos(), angles.sin()], 1)


PERFECT = {
    "categorical logits": ("categorical", level_logits),
    "ordered logits": ("ordered", level_logits),
    "number": ("ordered", lambda images: level_of(images) / 4),
    "number, whole turns out": ("cyclic", lambda images: level_of(images) / 5 + torch.arange(len(images))),
    "cosine and sine": ("cyclic", phase),
}


@pytest.mark.parametrize("name", PERFECT)
def test_only_an_equivariant_predictor_has_no_loss(name):
    kind, model = PERFECT[name]
    loss = EquivarianceLoss(level_augmenter(kind), consistency=1, outputs="level")
    assert loss(model, IMAGES, CELLS) < 1e-4
    assert loss(lambda images: model(images * 0 + 0.4), IMAGES, CELLS) > 0.05


def test_the_consistency_term_needs_no_labels_and_forgives_an_offset():
    loss = EquivarianceLoss(level_augmenter(), consistency=1)
    assert loss(lambda images: level_of(images) / 4 + 3, IMAGES) < 1e-8
    assert loss(lambda images: level_of(images) / 4 + 3, IMAGES, CELLS) == pytest.approx(9, abs=1e-3)
    assert loss(lambda images: -level_of(images) / 4, IMAGES) > 0.1


def test_an_action_must_leave_the_other_predictions_alone():
    def model(leak):
        return lambda images: (level_of(images) / 4, leak * level_logits(images)[:, :3])

    loss = EquivarianceLoss(level_augmenter(), consistency=1, outputs=["level", "other"])
    assert loss(model(0), IMAGES) < 1e-6
    assert loss(model(1), IMAGES) > 0.05


def test_regression_targets_need_not_be_evenly_spaced():
    loss = EquivarianceLoss(level_augmenter(), positions={"level": [0, 1, 4, 9, 16]})
    assert loss(lambda images: {"level": level_of(images).square()}, IMAGES, CELLS) < 1e-6


@given(st.sampled_from(KINDS), st.lists(st.integers(0, 4), min_size=3, max_size=3))
def test_class_probabilities_move_as_the_factors_action_says(kind, codes):
    factor, (predicted, source, target) = Factor("f", tuple("abcde"), kind), codes
    for after in range(5):
        prediction = as_prediction(factor, 50 * torch.eye(5)[[after, predicted]])
        distance = prediction.inconsistency(torch.tensor([source]), torch.tensor([target]))
        assert (distance < 1e-6) == (after == factor.between(source, target)(predicted))


def test_the_consistency_term_teaches_values_that_have_no_labels():
    line, loss = nn.Linear(1, 1), EquivarianceLoss(level_augmenter(), consistency=1)
    optimiser = torch.optim.SGD(line.parameters(), 0.1)
    for _ in range(60):
        optimiser.zero_grad()
        loss(lambda images: line(level_of(images)[:, None]), IMAGES).backward()
        optimiser.step()
    assert line.weight.item() == pytest.approx(1 / 4, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "cells", "message"),
    [
        (lambda images: images[:, :, 0, 0], CELLS, "gives 3 numbers"),
        (lambda images: (images, images), CELLS, "outputs="),
        (lambda images: {"levle": images}, CELLS, "Did you mean 'level'"),
        (level_logits, CELLS[:, 0], "a code for each"),
        (level_logits, CELLS - 1, "-1 for 'level'"),
        (level_logits, CELLS.flip(1), "3 for 'other'"),
        (level_logits, CELLS / 2, "0.5 for 'level'"),
    ],
)
def test_outputs_and_cells_of_the_wrong_form_are_named(model, cells, message):
    with pytest.raises(edt.EdtError, match=message):
        EquivarianceLoss(level_augmenter())(model, IMAGES, cells)


def joint_training(extra=(), **options):
    """An untrained U-Net on the levels, and a predictor. `extra` rows come with black images."""
    exact = level_augmenter()
    actions = Actions({0: UNetFamily(exact.factors[0], 3, width=4, size=(8, 8))}, {0: exact.reader("level")})
    loss = EquivarianceLoss(edt.Augmenter(exact.grid, exact.labels, actions, 3))
    images = level_images(torch.arange(5)).repeat(1, 1, 2, 2)
    rows = [*((level, "a", "x", False, "") for level in range(5)), *extra]
    table = dict(
        zip(("level", "other", "scene", "generated", "source_image"), zip(*rows, strict=True), strict=True)
    )
    pixels = torch.cat([images, torch.zeros(len(extra), 3, 8, 8)])
    joint = JointTraining(loss, pixels, table, learning_rate=0.01, **options)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 5))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    return joint, model, images, lambda: joint.step(model, optimiser, images, CELLS[:5])


@pytest.mark.parametrize("mode", ["joint", "alternating"])
def test_joint_training_improves_a_copy_of_the_augmenter(mode, tmp_path):
    joint, model, images, step = joint_training(mode=mode)

    def error(augmenter):
        return (augmenter.apply(images[0], {"level": 4}, {"level": 0}) - images[4]).abs().mean()

    before, weights = error(joint.loss.augmenter), model[1].weight.detach().clone()
    assert not any(step().requires_grad for _ in range(60))
    joint.result().save(tmp_path / "joint.edt")
    assert error(edt.load(tmp_path / "joint.edt")) < before / 2
    assert error(joint.loss.augmenter) == before
    assert not torch.equal(model[1].weight, weights)


@pytest.mark.parametrize("mode", ["joint", "alternating"])
def test_the_predictors_loss_reaches_the_augmenter(mode):
    def gradient(feedback):
        torch.manual_seed(0)
        joint, _, _, step = joint_training(mode=mode, feedback=feedback)
        step()
        return joint.actions.family(0).network.paint.bias.grad * feedback

    assert not torch.allclose(gradient(10), gradient(0.01), atol=1e-5)


@pytest.mark.parametrize(
    "extra", [[(0, "a", "x", True, "0.png")] * 9, [(level, "a", "", False, "") for level in range(5)]]
)
def test_joint_training_learns_nothing_from_generated_or_unpaired_rows(extra):
    def gradient(rows):
        torch.manual_seed(0)
        joint, _, _, step = joint_training(rows, pair_by="scene")
        step()
        return joint.actions.family(0).network.paint.bias.grad

    assert torch.equal(gradient(extra), gradient(()))


def test_joint_training_needs_a_network():
    with pytest.raises(edt.EdtError, match="no U-Net"):
        JointTraining(EquivarianceLoss(level_augmenter()), IMAGES, {})
