"""Labels that only look like the -1 of an unlabelled image."""

import torch

from tests.transforms.pictures import handmade
from training_hooks import FillingHook

IMAGES = torch.rand(4, 3, 8, 8)


def test_bytes_are_class_indices():
    hook, labels = FillingHook(handmade("matrix")), torch.tensor([0, 1, 0, 1], dtype=torch.uint8)
    hook.observe((IMAGES, labels, {"matrix": "a"}), torch.eye(2)[labels.long()])
    assert hook.report()["worst_cell"] == 1
    assert hook.fill((IMAGES, labels * 255))[1].tolist() == [0, 255, 0, 255]


def test_a_class_called_minus_one_is_kept():
    augmenter = handmade("matrix", "gain", values=(-1, 1), labels=("gain",))
    labels = torch.tensor([-1, 1, -1, 1])
    assert torch.equal(FillingHook(augmenter).fill((IMAGES, labels))[1], labels)
