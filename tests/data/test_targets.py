import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from edt_augment import EdtError
from edt_augment.data import build_table, open_images
from edt_augment.data.targets import check_targets, class_numbers

ROWS = 3000
CLASSES, SITES = np.arange(ROWS) % 3, np.arange(ROWS) // 3 % 2
ANIMALS = np.array(["cat", "dog", "fox"])[CLASSES]


def dataset_of(targets):
    return TensorDataset(torch.zeros(len(targets), 1, 2, 2), torch.as_tensor(targets))


def check(dataset, labels=ANIMALS):
    table = build_table({"y": labels, "site": SITES[: len(labels)]}, label="y")
    return check_targets(open_images(dataset), table)


def test_a_dataset_keeps_its_own_numbering():
    targets = check(dataset_of(np.array([7, 2, 5])[CLASSES]))
    assert [targets.of(code) for code in range(3)] == [7, 2, 5]
    with pytest.raises(EdtError, match="row 10 "):
        targets.require(9, 0, (None, 2))


@pytest.mark.parametrize("form", [lambda whole: whole, list, lambda whole: Subset(whole, range(ROWS))])
def test_one_corrected_target_is_found(form):
    corrected = CLASSES.copy()
    corrected[1234] = 0
    with pytest.raises(EdtError, match=r"row 1,235 .*'dog' and its target is 0"):
        check(form(dataset_of(corrected)))


@pytest.mark.parametrize(
    ("targets", "labels"), [(np.sort(CLASSES), ANIMALS), (np.sort(CLASSES)[::-1].copy(), np.sort(CLASSES))]
)
def test_another_order_is_refused(targets, labels):
    with pytest.raises(EdtError, match="disagree in row"):
        check(dataset_of(targets), labels)


@pytest.mark.parametrize("targets", [SITES, np.arange(ROWS), np.linspace(0, 1, ROWS), CLASSES // 2])
def test_targets_that_are_something_else_are_no_contradiction(targets):
    assert check(dataset_of(targets)) is None


class Animals:
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return np.zeros((2, 2), np.uint8), CLASSES[row]


@pytest.mark.parametrize("wrap", [lambda whole: whole, lambda whole: Subset(whole, range(ROWS))])
@pytest.mark.parametrize(
    "labels",
    [["cat", "dog", "fox"], pd.DataFrame({"y": CLASSES}), pd.Series(CLASSES, np.arange(ROWS) * 2)],
    ids=["names", "frame", "filtered series"],
)
def test_an_attribute_called_labels_may_hold_anything(labels, wrap):
    assert check(wrap(Animals(labels))).of(2) == 2


def test_an_image_folder_is_checked_by_its_class_names(tmp_path):
    names = sorted(map(str, range(12))) * 2
    for row, name in enumerate(names):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / name / f"{row}.png")
    assert check(ImageFolder(tmp_path), sorted(names)).of(10) == 2
    with pytest.raises(EdtError, match="that is the class '10'"):
        check(ImageFolder(tmp_path), sorted(names, key=int))


@pytest.mark.parametrize(
    ("values", "numbers"), [(["0", "1", "3"], [0, 1, 3]), (["007", "7", "8"], [0, 1, 2])]
)
def test_whole_numbers_are_their_own_class_numbers(values, numbers):
    assert class_numbers(build_table({"y": values}, factors="y").factors[0]) == numbers
