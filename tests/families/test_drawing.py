import itertools

import numpy as np
import pytest
import torch

import edt_augment as edt
from edt_augment._support.formats import to_unit_tensor
from edt_augment.data import build_table, open_images
from edt_augment.families.drawing.family import Move, Redrawing
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.drawing import DrawingFitter
from edt_augment.fitting.sampling import draw_sample

INKS = np.array([(230, 30, 30), (30, 230, 30), (30, 30, 230), (230, 230, 30)])
KINDS = {"ink": "categorical", "ground": "categorical", "length": "ordered"}
GRID = np.array(list(itertools.product(range(4), range(4), range(6))))
# A quarter of the pairs of ink and ground are only ever seen at one length.
IS_SEEN = ((GRID[:, 0] + GRID[:, 1]) % 4 < 3) | (GRID[:, 2] == 2)


def bars(cells, zoom=1):
    images = np.empty((len(cells), 12, 16, 3), np.uint8)
    for image, (ink, ground, length) in zip(images, cells, strict=True):
        image[:], image[3:9, 2 : 5 + 2 * length] = INKS[ground] // 2, INKS[ink]
    return images.repeat(zoom, 1).repeat(zoom, 2)


def table(cells):
    return dict(zip(KINDS, cells.T, strict=True))


@pytest.fixture(scope="module")
def augmenter():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edt_augment.fitting.drawing.fitter.ROUNDS", (150, 200))
        patch.setattr("edt_augment.fitting.readers.STEPS", 3)
        patch.setattr("edt_augment.fitting.readers.FILLED_EXAMPLES", 128)
        patch.setattr("edt_augment.fitting.readers.HELD_OUT_EXAMPLES", 32)
        return edt.fit(bars(GRID[IS_SEEN]), table(GRID[IS_SEEN]), factors=KINDS, family="drawing")


def trial(axis, zoom=1):
    """Images of unseen cells, their codes, other codes, and the true outcomes."""
    source, target = GRID[~IS_SEEN], GRID[~IS_SEEN].copy()
    target[:, axis] = (source[:, axis] + 2) % (GRID[:, axis].max() + 1)
    before, after = (to_unit_tensor(bars(cells, zoom)) for cells in (source, target))
    return before, torch.tensor(source[:, axis]), torch.tensor(target[:, axis]), after


@pytest.mark.parametrize(("zoom", "most"), [(1, 0.1), (4, 0.45)])
@pytest.mark.parametrize(("axis", "name"), list(enumerate(KINDS)))
def test_changes_one_factor_in_unseen_cells(augmenter, axis, name, zoom, most):
    before, source, target, after = trial(axis, zoom)
    made = augmenter.family(name)(before, source, target)
    assert (made - after).abs().mean() < most * (before - after).abs().mean()


def test_what_the_factor_leaves_alone_is_kept_exactly(augmenter):
    before, source, target, _ = trial(0)
    before[..., 0, :3] = 0.5
    made = augmenter.family("ink")(before, source, target)
    assert torch.equal(made[..., 0, :3], before[..., 0, :3])
    assert not torch.equal(made, before)


def test_an_unlike_image_is_not_painted_over(augmenter):
    images, (_, source, target, _) = torch.rand(20, 3, 12, 16), trial(1)
    made = augmenter.family("ground")(images, source, target)
    rows = [each[..., 0, :] - each[..., 0, :].mean(2, keepdim=True) for each in (images, made)]
    assert torch.cosine_similarity(*(row.flatten() for row in rows), dim=0) > 0.8


def test_an_image_that_keeps_its_value_is_exact_without_noise_and_bears_traces_with_it(augmenter):
    (images, source, _, _), family = trial(2), augmenter.family("length")
    assert torch.equal(family(images, source, source), images)
    traces = (family(images, source, source, torch.rand(len(images))) - images).abs().mean((1, 2, 3))
    assert 0 < traces.min() <= traces.max() < 0.03


