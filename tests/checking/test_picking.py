import numpy as np
import pytest

import edt_augment as edt
from tests.checking.models import every_cell, joined

pytestmark = pytest.mark.filterwarnings("ignore::edt_augment.EdtWarning")


def blobs(seen_in_pool=30):
    """Features, a table and true cells. Domain d has the classes d and d + 1, of four."""
    rng = np.random.default_rng(0)
    seen = [(y % 4, d) for d in range(4) for y in (d, d + 1)]
    missing = [(y, d) for y in range(4) for d in range(4) if (y, d) not in seen]
    cells = np.array(seen * (30 + seen_in_pool) + missing * 15)
    features = sum(rng.normal(size=(4, 24))[codes] for codes in cells.T) + rng.normal(
        0, 0.5, (len(cells), 24)
    )
    table = {"y": cells[:240, 0].tolist() + [None] * (len(cells) - 240), "d": cells[:, 1].tolist()}
    return features, table, [tuple(cell) for cell in cells], set(missing)


def pick(features, table, budget):
    return edt.pick_to_label(
        np.zeros((len(features), 4, 4), np.uint8), table, budget, label="y", features=features
    )


@pytest.mark.parametrize(("seen_in_pool", "domains_known"), [(30, True), (30, False), (100, True)])
def test_picks_lie_in_the_missing_cells_and_spread_over_them(seen_in_pool, domains_known):
    features, table, cells, missing = blobs(seen_in_pool)
    if not domains_known:
        table["d"][240:] = [None] * (len(cells) - 240)
    picked = [cells[row] for row in pick(features, table, 8)]
    # Eight random picks would reach about two, or with the larger pool one.
    assert len(set(picked) & missing) >= 6


def test_outliers_are_passed_over():
    features, table, _, _ = blobs()
    features[-10:] = np.random.default_rng(1).normal(0, 2, (10, 24))
    assert max(pick(features, table, 8)) < len(features) - 10


def test_a_larger_budget_adds_to_a_smaller_one_and_never_repeats():
    features, table, _, _ = blobs()
    many = pick(features, table, 300)
    assert many[:5] == pick(features, table, 5) and len(set(many)) == 300 and min(many) >= 240
    assert pick(features, table, 1000) == list(range(240, 600))


def test_built_in_statistics_say_that_they_were_used(seen):
    images, table = joined(seen, every_cell(8, seed=2))
    table["shape"][108:] = [""] * 200
    with pytest.warns(edt.EdtWarning, match="built-in statistics"):
        rows = edt.pick_to_label(images, table, 10, label="shape")
    # The pool starts with the nine seen cells.
    assert len(rows) == 10 and min(rows) >= 108 + 9 * 8


def test_bad_input(seen):
    features, table, _, _ = blobs()
    with pytest.raises(edt.EdtError, match="No image is unlabelled"):
        edt.pick_to_label(*seen, 5, label="shape")
    with pytest.raises(edt.EdtError, match="not for training"):
        pick(features, table | {"split": ["test" if y is None else "train" for y in table["y"]]}, 5)
    with pytest.raises(edt.EdtError, match="1 or more"):
        pick(features, table, 0)
    with pytest.raises(edt.EdtError, match="finite numbers"):
        pick(features * np.nan, table, 5)
    with pytest.raises(edt.EdtError, match="holds numbers"):
        pick(features, table | {"y": [*np.linspace(0, 1, 240), *table["y"][240:]]}, 5)
