"""Writing a file so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edt_augment._support.errors import EdtError

_PARTIAL = ".partial-"


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary sibling of `path` to write to; it replaces `path` only if the block succeeds."""
    path = path if isinstance(path, Path) else Path(path)
    if not (folder := path.parent).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_PARTIAL}{os.urandom(16).hex()}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    except BaseException as error:
        temporary.unlink(missing_ok=True)
        # A full disk names no file, and the temporary one means nothing to the user.
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise


def remove_partial_files(folder: Path) -> None:
    """Remove what `atomic_path` left in a folder when its process was killed."""
    for leftover in folder.glob(f"{_PARTIAL}{'[0-9a-f]' * 32}*"):
        leftover.unlink(missing_ok=True)


def make_writable_folder(folder: Path) -> None:
    """Make `folder` and try a write in it, so that long work does not end in a failed one."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise EdtError(f"Cannot write in {str(folder)!r} ({error.strerror}). Name another folder.") from error
