import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment import EdtError
from edt_augment.invariance import Group, check_axioms

permutation_groups = st.integers(1, 4).flatmap(
    lambda degree: st.lists(st.permutations(range(degree)), min_size=1, max_size=3).map(Group)
)


def turn(angle):
    return [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ("identity", 1),
        ("hflip", 2),
        ("rot90", 4),
        ("hflip+vflip", 4),
        ("rot90+vflip", 8),
        (" Rot90 + hflip+rot180", 8),
        ("rgb", 6),
        ("rot90+hflip+rgb", 48),
    ],
)
def test_named_groups(names, order):
    group = Group.named(names)
    group.check()
    assert group.order == Group.named(names, (3, 5, 5)).order == order


def test_named_generators_move_a_grid_as_torch_does():
    grid = np.arange(1, 10)
    assert grid[Group.named("rot90", (3, 3)).generators[0]].tolist() == [3, 6, 9, 2, 5, 8, 1, 4, 7]
    assert grid[Group.named("vflip", (3, 3)).generators[0]].tolist() == [7, 8, 9, 4, 5, 6, 1, 2, 3]


@given(permutation_groups)
def test_the_closure_is_a_group_and_matrices_agree(group):
    group.check()
    matrices = Group(np.eye(group.degree)[group.generators])
    assert np.array_equal(matrices.table, group.table)
    assert math.factorial(group.degree) % group.order == 0
    assert group.regular().order == group.regular().degree == group.order


@given(permutation_groups)
def test_the_table_holds_every_product(group):
    elements = group.elements
    assert np.array_equal(elements[group.table], elements[:, elements].swapaxes(0, 1))
    again = Group.from_elements(elements[::-1])
    assert np.array_equal(again.generators, elements[::-1])
    assert np.array_equal(again.elements, Group(elements[::-1]).elements)


def test_the_regular_representation_keeps_its_coordinates_and_needs_no_table():
    # Saved layers mean the same weights only while this order holds.
    assert Group.symmetric(3).regular().generators.tolist() == [[3, 0, 4, 1, 5, 2], [2, 4, 0, 5, 1, 3]]
    assert Group.symmetric(7).regular().degree == 5040


def test_associativity_is_checked_beyond_the_first_generators():
    loop = np.array([[0, 1, 2], [1, 0, 0], [2, 0, 0]])
    # The first four elements are a group that associates with everything.
    table = 4 * np.kron(loop, np.ones((4, 4), int)) + np.tile(Group.cyclic(4).table, (3, 3))
    with pytest.raises(EdtError, match="a = element 4"):
        check_axioms(table)


@given(permutation_groups, permutation_groups)
def test_products(first, second):
    assert (first * second).order == first.order * second.order
    if first.degree == second.degree:
        assert (first + second).contains(first).all()
        assert first.contains(first + second).sum() == first.order


def test_matrix_groups():
    seventh = Group([torch.tensor(turn(2 * math.pi / 7))])
    assert seventh.order == 7
    assert (seventh + Group([[1, 0]])).order == 14
    assert (seventh * Group.cyclic(3)).order == 21


def test_sequence_groups():
    assert Group.symmetric(5).order == 120
    assert Group.symmetric(10, positions=[1, 3, 5]).order == 6
    assert Group.from_functions([lambda x: x.roll(2, -1)], (3, 8)).order == Group.cyclic(4).order == 4


def test_flips_without_the_half_turn_are_not_closed():
    elements = Group.named("hflip+vflip").elements
    assert Group.from_elements(elements).order == 4
    with pytest.raises(EdtError, match="Not closed"):
        Group.from_elements(elements[:3])


@pytest.mark.parametrize(
    ("table", "axiom"),
    [
        ([[0, 1], [1, 2]], "Not closed"),
        ([[0, 0], [0, 0]], "No identity"),
        ([[0, 1], [1, 1]], "No inverse"),
        ([[0, 1, 2], [1, 0, 0], [2, 0, 0]], "Not associative"),
    ],
)
def test_each_axiom_can_fail(table, axiom):
    with pytest.raises(EdtError, match=axiom):
        check_axioms(table)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Group.symmetric(20).order, "more than 50,000"),
        (lambda: Group.symmetric(3 * 224 * 224).order, "too many to list"),
        (lambda: Group([[[1, 1], [0, 1]]]), "infinite"),
        (lambda: Group([turn(1.0)]), "infinite"),
        (lambda: Group([[[2, 0], [0, 0.5]]]), "infinite"),
        (lambda: Group([[[2, 0], [0, 1]]]), "determinant"),
        (lambda: Group([[0, 0, 1]]), "exactly once"),
        (lambda: Group([1, 0]), "list of generators"),
        (lambda: Group([]), "one or more"),
        (lambda: Group.named("rot9"), "Did you mean 'rot90'"),
        (lambda: Group.named("rot90", (3, 4, 6)), "square"),
        (lambda: Group.named("rgb", (1, 4, 4)), "three channels"),
        (lambda: Group.cyclic(3) + Group.cyclic(4), "3 and 4"),
        (lambda: Group.cyclic(3).contains(Group.cyclic(4)), "3 and 4"),
        (lambda: Group.cyclic(0), "at least one position"),
        (lambda: Group([-np.eye(100)]) * Group.cyclic(100), "limit is 4,096"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(EdtError, match=message):
        build()


def test_pickles():
    group = Group.named("rot90+rgb")
    elements = group.elements
    copy = pickle.loads(pickle.dumps(group))
    assert copy.names == group.names
    assert np.array_equal(copy.elements, elements)
