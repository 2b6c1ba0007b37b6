import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edt_augment import EdtError
from edt_augment.invariance import CGLinear, CGSequence, Lattice
from training_hooks.cg_penalty import CGPenalty

NAMES = {"r": "rot90", "c": "rgb", "v": "vflip"}


def layer_using(lattice, used):
    layer = CGLinear(lattice, 2).double()
    with torch.no_grad():
        layer.coefficients.zero_()
        for block in layer.blocks:
            if block.invariant_to in used:
                layer.coefficients[:, block.columns] = (2 * block.dim) ** -0.5
    return layer


def costs(layer):
    penalties = CGPenalty(1, exact=True), CGPenalty(1), CGPenalty(1, temperature=10)
    return [penalty(layer).item() for penalty in penalties]


@pytest.mark.parametrize(
    ("shape", "used", "expected"),
    [
        ((3, 3, 3), ["rcv"], [0, 0, 0]),
        ((3, 3, 3), ["rcv", "rv"], [2, 3 / 4, 1.735537]),
        ((3, 3, 3), ["rcv", "rv", "cv"], [3, 4 / 3, 2.683983]),
        ((3, 3, 3), ["rcv", "c"], [4, 7 / 4, 3.553719]),
        ((3, 3, 3), ["rcv", "rv", "cv", "c", "v", ""], [6, 155 / 36, 5.800678]),
        ((3, 3), ["rv", "v", ""], [3, 13 / 8, 2.802404]),
        ((3, 5, 5), ["rcv", "rc", "rv", "c", "v"], [6, 34 / 9, 5.668934]),
    ],
)
def test_values_on_kernels(shape, used, expected):
    lattice = Lattice.named(list(NAMES.values()) if len(shape) == 3 else ["rot90", "vflip"], shape)
    layer = layer_using(lattice, [{NAMES[letter] for letter in letters} for letters in used])
    assert costs(layer) == pytest.approx(expected, abs=1e-6)


def test_values_on_a_sequence():
    lattice = Lattice.sequence(10)
    layer = layer_using(lattice, [block.invariant_to for block in lattice.blocks[:6]])
    assert costs(layer) == pytest.approx([6, 35 / 12, 5.436720], abs=1e-6)


@pytest.mark.parametrize(
    ("weights", "expected"), [([1] * 10, 0), ([0] + [1] * 9, 2), ([1, -1] * 5, 6), ([1] * 9 + [0], 10)]
)
def test_exact_cost_of_sequence_weights(weights, expected):
    layer = CGSequence(10, 1).double()
    with torch.no_grad():
        layer.coefficients.copy_(layer.basis.solve(torch.tensor(weights).double()))
    layer.prune(1e-9)
    assert CGPenalty(1, exact=True)(layer) == expected


def test_layers_add_up_and_the_sigmoid_step_tends_to_the_count():
    model = nn.Sequential(CGSequence(4, 2), nn.Sequential(CGSequence(3, 2)))
    assert CGPenalty(exact=True)(model) == 10 * (4 + 3)
    assert CGPenalty(temperature=1e4, step="sigmoid")(model).item() == pytest.approx(70)


def test_the_gradient_at_zero_is_zero():
    layer = layer_using(Lattice.sequence(4), [])
    CGPenalty()(layer).backward()
    assert not layer.coefficients.grad.any()


@pytest.mark.parametrize(("strength", "kept"), [(0.1, {0, 1, 2, 3}), (0, {3})])
def test_it_keeps_an_invariance_that_the_data_never_shows(strength, kept):
    # Only the first position ever varies, so nothing in the data says that the others count alike.
    inputs = torch.zeros(64, 4, 1)
    inputs[:, 0] = torch.randn(64, 1)
    layer, penalty = CGSequence(4, 1), CGPenalty(strength)
    optimiser = torch.optim.Adam(layer.parameters())
    for step in range(400):
        optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / 400)
        optimiser.zero_grad()
        (F.mse_loss(layer(inputs), inputs.sum(1)) + penalty(layer)).backward()
        optimiser.step()
    layer.prune()
    assert layer.invariant_to == kept


def test_refusals():
    with pytest.raises(EdtError, match="no CGLinear"):
        CGPenalty()(nn.Linear(2, 2))
    with pytest.raises(EdtError, match="temperature"):
        CGPenalty(temperature=0)
