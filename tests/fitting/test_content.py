"""A change of colour is learned from what the cells share, and never at the subject's cost."""

import cv2
import numpy as np
import torch

import edt_augment as edt
from edt_augment._support.progress import silent
from edt_augment.data import build_table, open_images
from edt_augment.families import FAMILIES
from edt_augment.fitting.colour.forms import Forms
from edt_augment.fitting.content import Content, compare_content
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.judges import CellJudge
from edt_augment.fitting.ladder import choose_families
from edt_augment.fitting.sampling import draw_sample
from tests.benchmarks.known_tasks import as_bytes
from tests.benchmarks.shared_content import stain

SIDE, COUNT = 24, 100
SITES = np.arange(2 * COUNT) // COUNT
GLASS = np.array([0.94, 0.93, 0.95])


def mottled(rng, grains=12, colour=(0.65, 0.4, 0.6)):
    patches = rng.normal(0, 0.1, (COUNT, grains, grains, 1)) + rng.normal(0, 0.02, (COUNT, grains, grains, 3))
    smooth = np.stack([cv2.resize(each, (SIDE, SIDE)) for each in patches])
    return smooth + rng.normal(colour, 0.02, (COUNT, 1, 1, 3))


def tiles(rng, least, most):
    covered = np.arange(SIDE)[:, None] < SIDE * rng.uniform(least, most, (COUNT, 1, 1, 1))
    return np.where(covered, mottled(rng), GLASS)


def evidence_of(first, second, **columns):
    table = build_table({"site": SITES, **columns}, label=list(columns) or None)
    torch.manual_seed(0)
    return draw_sample(open_images(as_bytes(np.concatenate([first, second]))), table, 0, silent)[1]["site"]


def test_glass_stays_clear_where_one_site_has_more_tissue():
    rng = np.random.default_rng(0)
    evidence = evidence_of(tiles(rng, 0.3, 0.7), stain(tiles(rng, 0.6, 1)))
    ladder = choose_families({"site": evidence}, FAMILIES, FitContext())["site"]
    assert (ladder.content, ladder.chosen.name) == (Content.IN_OTHER_SHARES, "colour")
    new, codes = tiles(rng, 0.3, 0.7), torch.zeros(COUNT).long()
    moved = (
        ladder.chosen(torch.from_numpy(new).float().movedim(-1, 1), codes, codes + 1).movedim(1, -1).numpy()
    )
    assert np.abs(moved - stain(new)).mean() < 0.25 * np.abs(new - stain(new)).mean()


def test_other_scenes_are_not_taken_for_another_camera():
    rng = np.random.default_rng(0)
    scenes = mottled(rng), mottled(rng, grains=4, colour=(0.5, 0.5, 0.4))
    augmenter = edt.fit(as_bytes(np.concatenate(scenes)), {"site": SITES})
    assert augmenter.learned == ()
    assert "cannot be told from content" in augmenter.summary["factors"]["site"]["verdict"]
    # A label says that the scenes are alike, and so do their textures.
    assert compare_content(evidence_of(*scenes, kind=np.arange(2 * COUNT) % 2)) is Content.ALIKE
    assert compare_content(evidence_of(scenes[0], stain(mottled(rng)))) is Content.ALIKE
    lit = mottled(rng) * np.linspace(0.6, 1.2, SIDE)[:, None]
    assert compare_content(evidence_of(scenes[0], lit)) is Content.ALIKE


def test_paintings_do_not_turn_white_to_match_sketches():
    rng = np.random.default_rng(0)
    paintings, sketches = mottled(rng), np.where(rng.random((COUNT, SIDE, SIDE, 1)) < 0.03, 0.0, np.ones(3))
    forms, before = (
        Forms(evidence_of(paintings, sketches)),
        torch.from_numpy(paintings).float().movedim(-1, 1),
    )
    for family in (forms.matrix(), forms.curves()):
        moved = family(before, torch.zeros(COUNT).long(), torch.ones(COUNT).long())
        assert (moved.std((2, 3)).norm(dim=1) / before.std((2, 3)).norm(dim=1)).min() > 0.2


def test_the_judge_refuses_whitening_but_not_honest_darkening():
    rng = np.random.default_rng(0)

    def score(change):
        def act(images, source, target):
            return torch.where(target[:, None, None, None] == 1, change(images), images)

        judge = CellJudge(evidence_of(mottled(rng), change(mottled(rng))))
        found = judge.score(act, pointwise=True)
        return found.erases, judge.remaining(found) < 1

    assert score(lambda images: 0.9 + 0.08 * images) == (True, False)
    assert score(lambda images: 0.08 * images) == (False, True)
