"""No image that a comparison scores, and no patient that it holds out, is trained on."""

import numpy as np
import pytest

from edt_augment import EdtError
from training_hooks import Recipe, compare_methods

IMAGES = np.random.default_rng(0).integers(0, 256, (144, 8, 8, 3), np.uint8)
TABLE = {"kind": np.arange(144) % 3, "site": np.arange(144) // 48}


def compare(images, table, **options):
    return compare_methods(images, table, label="kind", methods="erm", recipe=Recipe(steps=1), **options)


def test_test_images_that_are_training_images_are_refused():
    test = np.concatenate([255 - IMAGES[:140], IMAGES[:4]])
    with pytest.raises(EdtError, match=r"4 of the 144 test images .* row 141 .* row 1 "):
        compare(IMAGES, TABLE, test=(test, TABLE))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_copy_in_a_held_out_cell_is_not_scored():
    images = IMAGES.copy()
    images[np.arange(144) % 48 < 3] = IMAGES[0]
    result = compare(images, TABLE)
    assert len(result.testing.rows) == 30 and (result.testing.rows % 48 >= 3).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_patient_is_trained_on_or_scored():
    patient = np.arange(144) // 6
    result = compare(IMAGES, TABLE | {"patient": patient}, factors=["site"])
    assert len(result.testing.rows)
    assert not set(patient[result.testing.rows]) & set(patient[result.training.rows])


def test_pairing_by_patient_does_not_let_one_into_the_test_images():
    table = TABLE | {"patient": np.arange(144) % 48}
    with pytest.raises(EdtError, match="'patient' that is also trained on"):
        compare(IMAGES, table, test=(255 - IMAGES, table), factors=["site"], pair_by="patient")


def test_a_dataset_in_another_order_is_refused():
    with pytest.raises(EdtError, match="disagree in row"):
        compare(list(zip(IMAGES, np.sort(TABLE["kind"]), strict=True)), TABLE)
