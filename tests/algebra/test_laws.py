import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment import EdtError, Factor, Grid
from edt_augment.algebra import KINDS, Action, row_ids

factors = st.builds(
    lambda size, kind: Factor("f", tuple(range(size)), kind), st.integers(2, 7), st.sampled_from(KINDS)
)
steps = st.integers(-9, 9)


@st.composite
def grids(draw):
    axes = draw(st.lists(factors, min_size=1, max_size=3))
    axes = [Factor(f"f{i}", factor.values[:4], factor.kind) for i, factor in enumerate(axes)]
    cells = st.tuples(*(st.integers(0, len(factor) - 1) for factor in axes))
    return Grid(axes, np.array(draw(st.lists(cells, min_size=1, max_size=8))))


def closure(start, moves):
    found, waiting = set(start), list(start)
    while waiting:
        new = set(moves(waiting.pop())) - found
        found |= new
        waiting += new
    return found


@given(factors, steps, steps, steps)
def test_actions_form_a_monoid(factor, i, j, k):
    a, b, c, identity = factor.step(i), factor.step(j), factor.step(k), Action.identity(len(factor))
    assert (a @ b) @ c == a @ (b @ c)
    assert a @ identity == a == identity @ a
    assert all((a @ b)(code) == a(b(code)) for code in range(len(factor)))


@given(factors, steps)
def test_only_ordered_steps_lack_an_inverse(factor, count):
    undone = factor.step(-count) @ factor.step(count) == Action.identity(len(factor))
    assert undone == (factor.kind != "ordered" or count == 0)


@given(factors)
def test_only_ordered_factors_never_wrap(factor):
    last = len(factor) - 1
    assert factor.step(1)(last) == (last if factor.kind == "ordered" else 0)


@given(factors, st.data())
def test_between_leads_from_source_to_target(factor, data):
    source, target = (data.draw(st.sampled_from(factor.values)) for _ in range(2))
    assert factor.between(source, target)(source) == target


@given(grids())
def test_generators_reach_the_whole_grid(grid):
    cells = closure([tuple(grid.seen[0])], lambda cell: [action(cell) for action in grid.generators])
    assert len(cells) == grid.size


@given(grids())
def test_actions_on_different_factors_commute(grid):
    def moved_axes(action):
        return {i for i, part in enumerate(action.parts) if part != Action.identity(len(part.images))}

    for a, b in itertools.combinations(grid.generators, 2):
        # Up and down on one ordered factor differ at its ends.
        assert (a @ b == b @ a) == (moved_axes(a) != moved_axes(b))


@given(grids(), st.data())
def test_reach_is_what_a_search_through_linked_values_finds(grid, data):
    movable = data.draw(st.sets(st.integers(0, len(grid.factors) - 1)))
    seen = [tuple(cell) for cell in grid.seen.tolist()]
    links = [
        (axis, a[axis], b[axis])
        for axis in movable
        for a, b in itertools.permutations(seen, 2)
        if a[:axis] + a[axis + 1 :] == b[:axis] + b[axis + 1 :]
    ]
    expected = closure(
        seen, lambda c: [(*c[:axis], v, *c[axis + 1 :]) for axis, u, v in links if c[axis] == u]
    )
    reach = grid.reach([f"f{axis}" for axis in movable])
    assert sorted(reach[index] for index in range(reach.size)) == sorted(expected)
    assert reach.cells().tolist() == [list(reach[index]) for index in range(reach.size)]
    for cell in itertools.product(*(factor.values for factor in grid.factors)):
        assert (cell in reach) == (cell in expected) == bool(len(reach.nearest(cell)))


@given(grids(), st.data())
def test_the_nearest_cells_change_fewest_factors_and_then_least_far(grid, data):
    reach = grid.reach([factor.name for factor in grid.factors])
    cell = reach[data.draw(st.integers(0, reach.size - 1))]

    def cost(seen):
        changes = [(f, abs(a - b)) for f, a, b in zip(grid.factors, seen, cell, strict=True) if a != b]
        if any(
            grid.components(f.name)[a] != grid.components(f.name)[b]
            for f, a, b in zip(grid.factors, seen, cell, strict=True)
        ):
            return math.inf, 0
        steps = [(f, min(n, len(f) - n) if f.kind == "cyclic" else n) for f, n in changes]
        return len(changes), sum(Fraction(n, len(f)) for f, n in steps if f.kind != "categorical")

    costs = [cost(seen) for seen in grid.seen.tolist()]
    assert reach.nearest(cell).tolist() == [place for place, each in enumerate(costs) if each == min(costs)]


@pytest.mark.parametrize("count", [12, 24])
def test_a_huge_grid_is_never_enumerated(count):
    sweeps = np.concatenate([np.outer(np.arange(10), axis) for axis in np.eye(count, dtype=int)])
    grid = Grid([Factor(f"f{i}", tuple(range(10)), "ordered") for i in range(count)], sweeps)
    reach = grid.reach([factor.name for factor in grid.factors])
    assert reach.size == grid.size == 10**count
    assert reach.unseen == 10**count - 9 * count - 1
    assert reach[reach.size - 1] == (9,) * count
    assert grid.seen[reach.nearest((7, 2) + (0,) * (count - 2))].tolist() == [[7] + [0] * (count - 1)]


def test_rows_keep_their_order_when_their_keys_would_overflow():
    codes = np.random.default_rng(0).integers(1000, size=(200, 30))
    assert np.array_equal(row_ids(codes), np.unique(codes, axis=0, return_inverse=True)[1])


def test_values_are_found_however_they_are_spelled():
    factor = Factor("f", ("Red", "007", "7", 2))
    assert [factor.code(v) for v in (" red", "007", 7, np.int64(7), torch.tensor(2), "2.0")] == [
        0,
        1,
        2,
        2,
        3,
        3,
    ]
    with pytest.raises(EdtError, match="Did you mean 'Red'"):
        factor.code("redd")


@pytest.mark.parametrize("cells", [[(0, 1, 1), (0, 0, 1)], [(0, 2)], [(-1, 0)], [0, 1, 1]])
def test_cells_that_are_not_of_the_grid_are_refused(cells):
    with pytest.raises(EdtError, match="one code for each factor"):
        Grid([Factor("a", (0, 1)), Factor("b", (0, 1))], cells)


@pytest.mark.parametrize(("numbers", "period"), [([], None), ([1, np.nan], None), ([1, 2], 0), ([1, 2], -3)])
def test_numbers_that_make_no_scale_are_refused(numbers, period):
    with pytest.raises(EdtError, match="needs some numbers"):
        Factor.of_numbers("a", np.array(numbers), period)


@pytest.mark.parametrize("several", [np.array([0, 1]), torch.tensor([0.0, 1.0])])
def test_several_values_are_not_one(several):
    for factor in Factor("a", (0, 1)), Factor.of_numbers("a", np.arange(50)):
        with pytest.raises(EdtError, match="'a'"):
            factor.exact_code(several)


def test_a_value_without_a_cell_is_reached_only_once_it_is_fitted():
    grid = Grid([Factor("kind", (0, 1)), Factor("site", tuple("abc"))], np.array([[0, 1], [0, 2], [1, 2]]))
    assert (grid.reach(["site"]).size, grid.reach(["site"], fitted=True).size) == (4, 6)
