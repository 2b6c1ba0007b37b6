"""What a shared file says of itself, and how it is fetched. The Hub is only ever a local cache, offline."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import edt_augment as edt
from edt_augment import albumentations, torchvision
from edt_augment._support.locations import local_file
from edt_augment.commands import audit
from edt_augment.data import build_table, open_images
from edt_augment.demo import demo_data, write_manifest
from edt_augment.fitting import provenance
from tests.commands.running import run_json


def data_hash(images, columns):
    table = build_table(columns, label="shape")
    return provenance.provenance(open_images(images), table, 0)["data_sha256"]


def test_the_hash_follows_pixels_and_values():
    images, columns = demo_data(per_cell=2)
    columns["shape"][-1] = ""
    hashes = [data_hash(images, columns), data_hash(images, columns | {"shape": columns["shape"][::-1]})]
    assert data_hash(images.copy(), columns) == hashes[0]
    for row in (5, -1):
        images[row, 0, 0, 0] += 1
        hashes.append(data_hash(images, columns))
    assert len(set(hashes)) == 4


@pytest.mark.parametrize("most", [1, 100])
def test_the_hash_follows_files_and_not_their_names(tmp_path, monkeypatch, most):
    monkeypatch.setattr(provenance, "MOST_HASHED_IMAGES", most)
    images, columns = demo_data(per_cell=2)
    first, moved = (data_hash(*edt.read_data(write_manifest(tmp_path, n, images, columns))) for n in "ab")
    images[7] = np.random.default_rng(0).integers(0, 255, images[7].shape)
    assert first == moved != data_hash(*edt.read_data(write_manifest(tmp_path, "c", images, columns)))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Puts a file in the cache of `ada/stains`, on a branch."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def put(file, name, branch="main", kind="models"):
        repo, commit = tmp_path / "cache" / f"{kind}--ada--stains", branch.encode().hex().ljust(40, "0")
        reference, place = repo / "refs" / branch, repo / "snapshots" / commit / name
        for path in (reference, place):
            path.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(commit)
        return Path(shutil.copy(file, place))

    return put


@pytest.mark.parametrize(
    ("address", "place"),
    [
        ("hf://ada/stains/a.edt", ["a.edt"]),
        (Path("hf://ada/stains@v2/all/a.edt"), ["all/a.edt", "v2"]),
        ("hf://ada/stains@refs/pr/3/a.edt", ["a.edt", "refs/pr/3"]),
        ("hf://datasets/ada/stains/a.edt", ["a.edt", "main", "datasets"]),
    ],
)
def test_addresses_lead_to_the_cache(hub, address, place):
    assert hub(__file__, *place) == Path(local_file(address))


@pytest.mark.parametrize("address", ["hf://ada/a.edt", "hf://ada/stains/../a.edt", "hf://ada/stains/b.edt"])
def test_a_wrong_address_is_named(hub, address):
    hub(__file__, "a.edt")
    with pytest.raises(edt.EdtError, match=address):
        local_file(address)


def test_every_place_that_takes_a_path_takes_an_address(hub, demo_folder, demo_augmenter, capsys):
    hub(demo_folder / "colour.edt", "colour.edt")
    address = "hf://ada/stains/colour.edt"
    assert edt.load(address).summary == demo_augmenter.summary
    for transform in (albumentations.RandomFactorAction, torchvision.RandomFactorAction):
        assert transform(address).augmenter.learned == ("colour",)
    assert run_json(audit.main, capsys, address)["learned"] == ["colour"]
