"""The check of a trained model, through its Python call."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

import edt_augment as edt
from edt_augment.demo import COLOURS, demo_data
from tests.checking.models import CLASSES, joined, small_net

pytestmark = pytest.mark.filterwarnings("ignore::edt_augment.EdtWarning")
IMAGENET = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


class Around(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, images):
        return self.after(self.model(self.before(images)))


def cells(check):
    return {tuple(it["cell"].values()): it for it in check.as_json()["domains"]["colour"]["cells"]}


def accuracy(check):
    return check.findings["colour"].accuracy


def test_the_map_is_real_where_it_can_be_and_exposes_the_shortcut(plain, seen, demo_augmenter):
    check = edt.check_model(plain, *seen, augmenter=demo_augmenter)
    right = plain(torch.from_numpy(seen[0]).movedim(-1, 1) / 255).argmax(1).numpy() == [
        CLASSES.index(shape) for shape in seen[1]["shape"]
    ]
    real = [it for it in cells(check).values() if it["source"] == "real"]
    made = [it["accuracy"] for it in cells(check).values() if it["source"] == "generated"]
    assert (len(real), len(made)) == (9, 16)
    assert sum(it["accuracy"] * it["images"] for it in real) == pytest.approx(right.sum())
    assert np.mean(made) < 0.3 and check.leans and "leans on colour" in str(check)


def test_real_images_of_the_seen_cells_are_enough_to_expose_it(plain, sound, seen):
    checks = [edt.check_model(model, *seen, label="shape") for model in (plain, sound)]
    assert [check.leans for check in checks] == [True, None] and "only sign" in str(checks[0])
    assert cells(checks[0])["star", "red"]["source"] is None


def test_only_real_images_of_every_cell_clear_a_model(plain, sound, seen, whole, demo_augmenter):
    check = edt.check_model(sound, *seen, augmenter=demo_augmenter)
    assert accuracy(check).mean() > 0.9 and check.leans is None
    assert "not cleared" in check.verdict and "cannot clear" in str(check)
    assert edt.check_model(sound, *whole, augmenter=demo_augmenter).leans is False
    for augmenter in (demo_augmenter, None):
        assert edt.check_model(plain, *whole, label="shape", augmenter=augmenter).leans


def test_generated_images_expose_it_where_no_class_has_two_domains(plain, sound, seen, demo_augmenter):
    keep = [
        row for row, cell in enumerate(zip(*seen[1].values(), strict=True)) if cell[0] != "circle" or row < 12
    ]
    data = seen[0][keep], {name: [column[row] for row in keep] for name, column in seen[1].items()}
    assert "cannot show" in edt.check_model(plain, *data, label="shape").verdict
    assert [edt.check_model(m, *data, augmenter=demo_augmenter).leans for m in (plain, sound)] == [True, None]


def test_two_classes_with_rare_cells_and_one_logit():
    """As in Waterbirds, the training rows are in the table, and no cell is quite missing."""
    rng = np.random.default_rng(0)
    cells = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]] * 2, [95, 5, 5, 95, 60, 60, 60, 60], 0)
    images = np.zeros((440, 2, 2, 3), np.float32)
    images[..., :2] = (0.4 + 0.2 * cells + rng.normal(0, 0.05, cells.shape))[:, None, None]
    table = {"y": cells[:, 0], "place": cells[:, 1], "split": [0] * 200 + [1] * 240}
    verdicts = []
    for weights in ([20.0, 0, 0], [20.0, 20, 0]):
        model = Around(nn.Identity(), after=lambda x, w=weights: (x.mean((2, 3)) - 0.5) @ torch.tensor(w))
        check = edt.check_model(model, images, table, label="y", split="split=0")
        assert check.findings["place"].real_images.sum() == 240
        verdicts.append(check.leans)
    assert verdicts == [False, True]


def test_a_pull_counts_against_how_far_the_scores_shift_anyway():
    rng, trained_on = np.random.default_rng(0), np.eye(6) + np.eye(6, k=1)
    cells = np.argwhere(trained_on).repeat(50, 0)
    images = np.zeros((len(cells), 1, 1, 3), np.uint8)
    images[:, 0, 0, :2] = cells

    def leans(shifts):
        logits = torch.from_numpy(6 * np.eye(6)[:, None] + shifts.T).float()
        model = Around(nn.Identity(), after=lambda x: logits[*(255 * x[:, :2, 0, 0]).round().long().T])
        table = {"kind": cells[:, 0], "site": cells[:, 1]}
        return bool(edt.check_model(model, images, table, label="kind", size=1, mean=0, std=1).leans)

    whims = rng.normal(0, 1, (60, 6, 6))
    assert np.mean([leans(each) for each in whims]) < 0.15
    assert all(leans(0.25 * trained_on + 0.05 * each) for each in whims[:10])


def test_a_model_at_chance_gets_no_verdict(seen, demo_augmenter):
    for data in (seen, demo_data("test", 5)):
        check = edt.check_model(small_net(), *data, augmenter=demo_augmenter, size=32)
        assert check.leans is None and "chance" in check.verdict


def test_size_and_normalisation_are_found(sound, whole):
    def undone(images):
        images = (
            images * torch.tensor(IMAGENET.std)[:, None, None] + torch.tensor(IMAGENET.mean)[:, None, None]
        )
        return functional.avg_pool2d(images, 2)

    model = Around(sound, undone)
    check = edt.check_model(model, *whole, label="shape")
    assert (check.as_json()["size"], check.as_json()["mean"]) == ([64, 64], IMAGENET.mean)
    own = v2.Compose([v2.Resize(64), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), IMAGENET])
    given = edt.check_model(model, *whole, label="shape", transform=own)
    assert (
        accuracy(check).mean() == pytest.approx(accuracy(given).mean(), abs=0.02)
        and accuracy(given).mean() > 0.9
    )
    # What the user gives is never overruled.
    assert accuracy(edt.check_model(model, *whole, label="shape", size=32, mean=0, std=1)).mean() < 0.6


def test_a_model_of_one_size_gets_it_and_refuses_another(seen):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 5))
    assert edt.check_model(model, *seen, label="shape").preparation.shape == (28, 28)
    with pytest.raises(edt.EdtError, match=r"cannot take images of shape \(3, 20, 20\)"):
        edt.check_model(model, *seen, label="shape", size=20)


def test_another_order_of_classes_is_named_and_not_assumed(sound, whole):
    model, order = Around(sound, after=lambda logits: logits[:, [0, 1, 2, 4, 3]]), [0, 1, 2, 4, 3]
    with pytest.raises(edt.EdtError, match="another order: 'circle', 'cross', 'square', 'triangle', 'star'"):
        edt.check_model(model, *whole, label="shape")
    check = edt.check_model(model, *whole, label="shape", classes=[CLASSES[i] for i in order])
    assert np.array_equal(accuracy(check), accuracy(edt.check_model(sound, *whole, label="shape")))
    assert "another order" in edt.check_model(model, *whole, label="shape", classes=CLASSES).notes[-1]


def test_numbers_sorted_as_text_and_classes_that_the_images_lack(sound, whole):
    names = dict(zip(CLASSES, ["c1", "c10", "c2", "c3", "c4"], strict=True))
    renamed = whole[1] | {"shape": [names[shape] for shape in whole[1]["shape"]]}
    assert edt.check_model(sound, whole[0], renamed, label="shape").classes == list(names.values())
    images, table = demo_data("test", 6)
    with pytest.raises(edt.EdtError, match="5 outputs, but 'shape' has 4 values"):
        edt.check_model(sound, images, table, label="shape")
    numbered = table | {"shape": [CLASSES.index(shape) for shape in table["shape"]]}
    for check in (
        edt.check_model(sound, images, table, label="shape", classes=CLASSES),
        edt.check_model(sound, images, numbered, label="shape"),
    ):
        assert np.nanmean(accuracy(check)) > 0.85


@pytest.mark.parametrize("after", [lambda z: z.softmax(1), lambda z: {"logits": z}, lambda z: (z, None)])
def test_forms_of_output(plain, seen, after):
    first, second = (edt.check_model(m, *seen, label="shape") for m in (plain, Around(plain, after=after)))
    assert first.findings["colour"].pull == pytest.approx(second.findings["colour"].pull, abs=0.01)


def test_the_module_and_the_random_stream_are_left_as_they_were(plain, seen, demo_augmenter):
    model = deepcopy(plain).double().train()
    model[1].eval()
    state, modes, stream = (
        deepcopy(model.state_dict()),
        [m.training for m in model.modules()],
        torch.get_rng_state(),
    )
    assert edt.check_model(model, *seen, augmenter=demo_augmenter).leans
    assert modes == [m.training for m in model.modules()] and torch.equal(stream, torch.get_rng_state())
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())


@pytest.mark.parametrize(
    ("split", "scored"), [(None, 108 + 32), ("split=val", 108), ("split=train", 108 + 32)]
)
def test_training_rows_name_the_cells_and_are_not_scored(plain, seen, split, scored):
    images, table = joined(demo_data(per_cell=3), seen, demo_data("test", 2))
    table["split"] = ["train"] * 27 + ["val"] * 108 + ["test"] * 32
    found = edt.check_model(plain, images, table, label="shape", split=split).findings["colour"]
    assert (found.training.sum(), found.real_images.sum(), found.leans) == (27, scored, True)


def test_labels_from_a_model_and_read_domains_clear_nothing(sound, whole, demo_augmenter):
    marked = whole[1] | {"model_labelled": [""] * 108 + ["shape"] * 192, "split": ["val"] * 300}
    for table in (marked, {"shape": whole[1]["shape"]}):
        check = edt.check_model(sound, whole[0], table, augmenter=demo_augmenter)
        assert (check.findings["colour"].untested, check.leans) == (16, None)


def test_a_site_that_the_augmenter_lacks_is_scored_but_not_generated(plain, seen, demo_augmenter):
    table = seen[1] | {"colour": ["grey"] * 4 + seen[1]["colour"][4:]}
    found = cells(edt.check_model(plain, seen[0], table, augmenter=demo_augmenter))
    assert len(found) == 5 * (len(COLOURS) + 1)
    assert [found[shape, "grey"]["source"] for shape in ("circle", "star")] == ["real", None]


def test_failing_at_a_new_site_is_no_pull(sound, seen, demo_augmenter):
    noise = np.random.default_rng(0).integers(0, 256, seen[0].shape, np.uint8)
    data = joined(seen, (noise, seen[1] | {"colour": ["grey"] * 108}))
    check = edt.check_model(sound, *data, augmenter=demo_augmenter)
    assert check.leans is None and "grey" in check.findings["colour"].evidence[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "colour"}, "fitted with the label 'shape'"),
        ({"classes": CLASSES[:4]}, "5 outputs, but 4 classes"),
        ({"classes": [*CLASSES[:4], "cat"]}, "lack 'triangle'"),
        ({"size": 0}, "size must be"),
        ({"mean": 0.5}, "both mean and std"),
        ({"size": 32, "transform": v2.ToImage()}, "either transform"),
        ({"transform": v2.Resize(8)}, "must make a tensor"),
        ({"model": nn.Conv2d(3, 5, 3)}, r"\(images, classes\) scores"),
    ],
)
def test_bad_input(plain, seen, demo_augmenter, change, message):
    arguments = {"model": plain, "images": seen[0], "table": seen[1], "augmenter": demo_augmenter}
    with pytest.raises(edt.EdtError, match=message):
        edt.check_model(**arguments | change)
