import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from edt_augment import EdtError
from edt_augment.invariance import Group, invariance_error, select_invariance
from edt_augment.invariance.verdicts import judge


def bars(label, count=256, width=8):
    """A red or green bar along the top or down the left. What is not the label stays fixed."""
    images, labels = 0.2 * torch.rand(count, 3, 8, width), torch.arange(count) % 2
    for image, value in zip(images, labels.tolist(), strict=True):
        channel = image[value if label == "colour" else 0]
        stripe = channel[:, :2] if label == "direction" and value else channel[:2]
        stripe += 0.8 if label != "brightness" or value else 0.3
    return DataLoader(TensorDataset(images, labels), batch_size=32, shuffle=True)


def small():
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 2)
    )


@pytest.mark.parametrize(
    ("label", "width", "expected"),
    [
        ("colour", 8, ("rot90", "hflip")),
        ("colour", 12, ("rot90", "hflip")),
        ("direction", 8, ("hflip", "rgb")),
        ("brightness", 8, ("rot90", "hflip", "rgb")),
    ],
)
def test_it_keeps_what_the_labels_allow(label, expected, width, capsys):
    model, validation = small(), bars(label, 128, width)
    before = model[-1].weight.clone()
    found = select_invariance(model, bars(label, width=width), validation, steps=150, lr=2e-2)
    assert found.invariances == expected
    assert found.accuracy > 0.95
    assert invariance_error(found.model, validation, found.group) < 1e-5
    assert torch.equal(model[-1].weight, before)
    table = capsys.readouterr().out
    assert f"Chosen: {'+'.join(expected)}." in table
    assert len(table.splitlines()) == 10


def test_a_timm_model_inside_autocast():
    model = timm.create_model("test_resnet", num_classes=2, stem_width=8, channels=(8, 8, 8, 16))
    with torch.autocast("cpu"):
        found = select_invariance(
            model, bars("colour"), bars("colour", 64), ["hflip", "rgb"], steps=40, lr=5e-3
        )
    assert found.invariances == ("hflip",)
    assert found.model.num_classes == 2


class Stream(IterableDataset):
    def __iter__(self):
        return iter(bars("colour", 65).dataset)


def test_a_stream_with_a_lone_last_image_and_gradients_turned_off():
    model, loader = small().insert(3, nn.BatchNorm1d(32)), DataLoader(Stream(), batch_size=32)
    with torch.no_grad():
        found = select_invariance(model, loader, loader, ["hflip", "rgb"], lr=2e-2)
    assert found.invariances == ("hflip",)


def test_a_users_own_candidates():
    candidates = {"red-green": Group([[1, 0, 2]]), "green-blue": Group([[0, 2, 1]])}
    found = select_invariance(small(), bars("colour"), bars("colour"), candidates, steps=100, lr=2e-2)
    assert found.invariances == ("green-blue",)


def test_named_and_own_candidates_together():
    shape = (3, 8, 8)
    candidates = {
        "mirror": Group.named("hflip", shape),
        "hue": Group.from_functions([lambda x: x.roll(1, 0)], shape),
    }
    found = select_invariance(small(), bars("colour"), bars("colour"), candidates, steps=100, lr=2e-2)
    assert found.invariances == ("mirror",)


def test_subsets_that_generate_the_same_group_are_tried_once():
    loader = bars("brightness")
    found = select_invariance(small(), loader, loader, ["rot90", "hflip", "vflip"], steps=80, lr=2e-2)
    assert [row.order for row in found.rows] == [8, 4, 4, 2, 2, 1]


def test_an_invariance_that_merges_two_classes_of_many_is_refused():
    labels = np.arange(2000) % 50
    options = {("hflip",): Group.named("hflip"), (): Group.named("identity")}
    rows = judge(options, np.stack([labels != 7, labels >= 0]), labels, tolerance=0.1)
    assert [row.verdict for row in rows] == ["loses class 7", "chosen"]


def test_refusals():
    images = torch.rand(64, 3, 8, 8)
    for batches, message in [
        ([(images * 0, torch.arange(64) % 2)], "guessing"),
        ([(images, torch.arange(64))], "2 outputs"),
        ([(images, torch.rand(64, 2))], "Mixup"),
        ([], "no batches"),
    ]:
        with pytest.raises(EdtError, match=message):
            select_invariance(small(), batches, batches, steps=2)
    loader, auxiliary = bars("colour"), small()
    auxiliary[-1].unused = nn.Linear(32, 2)
    with pytest.raises(EdtError, match="last Linear"):
        select_invariance(auxiliary, loader, loader)
    with pytest.raises(EdtError, match="1,024 views"):
        select_invariance(small(), [], [], {"any": Group.symmetric(7)})
