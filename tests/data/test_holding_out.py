import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edt_augment.data.holding_out import copy_ids, hold_out, tied

rows = st.lists(st.tuples(st.integers(-1, 9), st.integers(-1, 9), st.integers(0, 2)), min_size=1, max_size=40)


@given(rows, st.sampled_from(["strata", "codes"]), st.integers(0, 99))
def test_nothing_shared_is_on_both_sides_and_the_rest_keeps_every_value(rows, way, seed):
    patient, copy, value = np.array(rows).T
    options = {way: value if way == "strata" else value[:, None]}
    held = hold_out(tied(patient, copy), 0.25, np.random.default_rng(seed), **options)
    for ids in (patient, copy):
        assert set(ids[held]) & set(ids[~held]) <= {-1}
    assert set(value[~held]) == set(value)


def test_each_stratum_gives_its_share_if_it_can():
    strata = np.repeat([0, 1, 2], [40, 4, 3])
    held = hold_out(np.arange(47), 0.25, np.random.default_rng(0), strata=strata)
    assert np.bincount(strata, held).tolist() == [10, 2, 0]


def test_one_of_two_unequal_slides_is_held_out():
    held = hold_out(np.repeat([0, 1], [60, 40]), 0.25, np.random.default_rng(0), strata=np.zeros(100, int))
    assert held.sum() in (40, 60)


def test_copies_are_known_by_their_pixels():
    assert copy_ids([np.eye(3), np.ones((3, 3)), np.eye(3).T]).tolist() == [0, 1, 0]
