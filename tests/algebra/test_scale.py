import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edt_augment import EdtError
from edt_augment.algebra import Factor
from edt_augment.families.smooth import spline_weights

RNG = np.random.default_rng(0)
STOPS, HOURS = RNG.uniform(-2, 2, 2000), RNG.uniform(0, 24, 2000)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-3, 3) | st.floats(-1e4, 1e4).map(lambda x: round(x, 4)), min_size=1, max_size=120),
    st.sampled_from([None, 24.0, 2 * np.pi]),
)
def test_no_bin_is_empty_and_every_number_comes_back(numbers, period):
    numbers = np.array(numbers, float)
    factor = Factor.of_numbers("x", numbers, period)
    codes = factor.scale.codes(numbers)
    assert set(factor.scale.bins(numbers)) == set(range(len(factor)))
    assert factor.coarse(codes).tolist() == [factor.code(number) for number in numbers]
    gaps = np.array([factor.value(code) for code in codes.tolist()]) - numbers
    assert np.abs((gaps + period / 2) % period - period / 2 if period else gaps).max() < 1e-4


@pytest.mark.parametrize(
    ("numbers", "period", "first", "last"),
    [
        (STOPS, None, "-2 to -1.5", "1.5 to 2"),
        (STOPS.round(), None, "-2", "2"),
        (HOURS, 24, "0 to 2", "22 to 24"),
        (HOURS[abs(HOURS - 12) > 6], 24, "18 to 19", "5 to 6"),
    ],
)
def test_bins_have_readable_names(numbers, period, first, last):
    factor = Factor.of_numbers("x", numbers, period)
    assert (factor.values[0], factor.values[-1]) == (first, last)
    assert factor.code(last) == len(factor) - 1


def test_skewed_numbers_fill_their_bins_alike():
    numbers = np.exp(3 * STOPS)
    counts = np.bincount(Factor.of_numbers("x", numbers).scale.bins(numbers))
    assert len(counts) == 8
    assert counts.max() < 1.5 * counts.min()


@pytest.mark.parametrize("value", ["bright", float("nan"), float("inf"), None])
def test_only_finite_numbers_are_values(value):
    with pytest.raises(EdtError, match="'x' takes a finite number"):
        Factor.of_numbers("x", STOPS).exact_code(value)


@pytest.mark.parametrize(("numbers", "period"), [(STOPS, None), (HOURS, 24)])
def test_the_spline_follows_a_smooth_curve_between_and_beyond_the_centres(numbers, period):
    scale = Factor.of_numbers("x", numbers, period).scale
    curve = (lambda x: np.sin(x / 24 * 2 * np.pi + 1)) if period else (lambda x: 2 ** (x / 2))
    centres = np.array(scale.centres)
    assert spline_weights(scale, centres) == pytest.approx(np.eye(len(scale)))
    assert np.abs(spline_weights(scale, numbers) @ curve(centres) - curve(numbers)).max() < 0.012
    assert np.abs(np.interp(numbers, centres, curve(centres)) - curve(numbers)).max() > 0.03
