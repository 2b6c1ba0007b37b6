"""No output replaces an input or another run's output, and a failed write ends in one line."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edt_augment.commands import audit, fill, fit
from edt_augment.data import ImageSource
from edt_augment.demo import write_manifest
from tests.commands.running import run, run_json
from tests.data.swatches import recolouring, swatches, write_swatches
from training_hooks.compare import command as compare

FIT = (fit.main, "train.csv", "--label", "animal")
FILL = (fill.main, "train.csv", "colour.edt", "--workers", "0")
AUDIT = (audit.main, "train.csv", "--label", "animal")
COMPARE = (compare.main, "train.csv", "--label", "animal", "--methods", "erm", "--steps", "1")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_swatches(tmp_path)
    recolouring().save("colour.edt")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(capsys, main, *arguments):
    status, _, error = run(main, capsys, *arguments)
    assert status == 1 and error.splitlines()[-1].startswith("Error:"), error
    return error


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("out", ["train.csv", "train/../train.csv", "here/train.csv", "here/train/00013.png"])
def test_fit_never_replaces_an_input(out, force, capsys):
    Path("here").symlink_to(".")
    before = everything()
    error = refusal(capsys, *FIT, "--out", out, *force)
    assert "is the input" in error and "--force" not in error
    assert everything() == before


@pytest.mark.parametrize("read", ["train.csv", "train/00013.png"])
@pytest.mark.parametrize(
    ("command", "out", "written"),
    [
        (FIT, "a.edt", "a.edt.html"),
        (FILL, ".", "manifest.csv"),
        (AUDIT, "a.html", "a.html"),
        (COMPARE, "a.html", "a.html"),
    ],
)
def test_no_command_replaces_what_an_input_links_to(command, out, written, read, capsys):
    Path(read).symlink_to(Path(read).rename(written).absolute())
    before = everything()
    assert "is the input" in refusal(capsys, *command, "--out", out, "--force")
    assert everything() == before


def test_a_forced_fill_keeps_an_older_folder_that_holds_an_input(capsys):
    run_json(FILL[0], capsys, *FILL[1:], "--out", "filled")
    (older,) = Path("filled").glob("images-*")
    augmenter = Path(shutil.copy("colour.edt", older))
    run_json(fill.main, capsys, "train.csv", augmenter, "--out", "filled", "--seed", "1", "--force")
    assert augmenter.exists()


@pytest.mark.parametrize(("command", "out"), [(FIT, "new/a.edt"), (FILL, "new")])
def test_a_second_run_into_one_output_is_refused(command, out, capsys, monkeypatch):
    errors = []

    def start_another_and_stop(*arguments, **options):
        patch.undo()
        errors.append(refusal(capsys, *command, "--out", f"train/../{out}", "--seed", "1", "--force"))
        raise KeyboardInterrupt

    before = everything()
    with monkeypatch.context() as patch:
        patch.setattr(ImageSource, "read", start_another_and_stop)
        assert run(command[0], capsys, *command[1:], "--out", out)[0] == 130
    assert "Another run is writing" in errors[0]
    assert everything() == before


def test_a_full_disk_at_a_checkpoint_is_one_line(capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        error = refusal(capsys, *FIT, "--family", "unet", "--unet", "steps=2", "--out", "a.edt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large (a.edt.checkpoints" in error
    assert not list(Path().rglob(".partial-*"))


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs a folder in which not even root can write")
@pytest.mark.parametrize(
    "command",
    [
        (*COMPARE, "--test", "test.csv", "--runs", "/proc"),
        (*FIT, "--out", "/proc/a.edt"),
        (*FILL, "--out", "/proc"),
    ],
)
def test_a_read_only_folder_is_refused_before_any_work(command, capsys):
    images, table = swatches()
    write_manifest(".", "test", images // 2, table | {"colour": table["colour"][::-1]})
    assert refusal(capsys, *command).startswith("Error: Cannot write")


def test_an_image_too_wide_for_jpeg_is_refused_before_any_is_written(capsys):
    Image.fromarray(np.zeros((1, 65_501, 3), np.uint8)).save("train/00019.png")
    error = refusal(capsys, *FILL, "--out", "filled", "--format", "jpg", "--per-cell", "40")
    assert "row 20" in error and "65,500" in error and "--format png" in error
    assert not Path("filled").exists()
