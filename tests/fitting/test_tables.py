"""What `fit` makes of copies, patients, splits and labels."""

import numpy as np
import pytest

import edt_augment as edt
from tests.fitting.test_awkward_data import evidence_of, tinted_cells


def no_effect(sizes, seed=0):
    images, table = tinted_cells(sizes, seed, effect=lambda image, value: image)
    return np.stack(images), table


@pytest.mark.parametrize("seed", range(3))
def test_repeated_rows_do_not_make_a_meaningless_factor_real(seed):
    images, table = no_effect([(8, 8)] * 2, seed)
    repeated = {name: column.repeat(10) for name, column in table.items()}
    once, often = (
        edt.fit(*data, label="class", family="gain")
        for data in ((images, table), (images.repeat(10, 0), repeated))
    )
    assert once.learned == often.learned == ()
    assert once.summary["factors"] == often.summary["factors"]


def test_a_slide_is_on_one_side_of_the_held_out_split():
    slide = np.arange(16).repeat(12)
    table = {"patient": slide // 2, "tumor": np.arange(192) % 2, "slide": slide, "center": slide // 8}
    train, held_out = evidence_of(table, label="tumor", factors="center")["center"].split()
    # A patient has 24 images, and each center can spare one of its four.
    assert held_out.subjects.unique(return_counts=True)[1].tolist() == [24, 24]
    assert not set(train.subjects.tolist()) & set(held_out.subjects.tolist())


def test_the_pairs_of_one_patient_are_held_out_together():
    patch = np.arange(128).repeat(2)
    table = {"patch": patch, "patient_id": patch // 8, "stain": np.arange(256) % 2}
    _, held_out = evidence_of(table, pair_by="patch")["stain"].split()
    assert held_out.subjects.unique(return_counts=True)[1].tolist() == [16] * 4


def test_it_asks_which_column_is_the_label():
    with pytest.raises(edt.EdtError, match="Which of 'shape', 'colour' is the label"):
        edt.fit(np.zeros((4, 8, 8), np.uint8), {"shape": [0, 0, 1, 1], "colour": [0, 1, 0, 1]}, family="gain")


def test_notes_are_warnings():
    images, table = no_effect([(4, 4)] * 2)
    table["split"] = [1, 1, 1, 0] * 4
    with pytest.warns(UserWarning, match="4 rows are not for training") as caught:
        augmenter = edt.fit(images, table, label="class", split="split=1", family="gain")
    assert augmenter.summary["images"] == 12 and caught[0].filename == __file__


def test_a_dataset_in_another_order_is_refused():
    images, table = no_effect([(4, 4)] * 2)
    with pytest.raises(edt.EdtError, match="disagree in row"):
        edt.fit(list(zip(images, [0, 1] * 8, strict=True)), table, label="class", family="gain")
