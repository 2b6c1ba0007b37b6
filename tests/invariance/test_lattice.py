import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edt_augment import EdtError
from edt_augment.invariance import Group, Lattice

NAMES = {"r": "rot90", "c": "rgb", "v": "vflip"}


def dims(lattice):
    return {
        "".join(letter for letter, name in NAMES.items() if name in block.invariant_to): block.dim
        for block in lattice.blocks
    }


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((3, 3, 3), [3, 0, 6, 3, 0, 3, 6, 6]),
        ((3, 5, 5), [6, 1, 12, 9, 2, 9, 18, 18]),
        ((3, 28, 28), [105, 91, 210, 287, 182, 301, 574, 602]),
        ((3, 3), [0, 0, 3, 0, 0, 0, 3, 3]),
        ((5, 5), [0, 0, 6, 0, 1, 0, 9, 9]),
    ],
)
def test_block_dimensions(shape, expected):
    lattice = Lattice.named(list(NAMES.values()) if len(shape) == 3 else ["rot90", "vflip"], shape)
    keys = ["rcv", "rc", "rv", "cv", "r", "c", "v", ""]
    assert dims(lattice) == {key: dim for key, dim in zip(keys, expected, strict=True) if dim}


def test_squared_norms_by_block():
    lattice = Lattice.named(["rot90", "vflip"], (3, 3))
    coefficients = lattice.solve(torch.tensor([8, 4, 0, 0, 5, 0, 0, 0, 0]).double())
    norms = [float(coefficients[block.columns].square().sum()) for block in lattice.blocks]
    assert norms == pytest.approx([45, 20, 40])


@pytest.mark.parametrize("as_matrices", [False, True])
def test_each_block_is_fixed_by_its_own_groups_and_no_other(as_matrices):
    groups = {name: Group.named(name, (3, 5, 5)) for name in NAMES.values()}
    chosen = {name: Group(np.eye(75)[g.generators]) for name, g in groups.items()} if as_matrices else groups
    lattice = Lattice.of(chosen)
    torch.testing.assert_close(lattice.matrix().T @ lattice.matrix(), torch.eye(75).double())
    for block in lattice.blocks:
        weights = lattice.matrix()[:, block.columns] @ torch.randn(block.dim).double()
        fixing = {
            name
            for name, g in groups.items()
            if all(torch.allclose(weights[p], weights) for p in g.generators)
        }
        assert fixing == block.invariant_to


def test_the_sequence_lattice_is_the_general_one_in_closed_form():
    closed = Lattice.sequence(4)
    general = Lattice.of({f"{i}{j}": Group.symmetric(4, [i, j]) for j in range(4) for i in range(j)})
    for lattice in (closed, general):
        assert [(block.level, block.dim) for block in lattice.blocks] == [(6, 1), (3, 1), (3, 1), (3, 1)]
        assert abs(float(lattice.matrix()[:, 1] @ lattice.matrix()[:, 2])) == pytest.approx(1 / 3)
        weights = torch.randn(4).double()
        torch.testing.assert_close(lattice(lattice.solve(weights)), weights)
    assert float(closed.matrix()[:, 1] @ closed.matrix()[:, 2]) == pytest.approx(-1 / 3)


@given(st.lists(st.permutations(range(6)), min_size=1, max_size=4))
def test_any_candidates_span_all_weights_by_orbits_and_by_eigenvectors(permutations):
    lattice = Lattice.of({str(i): Group([p]) for i, p in enumerate(permutations)})
    dense = Lattice.of({str(i): Group([np.eye(6)[p]]) for i, p in enumerate(permutations)})
    assert lattice.blocks == dense.blocks
    weights = torch.randn(2, 3, 6).double()
    torch.testing.assert_close(lattice.solve(weights), weights @ torch.linalg.pinv(lattice.matrix()).T)
    torch.testing.assert_close(lattice(lattice.solve(weights)), weights)


def test_refusals():
    with pytest.raises(EdtError, match="1 to 8"):
        Lattice.of({str(i): Group.cyclic(3) for i in range(9)})
    with pytest.raises(EdtError, match="limit is 4,096"):
        Lattice.named(["rot90"], (3, 224, 224))
    with pytest.raises(TypeError, match="list"):
        Lattice.named("rot90+vflip", (3, 3))
