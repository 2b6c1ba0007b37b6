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
from edt_augment.model.storage import FORMAT_VERSION, checksum
from edt_augment.sampler import Sampler
from tests.files.make_version_3 import outcomes

FILES = Path(__file__).parent / "files"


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


def rewritten(path, change):
    """A copy of the oldest golden file, changed by `change(learned, tensors)`, with a right checksum."""
    with safetensors.safe_open(FILES / "version-1.edt", "pt") as file:
        document = json.loads(file.metadata()["edt"])
    tensors = safetensors.torch.load_file(FILES / "version-1.edt")
    change({document["factors"][entry["axis"]]["name"]: entry for entry in document["learned"]}, tensors)
    del document["sha256"]
    document["sha256"] = checksum(document, tensors)
    safetensors.torch.save_file(tensors, path, {"edt": json.dumps(document)})
    return path


def unet_with(**settings):
    return lambda learned, _: learned["unet"]["families"][0]["settings"].update(settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, tensors: tensors["families.1.matrix_in"][0].fill_(torch.nan), "NaN"),
        (lambda _, tensors: tensors["readers.1.hidden.bias"].fill_(torch.inf), "infinity"),
        (lambda learned, _: learned["matrix"]["reader"].update(side=0), "side 0"),
        (lambda learned, _: learned["matrix"]["reader"].update(side=10**5), "side 100000"),
        (lambda learned, _: learned["matrix"]["reader"].update(width=10**6), "more weights"),
        (unet_with(width=1000), "more weights"),
        (unet_with(size=[8, 10**5]), "setting of 100000"),
        (unet_with(frame="other"), "other"),
    ],
)
def test_nonsense_under_a_right_checksum_is_refused(change, cause, tmp_path):
    with pytest.raises(edt.EdtError, match=f"is damaged .*{cause}"):
        edt.load(rewritten(tmp_path / "a.edt", change))


def test_a_version_1_file_has_no_checks_and_is_saved_as_it_was(tmp_path):
    old = edt.load(FILES / "version-1.edt")
    old.save(tmp_path / "new.edt")
    new = edt.load(tmp_path / "new.edt")
    images = torch.rand(4, 3, 16, 16) / 255
    assert new.appearance is None
    assert all((new.reader(name).codes(images) >= 0).all() for name in new.learned)
    torch.testing.assert_close(new.state_dict(), old.state_dict(), atol=0, rtol=0)


def test_a_state_dict_of_version_1_loads_strictly(saved):
    augmenter, noise = edt.load(saved), torch.rand(3, 32, 32)
    assert augmenter.read(noise) == {"colour": None}
    added = ("projection", "centres", "margin")
    augmenter.load_state_dict({k: v for k, v in augmenter.state_dict().items() if not k.endswith(added)})
    assert augmenter.read(noise)["colour"] is not None


def test_the_version_2_file_keeps_its_checks():
    augmenter = edt.load(FILES / "version-2.edt")
    with np.load(FILES / "version-2.npz") as expected:
        image = expected["image"]
    assert augmenter.read(image) == {"colour": "a"}
    assert augmenter.read(image[..., ::-1]) == {"colour": None}
    batch = torch.from_numpy(image).movedim(-1, 0).repeat(64, 1, 1, 1)
    Sampler(augmenter).batch(batch)
    with pytest.raises(edt.EdtError, match="channel_order"):
        Sampler(augmenter).batch(batch.flip(1))


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    safetensors.torch.save_file(
        {"x": torch.zeros(1)}, tmp_path / "new.edt", {"edt": json.dumps({"version": FORMAT_VERSION + 1})}
    )
    with pytest.raises(edt.EdtError, match=rf"version {FORMAT_VERSION + 1}.*Upgrade"):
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


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_every_released_version_give_the_pixels_they_gave(version):
    """Version 1 has every form of action, and version 2 has what that added. Never regenerate one."""
    path = FILES / f"version-{version}.edt"
    augmenter = edt.load(path)
    with np.load(path.with_suffix(".npz")) as expected:
        image = expected["image"]
        assert len(expected) == 1 + 2 * len(augmenter.learned)
        for name in augmenter.learned:
            moved = augmenter.apply(image, {name: "b"}, {name: "a"})
            assert np.abs(moved.astype(int) - expected[name]).max() <= 2, name
            logits = augmenter.reader(name)(torch.from_numpy(image).movedim(-1, 0)[None] / 255)
            np.testing.assert_allclose(logits, expected[f"{name} logits"], atol=1e-3, err_msg=name)


@pytest.mark.parametrize("version", [3, 4])
def test_later_files_give_the_pixels_and_the_draws_they_gave(version):
    """Version 3 has looks, detail, a continuous factor, tags and provenance. Version 4 has a drawing."""
    augmenter = edt.load(FILES / f"version-{version}.edt")
    with np.load(FILES / f"version-{version}.npz") as expected:
        results = outcomes(augmenter, expected["image"])
        assert {*results, "image"} == set(expected)
        for name, result in results.items():
            tolerance = 1e-2 if name.endswith("logits") else 2
            np.testing.assert_allclose(result.astype(float), expected[name], atol=tolerance, err_msg=name)
            assert not np.array_equal(result, expected["image"]), name
    assert augmenter.summary["provenance"]["seed"] == 0


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_any_version_is_saved_whole_in_the_present_one(version, tmp_path):
    old = edt.load(FILES / f"version-{version}.edt")
    old.save(tmp_path / "new.edt")
    with safetensors.safe_open(tmp_path / "new.edt", "pt") as file:
        assert json.loads(file.metadata()["edt"])["version"] == FORMAT_VERSION
    new = edt.load(tmp_path / "new.edt")
    assert (new.factors, new.labels, new.summary, repr(new)) == (
        old.factors,
        old.labels,
        old.summary,
        repr(old),
    )
    torch.testing.assert_close(new.state_dict(), old.state_dict(), atol=0, rtol=0)
