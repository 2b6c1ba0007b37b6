import cv2
import numpy as np
import pytest

import edt_augment as edt

RNG = np.random.default_rng(0)
SCENES = np.stack([cv2.resize(RNG.uniform(60, 150, (4, 4, 3)), (12, 12)) for _ in range(400)])


def exposed(scenes, stops):
    return (scenes * 2 ** (np.reshape(stops, (-1, 1, 1, 1)) / 2)).round().astype(np.uint8)


@pytest.fixture(scope="module")
def paired():
    scenes, stops = np.arange(360) % 90, np.random.default_rng(1).uniform(-1.5, 1.5, 360)
    table = {"scene": scenes, "stops": stops}
    return edt.fit(exposed(SCENES[scenes], stops), table, factors={"stops": "continuous"}, pair_by="scene")


def test_pairs_give_any_value_far_more_exactly_than_its_bin_would(paired):
    old, new = np.random.default_rng(2).uniform(-1.4, 1.4, (2, 40))
    before, truth, factor = exposed(SCENES[-40:], old), exposed(SCENES[-40:], new), paired.factors[0]

    def error(name):
        made = [
            paired.apply(x, {"stops": name(b)}, {"stops": name(a)})
            for x, a, b in zip(before, old, new, strict=True)
        ]
        return np.abs(np.array(made, float) - truth).mean()

    assert error(float) < 0.8
    assert error(lambda number: factor.values[factor.code(number)]) > 3
    assert np.median(np.abs(np.array(paired.read(before)["stops"], float) - old)) < 0.12
    assert paired.summary["factors"]["stops"]["kind"] == "continuous"


def test_a_network_is_refused():
    table = {"label": np.arange(400) % 2, "stops": RNG.uniform(size=400)}
    with pytest.raises(edt.EdtError, match="'unet' cannot learn the continuous 'stops'"):
        edt.fit(SCENES.astype(np.uint8), table, label="label", factors={"stops": "continuous"}, family="unet")