def test_the_detour_of_one_factor_hides_none_of_the_change_of_another():
    class Boxes:
        size = (16, 16)

        def __call__(self, cells):
            down, across = (torch.arange(16) < cells[..., None]).unbind(1)
            return (down[:, None, :, None] & across[:, None, None]).float()

        def recognise(self, images):
            return torch.tensor([[12, 12]])

    shorter, as_wide = (
        Move(*map(torch.tensor, move)) for move in [([4], [False], [12]), ([12], [True], [2])]
    )
    before, after = Boxes()(torch.tensor([[12, 12], [4, 12]])).split(1)
    assert torch.equal(Redrawing(Boxes(), "", {0: shorter, 1: as_wide})(before), after)


def test_the_file_keeps_it_and_all_factors_change_at_once(augmenter, tmp_path):
    augmenter.save(tmp_path / "bars.edt")
    old, new = ({"ink": 0, "ground": 2, "length": 0}, {"ink": 3, "ground": 0, "length": 5})
    before, after = bars([old.values(), new.values()])
    made = edt.load(tmp_path / "bars.edt").apply(before, new, old)
    assert np.array_equal(made, augmenter.apply(before, new, old))
    assert "can redraw the training images" in augmenter.summary["factors"]["ink"]["verdict"]
    assert np.abs(made - after.astype(int)).mean() < 5


def test_only_a_factor_that_moves_something_bends_the_image(augmenter):
    images, source, target, _ = trial(0)
    (ink,), (length,) = (augmenter.family(name).kernels(source, target) for name in ("ink", "length"))
    assert ink.bends(images) is None
    assert length.bends(images).all()


def test_a_large_image_in_rows_is_as_it_would_be_whole(augmenter):
    image, codes = bars([(0, 2, 0)], zoom=5), torch.tensor([[0], [4]])
    (kernel,) = augmenter.family("length").kernels(*codes)
    rows = kernel.by_rows(image)
    joined = torch.cat([rows(slice(0, 25)), rows(slice(25, 60))], 2)
    torch.testing.assert_close(joined, kernel(to_unit_tensor(image)), atol=1e-4, rtol=0)


def test_needs_no_value_from_the_device_and_keeps_the_dtype(augmenter):
    (images, source, target, _), family = trial(2), augmenter.family("length")
    with torch.autocast("cpu"):
        assert family(images.half(), source, target).dtype == torch.half
    assert family(images[:0], source[:0], target[:0]).shape == (0, 3, 12, 16)
    twin = type(family)(family.factor, 3, **family.settings).to("meta")
    assert twin(images.to("meta"), source.to("meta"), target.to("meta")).shape == images.shape


@pytest.mark.parametrize(("copies", "most_steps"), [(2, 0), (1, 20)])
def test_gives_up_where_the_cell_does_not_determine_the_image(copies, most_steps, monkeypatch):
    monkeypatch.setattr("edt_augment.fitting.drawing.fitter.ROUNDS", (20, 40, 80))
    cells, steps = GRID.repeat(copies, 0), []
    images = np.random.default_rng(0).integers(256, size=(len(cells), 8, 8, 3), dtype=np.uint8)
    built = build_table(table(cells), factors=KINDS)
    sample, evidence = draw_sample(open_images(images), built, 0, lambda *_: None)
    fitter = DrawingFitter(FitContext(progress=lambda *step: steps.append(step), sample=sample))
    forms = fitter.forms_by_factor({name: part.split()[0] for name, part in evidence.items()})
    assert not any(map(list, forms.values()))
    assert len(steps) == most_steps


def test_a_fit_says_that_the_family_does_not_suit_several_images_a_cell():
    cells = GRID.repeat(2, 0)
    images = bars(cells) + np.random.default_rng(0).integers(4, size=(len(cells), 12, 16, 3), dtype=np.uint8)
    figures = edt.fit(images, table(cells), factors=KINDS, family="drawing").summary["factors"]
    assert all("does not suit" in each["verdict"] for each in figures.values())
