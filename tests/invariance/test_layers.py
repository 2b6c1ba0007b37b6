import math

import pytest
import torch
from torch import nn

from edt_augment import EdtError
from edt_augment.invariance import (
    CGConv2d,
    CGLinear,
    CGSequence,
    EquivariantLinear,
    Group,
    InvariantConv2d,
    InvariantLinear,
    Lattice,
    invariance_error,
)
from edt_augment.invariance.elements import as_matrices

THIRD = [[-0.5, -math.sqrt(0.75)], [math.sqrt(0.75), -0.5]]
SKEW = [[1, 1], [0, -1]]
SQUARE = Group.named("rot90+hflip", (4, 4))


def randomised(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer.double()


def matrices(group):
    return torch.from_numpy(as_matrices(group.generators))


def pooled(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()).double()


@pytest.mark.parametrize("group", [SQUARE, Group.symmetric(30), Group([SKEW])])
def test_invariant_linear(group):
    layer, inputs = randomised(InvariantLinear(group, 3)), torch.randn(5, group.degree).double()
    assert layer(inputs).std(0).min() > 0
    for matrix in matrices(group):
        torch.testing.assert_close(layer(inputs @ matrix.T), layer(inputs))


@pytest.mark.parametrize("rows", [(), (2, 2), (9,)])
@pytest.mark.parametrize(
    "build",
    [
        lambda: InvariantLinear(SQUARE, 6),
        lambda: InvariantLinear(Group([SKEW]), 6),
        lambda: CGLinear(Lattice.sequence(5), 6),
    ],
)
def test_few_rows_and_many_meet_the_same_weights(build, rows):
    layer = randomised(build())
    inputs = torch.randn(*rows, layer.basis.size).double().requires_grad_()
    results = [
        [outputs, *torch.autograd.grad(outputs.square().sum(), [inputs, layer.coefficients])]
        for outputs in (layer(inputs), inputs @ layer.weight.T + layer.bias)
    ]
    torch.testing.assert_close(*results)


def test_a_long_orbit_in_half_precision():
    layer = InvariantLinear(Group.cyclic(4096), 2).bfloat16()
    torch.testing.assert_close(layer(torch.ones(4096).bfloat16()), 64 * layer.coefficients[:, 0])


@pytest.mark.parametrize(
    ("into", "out"),
    [
        (SQUARE, Group.named("rot90+hflip", (3, 3))),
        (SQUARE, SQUARE.regular()),
        (Group.cyclic(3), Group([THIRD])),
        (Group([SKEW]), Group([SKEW])),
    ],
)
def test_equivariant_linear(into, out):
    layer, inputs = randomised(EquivariantLinear(into, out)), torch.randn(5, into.degree).double()
    for before, after in zip(matrices(into), matrices(out), strict=True):
        torch.testing.assert_close(layer(inputs @ before.T), layer(inputs) @ after.T)
        assert not torch.allclose(layer(inputs @ before.T), layer(inputs))


def test_the_regular_representation_is_of_the_same_group():
    # Were the generators paired wrongly, fewer maps would commute with them.
    assert EquivariantLinear(SQUARE, SQUARE.regular()).basis.dim == SQUARE.degree


def test_a_network_of_invariant_convolutions():
    first = InvariantConv2d(3, 4, 3, "rot90+hflip+rgb", stride=2, padding=1)
    network = pooled(first, nn.ReLU(), InvariantConv2d(4, 4, 3, "rot90+hflip"), nn.Tanh())
    images = torch.randn(2, 3, 9, 13).double()
    assert invariance_error(network, images, "rot90+hflip+rgb") < 1e-12
    assert invariance_error(pooled(nn.Conv2d(3, 4, 3), nn.ReLU()), images, "rot90") > 1e-3
    with pytest.raises(EdtError, match=r"off-centre.*7 or 9"):
        network(images[..., :8])


def test_pruning_makes_a_cg_convolution_exact():
    layer = CGConv2d(3, 4, 5, ["rot90", "rgb", "vflip"], padding=2)
    network, images = pooled(layer, nn.ReLU()), torch.randn(2, 3, 8, 8).double()
    with torch.no_grad():
        for block in layer.blocks:
            layer.coefficients[..., block.columns] *= 1 if "rot90" in block.invariant_to else 1e-3
    assert layer.invariant_to == set()
    assert invariance_error(network, images, "rot90") > 1e-6
    layer.prune()
    assert layer.invariant_to == {"rot90"}
    assert invariance_error(network, images, "rot90") < 1e-12
    assert invariance_error(network, images, "rgb") > 1e-3


def test_later_cg_convolutions_share_one_basis_between_channels():
    assert CGConv2d(8, 4, 3, ["rot90", "vflip"]).coefficients.shape == (4, 8, 9)


@pytest.mark.parametrize("in_features", [None, 3])
def test_cg_sequence_singles_out_positions(in_features):
    layer, inputs = CGSequence(5, 2, in_features), torch.randn(1, 5, 3)
    with torch.no_grad():
        layer.coefficients[..., 2:] = 0
    assert layer.invariant_to == {1, 2, 3, 4}
    assert layer(inputs).shape == (1, 2)
    torch.testing.assert_close(layer(inputs[:, [0, 4, 3, 1, 2]]), layer(inputs))
    assert not torch.allclose(layer(inputs[:, [1, 0, 2, 3, 4]]), layer(inputs))


def test_the_basis_is_saved_with_its_coefficients():
    saved, fresh = (CGLinear(Lattice.named(["rot90", "vflip"], (3, 3)), 2) for _ in range(2))
    saved.basis.vectors.neg_()
    fresh.load_state_dict(saved.state_dict())
    assert torch.equal(fresh.weight, saved.weight)


def test_refusals():
    with pytest.raises(EdtError, match="Flatten"):
        InvariantLinear(SQUARE, 2)(torch.rand(1, 4, 4))
    with pytest.raises(TypeError, match=r"Group\.named"):
        InvariantLinear("rot90", 2)
    for options in ({"kernel_size": (3, 3)}, {"kernel_size": 3, "padding": "same"}):
        with pytest.raises(TypeError, match="one whole number"):
            InvariantConv2d(3, 3, group="rot90", **options)
    with pytest.raises(EdtError, match="kernel's shape"):
        InvariantConv2d(3, 3, 3, SQUARE)
