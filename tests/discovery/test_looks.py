import numpy as np
import pytest
import timm
import torch

import edt_augment as edt
from edt_augment.data import build_table, open_images
from edt_augment.discovery import looks
from edt_augment.discovery.encoder import Encoder
from edt_augment.discovery.reading import read_domains
from tests.benchmarks.discovery import arrays, counts, domain_codes
from tests.discovery.tinted import RING, same_groups, tinted


def discover(images, labels, says, **options):
    with pytest.warns(edt.EdtWarning, match=says):
        return edt.discover(images, labels, **options)


def test_looks_are_the_tints_and_not_the_shapes():
    images, shapes, tints = tinted()
    names = discover(images, shapes, "Found 3 looks.*built-in statistics")
    assert same_groups(names, tints)
    assert names == discover(images, shapes, "Found")


def test_unlabelled_images_of_missing_cells_get_their_look():
    images, shapes, tints = tinted([*RING, (2, "rose")])
    assert same_groups(discover(images, shapes[:-25] + [None] * 25, "Found 3"), tints)


def test_images_beyond_the_sample_are_read(monkeypatch):
    monkeypatch.setattr(looks, "SAMPLE", 120)
    images, shapes, tints = tinted()
    assert same_groups(discover(images, shapes, "Found 3"), tints)


@pytest.mark.parametrize(
    "cells",
    [
        [(shape, "rose") for shape in range(3)],
        [(shape, tint) for shape in range(3) for tint in ("rose", "sky")],
        [(0, "rose"), (1, "mint"), (2, "sky")],
    ],
    ids=["one look", "independent of the class", "a colour for each class"],
)
def test_none_found(cells):
    images, shapes, _ = tinted(cells)
    assert set(discover(images, shapes, "none found")) == {"none found"}


@pytest.mark.parametrize("shape", [(2, 5, 7), (40, 1, 1), (40, 8, 8, 6)])
def test_blank_images_of_any_shape_have_no_looks(shape):
    assert set(discover(np.zeros(shape, np.uint8), np.arange(shape[0]) % 2, "none")) == {"none found"}


@pytest.mark.parametrize(
    ("labels", "says"), [([0, 1], "3 images but 2 labels"), ([0, 0, None], "two classes")]
)
def test_bad_labels(labels, says):
    with pytest.raises(edt.EdtError, match=says):
        edt.discover(np.zeros((3, 8, 8), np.uint8), labels)


def read(images, shapes, given):
    """Each image's tint, or None, and the table's last note."""
    table = build_table({"shape": shapes, "tint": given}, label="shape", factors="tint")
    table = read_domains(open_images(images), table)
    values, found = np.array([*table.factors[1].values, None], object), np.full(len(images), None)
    for part in (table, table.incomplete):
        found[part.rows] = values[part.codes[:, 1]]
    return found.tolist(), table


def test_empty_domains_are_read_but_not_those_of_a_domain_that_nobody_named():
    images, shapes, tints = tinted([*RING, (2, "rose"), (0, "sand"), (1, "sand")])
    shapes[150:175] = [None] * 25
    given = [tint if row < 150 and row % 5 == 0 else None for row, tint in enumerate(tints)]
    found, table = read(images, shapes, given)
    assert found == tints[:175] + [None] * 50
    assert table.model_labelled["tint"].sum() == 145
    assert "145 had it read" in table.notes[-1]


def test_nothing_is_read_from_a_shuffled_column():
    images, shapes, tints = tinted()
    given = [
        tint if row % 3 == 0 else None for row, tint in enumerate(np.random.default_rng(0).permutation(tints))
    ]
    found, table = read(images, shapes, given)
    assert found == given
    assert "could be read" in table.notes[-1]


def test_the_class_is_no_cue_for_an_unlabelled_image():
    images, shapes, _ = tinted([(0, "rose"), (1, "rose"), (1, "rose"), (2, "rose"), (2, "rose")])
    sites = np.repeat(["a", "a", "b", "b"], 25).tolist() + [None] * 25
    assert read(images, shapes[:100] + [None] * 25, sites)[0] == sites


def test_fit_reads_empty_domains():
    images, shapes, tints = tinted()
    given = [tint if row % 5 == 0 else None for row, tint in enumerate(tints)]
    with pytest.warns(edt.EdtWarning) as notes:
        edt.fit(images, {"shape": shapes, "tint": given}, label="shape", family="gain")
    assert any("120 had it read" in str(note.message) for note in notes)


def test_an_encoder_from_a_folder(tmp_path):
    model = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    encoder, (images, shapes, tints) = Encoder(tmp_path), tinted(each=15)
    assert same_groups(discover(images, shapes, "the pretrained encoder", encoder=tmp_path), tints)
    alone, together = (encoder.contents(open_images(images), rows) for rows in ([1], [0, 1]))
    np.testing.assert_allclose(alone[0], together[1], atol=1e-5)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_an_encoder_runs_no_code(tmp_path):
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=False)
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(edt.EdtError, match="could not be loaded"):
        Encoder(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_encoder_in_an_unknown_users_home_is_refused():
    with pytest.raises(edt.EdtError, match="neither a timm model nor a folder"):
        Encoder("~nobody-of-this-name/encoder")


def test_laboratories_are_found_but_not_in_one_alone(public_data):
    images, labels, labs = arrays("wbc_labs", "hub", 1)
    found = domain_codes(images, labels, None, "none", 0)
    assert 4 <= found.max() + 1 <= 6
    assert counts(found, labs).max(1).sum() > 0.97 * len(labs)
    assert (domain_codes(images[labs == 0], labels[labs == 0], None, "none", 0) == -1).all()


def test_a_site_with_only_unlabelled_images_is_a_look_if_it_is_far_from_the_others():
    images, shapes, tints = tinted([*RING, (0, "sand"), (1, "sand")])
    images[150:] //= 5
    names = discover(images, shapes[:150] + [None] * 50, "Found 4")
    assert same_groups(names, tints)
