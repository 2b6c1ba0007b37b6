"""A new site whose rows lack more than their label."""

import numpy as np
import pytest

import edt_augment as edt
from tests.families.test_look import NEW, PLAIN, YELLOW, cells

pytestmark = pytest.mark.filterwarnings("ignore::edt_augment.EdtWarning")

KINDS = [0, 1, 2] * 24
IMAGES = np.concatenate([cells(KINDS[:24], [stain] * 24) for stain in (PLAIN, YELLOW, NEW)])
TABLE = {"kind": KINDS[:42] + [None] * 30, "lab": np.repeat(["north", "south", "east"], 24)}
KNOWN = ["x", "y"] * 24


@pytest.mark.parametrize("value", [None, "z"])
def test_a_column_that_only_matches_images_may_be_empty_or_new_there(value):
    table = TABLE | {"operator": KNOWN + [value] * 24}
    augmenter = edt.fit(IMAGES, table, label="kind", factors=["lab"], family="look")
    moved = augmenter.apply(IMAGES[0], {"lab": "east"}, {"lab": "north"})
    assert np.abs(moved[0].mean(0) - NEW[1]).max() < 8


@pytest.mark.parametrize(
    ("more", "roles"),
    [
        ({"camera": KNOWN + [None] * 24}, {}),
        ({"camera": KNOWN + ["z"] * 24}, {}),
        ({"scene": [*range(24), *range(48)]}, {"pair_by": "scene"}),
    ],
)
def test_one_that_matches_no_known_site_is_refused(more, roles):
    with pytest.raises(edt.EdtError, match=f"'east' cannot be learned.*{next(iter(more))}"):
        edt.fit(IMAGES, TABLE | more, label="kind", **roles)
