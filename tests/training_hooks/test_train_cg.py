from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from edt_augment import EdtError, EdtWarning, invariance_error
from edt_augment.invariance import CGConv2d, CGLinear, CGSequence, Group, Lattice
from training_hooks import train_cg


def halves(inputs, targets, size=64):
    return [
        list(zip(x.split(size), y.split(size), strict=True))
        for x, y in zip(inputs.chunk(2), targets.chunk(2), strict=True)
    ]


def bright_halves():
    """Red images, labelled by whether the top or the bottom is the brighter."""
    labels, images = torch.arange(130) % 2, torch.zeros(130, 3, 4, 4)
    images[:, 0] = torch.rand(130, 4, 4) + torch.stack([labels, labels, 1 - labels, 1 - labels], 1)[..., None]
    return images, labels


def test_it_keeps_what_the_labels_allow_and_leaves_the_callers_things_alone():
    images, labels = bright_halves()
    # The last batch is a lone image, which batch normalisation would refuse.
    order = torch.randperm(130)
    loaders = [
        DataLoader(TensorDataset(images[rows], labels[rows]), 32, shuffle=True) for rows in order.chunk(2)
    ]
    layer = CGConv2d(3, 4, 4, ["vflip", "hflip", "rgb"])
    model = nn.Sequential(layer, nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4, 2))
    before, stream = deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        found = train_cg(model, *loaders, steps=30)
    assert torch.equal(torch.get_rng_state(), stream)
    torch.testing.assert_close(model.state_dict(), before)
    assert found.invariances == ("hflip", "rgb")
    assert found.accuracy > 0.95 and not found.model.training
    model.load_state_dict(found.model.state_dict())
    assert (
        invariance_error(model, images, "hflip+rgb") < 1e-5 < 0.1 < invariance_error(model, images, "vflip")
    )


def test_an_invariance_that_another_layer_breaks_is_not_claimed():
    model = nn.Sequential(CGConv2d(3, 2, 3, ["vflip"], padding=1), nn.Flatten(), nn.Linear(32, 2))
    with pytest.warns(EdtWarning, match="kept vflip, but the whole network did not"):
        found = train_cg(model, *halves(*bright_halves()), steps=30)
    assert found.invariances == ()


def test_a_dense_layer_with_groups_of_ones_own():
    inputs = torch.randn(256, 4)
    groups = {"first two": Group([[1, 0, 2, 3]]), "last two": Group([[0, 1, 3, 2]])}
    labels = (inputs @ torch.tensor([1.0, 1, 1, -1]) > 0).long()
    found = train_cg(CGLinear(Lattice.of(groups), 2), *halves(inputs, labels), steps=40, lr=0.1)
    assert found.invariances == ("first two",)


@pytest.mark.parametrize(
    ("weights", "tied"),
    [([1, 1, 1, 1, 1], ((0, 1, 2, 3, 4),)), ([2, 0, -1, 2, -1], ((0, 3), (2, 4))), ([1, 2, 3], ())],
)
def test_it_ties_any_positions_and_only_those(weights, tied):
    inputs = torch.randn(512, len(weights), 1)
    # The outputs are (B, 1) and the targets (B,).
    targets = inputs[..., 0] @ torch.tensor(weights).float() + 0.1 * torch.randn(512)
    found = train_cg(
        CGSequence(len(weights), 1), *halves(inputs, targets, 256), loss=F.mse_loss, steps=60, lr=0.3
    )
    assert found.invariances == tied
    assert found.loss < 0.02 and found.accuracy is None


def test_a_difference_learned_on_sorted_pairs_holds_on_others():
    inputs = torch.rand(256, 2, 1).sort(1).values
    model = nn.Sequential(CGSequence(2, 16), nn.ReLU(), nn.Linear(16, 1))
    targets = inputs[:, 1] - inputs[:, 0] + 0.02 * torch.randn(256, 1)
    found = train_cg(model, *halves(inputs, targets, 128), loss=F.mse_loss, tolerance=1, steps=100, lr=0.05)
    assert F.mse_loss(found.model(inputs.flip(1)), -targets) < 0.005


def test_ties_are_exact_outlast_training_and_are_saved():
    layer, loaded, inputs = CGSequence(5, 2, 3), CGSequence(5, 2, 3), torch.randn(4, 5, 3).double()
    untied = deepcopy(layer.state_dict())
    layer.tie([0, 2], [2, 4], torch.tensor([1, 3]))
    nn.init.normal_(layer.coefficients)
    loaded.load_state_dict(layer.state_dict())
    assert loaded.ties == ((0, 2, 4), (1, 3)) and loaded.invariant_to == {0, 2, 4}
    torch.testing.assert_close(loaded.basis(loaded.basis.solve(loaded.weight)), layer.weight)
    outputs = loaded.double()(inputs)
    torch.testing.assert_close(loaded(inputs[:, [4, 3, 0, 1, 2]]), outputs, rtol=0, atol=1e-12)
    assert not torch.allclose(loaded(inputs[:, [1, 0, 2, 3, 4]]), outputs)
    layer.load_state_dict(untied)
    assert len(layer.ties) == 5
    with pytest.raises(EdtError, match="from 0 to 4"):
        layer.tie([4, 5])
    with pytest.raises(EdtError, match="as a list"):
        layer.tie(0, 1)


INPUTS, LABELS = torch.ones(8, 3, 1), torch.arange(8) % 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": nn.Linear(1, 2)}, "select_invariance"),
        ({"val_loader": []}, "no batches"),
        ({"train_loader": iter([])}, "not iterators"),
        ({"val_loader": [{"x": INPUTS}]}, r"\(inputs, targets\)"),
        ({"val_loader": TensorDataset(INPUTS, LABELS)}, "pass a DataLoader"),
        ({"val_loader": [(INPUTS, LABELS + 1)]}, "labels run from 1 to 2"),
        ({"val_loader": [(INPUTS, LABELS.float())]}, "mse_loss"),
        ({"train_loader": [(INPUTS * torch.nan, LABELS)]}, "NaN"),
        ({"loss": "mse"}, "must be a function"),
        ({"steps": 0}, "steps >= 1"),
        ({}, "guessing"),
        ({"model": CGSequence(3, 1), "loss": F.mse_loss}, "constant answer"),
        ({"model": CGSequence(3, 1), "loss": lambda outputs, _: 0 * outputs}, "constant answer"),
        ({"model": CGSequence(3, 2).requires_grad_(False)}, "frozen"),
        ({"seed": None}, "whole number"),
    ],
)
def test_refusals(changes, message):
    batches = [(INPUTS, LABELS)]
    arguments = {"model": CGSequence(3, 2), "train_loader": batches, "val_loader": batches, "steps": 2}
    with pytest.raises((EdtError, TypeError), match=message):
        train_cg(**arguments | changes)
