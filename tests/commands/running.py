"""Running a command in this process."""

import json

import pytest


def run(main, capsys, *arguments):
    """The exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    return ending.value.code, *capsys.readouterr()


def run_json(main, capsys, *arguments):
    status, out, error = run(main, capsys, *arguments, "--json")
    assert status == 0, error
    return json.loads(out)
