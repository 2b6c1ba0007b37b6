"""Unlabelled images in the user's own loop, and in a comparison."""

import pytest
import torch
from torch.nn.functional import cross_entropy

import edt_augment as edt
from edt_augment.demo import demo_data
from tests.compositional.sites import EVERY, SEEN, UNSEEN, Linear, accuracy, batch_of, idle_hook, swapped
from training_hooks import FillingHook, Recipe, compare_methods
from training_hooks.classifier import small_classifier


def trained(model, pool, strangers=0):
    hook, optimiser = idle_hook(), torch.optim.SGD(model.parameters(), 0.02)
    for _ in range(160):
        images, labels, values = batch_of(SEEN, 32)
        if pool:
            more, _, sites = batch_of(pool, 32)
            more[:strangers] = torch.rand(strangers, 3, 4, 4) / 5 + 0.4
            images, labels = torch.cat([images, more]), torch.cat([labels, torch.full((32,), -1)])
            values = {"site": torch.cat([values["site"], sites["site"]])}
        images, labels, _ = hook.fill((images, labels, values))
        logits = model(images)
        optimiser.zero_grad()
        (cross_entropy(logits, labels) + hook.loss(model, logits)).backward()
        optimiser.step()
    return model.eval()


@pytest.fixture(scope="module")
def without():
    torch.manual_seed(0)
    return trained(swapped(), None)


@pytest.mark.parametrize(
    ("pool", "strangers", "missing_share"),
    [(UNSEEN, 0, 1), (EVERY, 0, 0.5), (UNSEEN + UNSEEN[:2] * 3, 6, 1)],
    ids=["missing cells", "every cell", "unequal shares, and images of no class"],
)
def test_they_teach_the_model_itself_the_missing_cells(without, pool, strangers, missing_share):
    model = trained(swapped(), pool, strangers)
    assert model.head.pool.missing_share.mean().item() == pytest.approx(missing_share, abs=0.15)
    assert accuracy(model.backbone, UNSEEN) > accuracy(without.backbone, UNSEEN) + 0.3
    assert accuracy(model, SEEN) > accuracy(without, SEEN) - 0.03


def test_those_of_seen_cells_do_no_harm(without):
    model = trained(swapped(), SEEN)
    assert model.head.pool.missing_share.mean() < 0.2
    assert accuracy(model, SEEN) > accuracy(without, SEEN) - 0.05
    assert accuracy(model, EVERY) > accuracy(without, EVERY) - 0.05


def test_a_model_with_no_head_is_told_to_get_one():
    with pytest.raises(edt.EdtError, match=r"CompositionalHead\.swap"):
        trained(Linear(), UNSEEN)


@pytest.mark.parametrize("consistency", [0, 0.1])
def test_fill_makes_cross_entropy_skip_them(demo_augmenter, consistency):
    hook = FillingHook(demo_augmenter, consistency=consistency)
    images = torch.from_numpy(demo_data(per_cell=1)[0][:4]).movedim(-1, 1)
    model = edt.CompositionalHead.swap(small_classifier(5), demo_augmenter)
    filled, labels = hook.fill((images / 255, torch.tensor([0, -1, 0, -1])))
    assert labels.tolist() == [0, -100, 0, -100] * (2 if consistency else 1)
    assert hook.loss(model, model(filled)).isfinite()


def test_a_comparison_gives_them_to_the_methods_that_can_use_them():
    def table(cells, count):
        images, kinds, values = batch_of(cells, count)
        return images.repeat(1, 1, 2, 2), {"kind": kinds.tolist(), "site": values["site"].tolist()}

    (labelled, columns), (pool, more) = table(SEEN, 120), table(UNSEEN, 120)
    columns = {"kind": columns["kind"] + [None] * 120, "site": columns["site"] + more["site"]}
    with pytest.warns(match="unlabelled"):
        comparison = compare_methods(
            torch.cat([labelled, pool]),
            columns,
            label="kind",
            test=table(EVERY, 60),
            methods="selftraining,edt",
            recipe=Recipe(steps=30, batch_size=16),
            family="look",
        )
    assert [runs[0].scores.counts.sum() for runs in comparison.runs.values()] == [60, 60]
