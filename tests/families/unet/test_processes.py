"""edt-fit as real processes: two that share a fit over loopback, and one that is killed."""

import json

import pytest
import torch

import edt_augment as edt
from edt_augment.demo import write_manifest
from tests.commands.running import Started, run_ranks
from tests.families.unet import badges, hasty_fit

COMMAND = hasty_fit.__name__


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("badges")
    scenes, cells = badges.scenes_in_every_cell(8)
    table = {"scene": scenes.tolist(), "left": cells[:, 0].tolist(), "right": cells[:, 1].tolist()}
    write_manifest(folder, "train", badges.draw(scenes, cells), table)
    settings = [
        f"--unet={setting}" for setting in ("width=8", "steps=70", "learning_rate=0.008", "precision=float32")
    ]
    return [str(folder / "train.csv"), "--pair-by=scene", "--family=unet", "--json", *settings]


def fit_here(arguments, out):
    with pytest.raises(SystemExit, match="0"):
        hasty_fit.main([*arguments, f"--out={out}"])
    return edt.load(out)


@pytest.fixture(scope="module")
def alone(arguments, tmp_path_factory):
    return fit_here(arguments, tmp_path_factory.mktemp("alone") / "alone.edt")


def test_two_processes_reach_the_loss_of_one_and_one_of_them_writes(arguments, alone, tmp_path):
    printed, _ = run_ranks(COMMAND, *arguments, f"--out={tmp_path / 'two.edt'}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["two.edt", "two.edt.html"]
    # Two summaries in a row would not parse.
    for name, figures in json.loads(printed)["factors"].items():
        expected = alone.summary["factors"][name]
        assert expected["error"] < 0.2 * expected["baseline_error"]
        assert figures["error"] == pytest.approx(expected["error"], abs=0.01 * expected["baseline_error"])
    # Sums in another order round differently, which shows that the batches really were shared.
    weights = [
        fitted.family("left").network.stem.weight for fitted in (alone, edt.load(tmp_path / "two.edt"))
    ]
    assert not torch.equal(*weights)
    assert torch.cosine_similarity(*(weight.flatten() for weight in weights), dim=0) > 0.99


def test_a_killed_fit_resumes_to_the_same_result(arguments, alone, tmp_path):
    out = tmp_path / "killed.edt"
    with Started(COMMAND, *arguments, f"--out={out}") as process:
        process.wait_until(lambda: list(tmp_path.glob("*/unet-*")))
    assert list(tmp_path.glob("*/unet-*"))
    assert not out.exists()
    torch.testing.assert_close(fit_here(arguments, out).state_dict(), alone.state_dict(), atol=0, rtol=0)
    assert not list(tmp_path.glob("*/unet-*"))
