"""Running a command in this process, or in others."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

PRELOADED = [
    "accelerate",
    "edt_augment.albumentations",
    "edt_augment.fitting.fit",
    "edt_augment.torchvision",
    "pytest",
]


def run(main, capsys, *arguments):
    """The exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    return ending.value.code, *capsys.readouterr()


def run_json(main, capsys, *arguments):
    status, out, error = run(main, capsys, *arguments, "--json")
    assert status == 0, error
    return json.loads(out)


def files(folder):
    """The bytes of each file that a command wrote, by its path inside the folder."""
    paths = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _in_process(module, arguments, folder, environment, output):
    os.setsid()
    os.chdir(folder)
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    for descriptor, name in ((1, "out"), (2, "error")):
        os.dup2(os.open(Path(output, name), os.O_WRONLY), descriptor)
    sys.argv[1:] = map(str, arguments)
    import_module(module).main()


class Started:
    """A module's `main` in a process of its own, which ends with the `with` block at the latest."""

    def __init__(self, module, *arguments, environment=None):
        self._output = tempfile.TemporaryDirectory()
        self._streams = [Path(self._output.name, name) for name in ("out", "error")]
        for stream in self._streams:
            stream.touch()
        given = module, arguments, Path.cwd(), os.environ | (environment or {}), self._output.name
        self._process = fork_server().Process(target=_in_process, args=given)
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self._output.cleanup()

    @property
    def error(self):
        return self._streams[1].read_text(encoding="utf-8")

    def wait_until(self, condition):
        while not condition():
            assert self._process.is_alive(), self.error
            time.sleep(0.005)

    def result(self):
        """As `run` gives it."""
        self._process.join(600)
        return self._process.exitcode, self._streams[0].read_text(encoding="utf-8"), self.error


def fork_server():
    """Starts processes that share nothing with this one, and need not import the libraries again."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    multiprocessing.set_forkserver_preload(PRELOADED)
    return multiprocessing.get_context("forkserver")


def loopback():
    """The environment in which processes meet on this machine alone."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": interface}


def run_ranks(module, *arguments):
    """Two processes, with the environment that torchrun gives them. Their joined output and errors."""
    shared = loopback() | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    first, second = (shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01")
    with (
        Started(module, *arguments, environment=first) as one,
        Started(module, *arguments, environment=second) as two,
    ):
        statuses, outs, errors = zip(one.result(), two.result(), strict=True)
    assert statuses == (0, 0), errors
    return "".join(outs), "".join(errors)
