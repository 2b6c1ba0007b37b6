import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment import EdtError
from edt_augment.invariance import Group, equivariant_basis, invariant_basis, reynolds


def in_matrices(group):
    return Group(np.eye(group.degree)[group.generators])


def projector(basis):
    return basis.matrix() @ basis.matrix().T


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("rot90", [2, 1, 2, 1, 5, 1, 2, 1, 2]),
        ("hflip+vflip", [2, 2, 2, 0, 5, 0, 2, 2, 2]),
        ("vflip", [4, 2, 0, 0, 5, 0, 4, 2, 0]),
    ],
)
def test_reynolds_values(names, expected):
    image = torch.tensor([8, 4, 0, 0, 5, 0, 0, 0, 0]).double()
    assert (reynolds(Group.named(names, (3, 3))) @ image).tolist() == expected


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((1, 3, 3), [3, 4, 6]), ((3, 3, 3), [9, 12, 18, 9]), ((3, 28, 28), [588, 588, 1176, 784])],
)
def test_invariant_dimensions(shape, dims):
    names = ["rot90", "hflip+vflip", "vflip", "rgb"][: len(dims)]
    assert [invariant_basis(Group.named(name, shape)).dim for name in names] == dims


@pytest.mark.parametrize(("side_in", "side_out", "dim"), [(2, 2, 4), (3, 3, 21), (3, 2, 9), (3, 1, 3)])
def test_equivariant_dimensions_by_orbits_and_by_eigenvectors(side_in, side_out, dim):
    into, out = (Group.named("rot90", (side, side)) for side in (side_in, side_out))
    basis = equivariant_basis(into, out)
    assert basis.dim == dim
    torch.testing.assert_close(projector(basis), projector(equivariant_basis(in_matrices(into), out)))


@given(st.lists(st.permutations(range(5)), min_size=1, max_size=2).map(Group))
def test_orbits_agree_with_the_group_average_and_with_eigenvectors(group):
    dense = in_matrices(group)
    average = reynolds(dense)
    torch.testing.assert_close(average @ average, average)
    for other in (reynolds(group), projector(invariant_basis(group)), projector(invariant_basis(dense))):
        torch.testing.assert_close(other, average)


def test_a_group_that_is_not_orthogonal_needs_the_left_eigenvectors():
    group = Group([[[1, 1], [0, -1]]])
    weights = invariant_basis(group).matrix().T
    assert weights.shape == (1, 2)
    torch.testing.assert_close(weights @ reynolds(group), weights)
    assert not torch.allclose(reynolds(group) @ weights.T, weights.T)


def test_orbits_are_numbered_by_their_first_member():
    # Saved coefficients mean the same weights only while this order holds.
    assert invariant_basis(Group([[4, 3, 2, 1, 0, 5]])).orbit.tolist() == [0, 1, 2, 1, 0, 3]


def test_a_group_too_large_to_list_still_has_bases():
    group = Group.symmetric(100)
    assert invariant_basis(group).dim == 1
    assert equivariant_basis(group, group).dim == 2


def test_a_full_size_image_needs_little_memory():
    tracemalloc.start()
    basis = invariant_basis(Group.named("rot90+hflip+rgb", (3, 224, 224)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert basis.dim == 112 * 113 // 2
    assert peak < 50e6


def test_refusals():
    large = Group.named("rot90", (3, 224, 224))
    with pytest.raises(EdtError, match="dense"):
        reynolds(large)
    with pytest.raises(EdtError, match="limited to"):
        equivariant_basis(large, large)
    with pytest.raises(EdtError, match="paired by position"):
        equivariant_basis(Group.cyclic(3), Group.symmetric(3))
    for call in (reynolds, invariant_basis, large.contains, lambda name: large + name):
        with pytest.raises(TypeError, match=r"Group\.named"):
            call("rot90")
