import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import edt_augment as edt
from edt_augment._support.limits import MAX_EDT_BYTES
from edt_augment.demo import demo_data
from edt_augment.model.storage import FORMAT_VERSION


@pytest.fixture
def saved(demo_augmenter, tmp_path):
    demo_augmenter.save(tmp_path / "colour.edt")
    return tmp_path / "colour.edt"


def test_a_saved_augmenter_comes_back_whole(demo_augmenter, saved):
    state = torch.get_rng_state()
    loaded = edt.load(saved)
    assert torch.equal(state, torch.get_rng_state())
    assert (loaded.factors, loaded.labels, loaded.summary) == (
        demo_augmenter.factors,
        ("shape",),
        demo_augmenter.summary,
    )
    assert (loaded.grid.counts == demo_augmenter.grid.counts).all()
    image = demo_data("test", per_cell=1)[0][0]
    assert (loaded.apply(image, {"colour": "blue"}) == demo_augmenter.apply(image, {"colour": "blue"})).all()
    assert str(saved.parent).encode() not in saved.read_bytes()


def test_the_state_does_not_depend_on_the_mode(saved):
    training, evaluating = edt.load(saved), edt.load(saved)
    training.actions.train()
    training.family("colour").matrix_out.mul_(0.5)
    image = torch.rand(3, 8, 8)
    before = evaluating.apply(image, {"colour": "blue"}, {"colour": "red"})
    evaluating.load_state_dict(training.state_dict())
    after = evaluating.apply(image, {"colour": "blue"}, {"colour": "red"})
    assert torch.equal(after, training.apply(image, {"colour": "blue"}, {"colour": "red"}))
    assert not torch.equal(before, after)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: content.replace(b"purple", b"purpla"),
        lambda content: pickle.dumps({"weights": 1}),
        lambda content: safetensors.torch.save({"weight": torch.zeros(2)}),
    ],
    ids=["empty", "cut short", "one bit", "one letter", "a pickle", "another model"],
)
def test_a_damaged_file_is_named(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(edt.EdtError, match=r"colour\.edt is damaged"):
        edt.load(saved)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    safetensors.torch.save_file(
        {"x": torch.zeros(1)}, tmp_path / "new.edt", {"edt": json.dumps({"version": 2})}
    )
    with pytest.raises(edt.EdtError, match=r"version 2.*Upgrade"):
        edt.load(tmp_path / "new.edt")


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(edt.EdtError, match="no augmenter file"):
        edt.load(tmp_path / "absent.edt")
    with (tmp_path / "huge.edt").open("wb") as file:
        file.truncate(MAX_EDT_BYTES + 1)
    with pytest.raises(edt.EdtError, match="limit"):
        edt.load(tmp_path / "huge.edt")


def test_a_failed_write_keeps_the_old_file(demo_augmenter, saved, monkeypatch):
    def full_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    old = saved.read_bytes()
    monkeypatch.setattr(type(saved), "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        demo_augmenter.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == old


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_released_version_give_the_pixels_they_gave(version):
    """Each file has one factor for every form of action, with random weights. Never regenerate one."""
    path = Path(__file__).parent / "files" / f"version-{version}.edt"
    augmenter = edt.load(path)
    with np.load(path.with_suffix(".npz")) as expected:
        image = expected["image"]
        assert len(expected) == 1 + 2 * len(augmenter.learned)
        for name in augmenter.learned:
            moved = augmenter.apply(image, {name: "b"}, {name: "a"})
            assert np.abs(moved.astype(int) - expected[name]).max() <= 2, name
            logits = augmenter.reader(name)(torch.from_numpy(image).movedim(-1, 0)[None] / 255)
            np.testing.assert_allclose(logits, expected[f"{name} logits"], atol=1e-3, err_msg=name)
