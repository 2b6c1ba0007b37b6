import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from edt_augment.data import build_table
from training_hooks.compare.holding_out import hold_out_cells, hold_out_validation
from training_hooks.scores import among


def table_of(cells, **options):
    return build_table(
        dict(zip(("label", "domain", "scene"), zip(*cells, strict=True), strict=False)),
        label="label",
        factors=["domain"],
        **options,
    )


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=3), st.integers(0, 99))
def test_the_rest_keeps_every_value_and_every_link(cells, seed):
    assume(len({domain for _, domain in cells}) > 1)
    table = table_of(sorted(cells) * 2)
    rest, held = hold_out_cells(table, seed)
    assert sorted([*rest.rows, *held.rows]) == list(table.rows)
    assert not among(held.codes, rest.codes).any()
    for axis, name in enumerate(("label", "domain")):
        assert set(rest.codes[:, axis]) == set(table.codes[:, axis])
        assert (rest.grid.components(name) == table.grid.components(name)).all()


def test_a_quarter_of_a_full_grid_is_held_out():
    assert len(hold_out_cells(table_of(list(np.ndindex(40, 10))), 0)[1].grid.seen) == 100


def test_a_held_out_scene_is_in_no_training_image():
    cells = [(scene % 4, domain, scene) for scene in range(40) for domain in range(3)]
    rest, held = hold_out_cells(table_of(cells, pair_by="scene"), 0)
    assert len(held.rows)
    assert not np.isin(held.pair_ids, rest.pair_ids).any()


def test_validation_falls_back_on_images_where_no_cell_can_be_spared():
    table = table_of([(0, 0), (0, 1), (1, 1)] * 20)
    assert not len(hold_out_cells(table, 0)[1].rows)
    rest, held = hold_out_validation(table, 0)
    assert (len(rest.rows), len(held.rows), len(rest.grid.seen)) == (48, 12, 3)
