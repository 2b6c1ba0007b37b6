import errno
import subprocess
import sys

import pytest

from edt_augment import EdtError
from edt_augment.commands import options, shell
from tests.commands.running import run


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (EdtError("No [bold]such[/] \x1b[31mvalue."), 1, "Error: No [bold]such[/] \\x1b[31mvalue."),
        (OSError(errno.ENOSPC, "No space left on device", "a.edt"), 1, "No space left on device (a.edt)"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_a_command_ends_in_one_plain_line(error, status, words, capsys):
    def command(force: options.ForceOption = False):
        raise error

    code, out, message = run(shell.as_main(command), capsys)
    assert (code, out, message.count("\n")) == (status, "", 1)
    assert words in message


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress_goes_to_standard_error_as_plain_text(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    with shell.progress_bars() as progress:
        progress("Fitting [/x]", 1, 2)
    out, error = capsys.readouterr()
    assert not out and "Fitting [/x]" in error


@pytest.mark.parametrize("command", ["audit", "fill"])
def test_help_imports_nothing_heavy(command):
    code = f"from edt_augment.commands.{command} import main; main(['--help'])"
    result = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--layout" in result.stdout and "typer" in imported
    assert not imported & {"torch", "numpy", "polars", "cv2"}
