"""What earlier runs wrote in an output folder. Results keep their originals' names, so only this can tell."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from edt_augment._support.atomic import atomic_path
from edt_augment.data.files import File, opened

RECORD = ".edt-apply"
_LINE = re.compile(r"^([0-9a-f]{32}) (\d+);$", re.MULTILINE)


def content_hash(file: File) -> bytes:
    with opened(file) as stream:
        return _hash_of(stream)


def _hash_of(stream: Any) -> bytes:
    return hashlib.file_digest(stream, "sha256").digest()


class Record:
    """A line for each file: a hash of what it was made from and of its content, and a number to remember.

    So a file is this run's own only while it, its original and the settings are all as they were.
    """

    def __init__(self, folder: Path, rank: int = 0) -> None:
        # One journal for each rank, since machines cannot append to one file.
        self._folder, self._journal = folder, folder / f"{RECORD}-{rank}"
        self._known = self._read()

    def find(self, origin: bytes, file: Path) -> int | None:
        """The number that was added with this file and origin."""
        return self._known.get(_key(origin, content_hash(file))) if self._known and file.is_file() else None

    @contextmanager
    def adding(self, origin: bytes, file: Path, number: int) -> Iterator[BinaryIO]:
        """Write a file atomically, and list it before it takes its name, in case the run is killed."""
        with atomic_path(file) as temporary, temporary.open("w+b") as stream:
            yield stream
            stream.seek(0)
            with self._journal.open("ab", buffering=0) as journal:
                journal.write(f"\n{_key(origin, _hash_of(stream))} {number};".encode())

    def tidy(self) -> None:
        """Join the journals into one file, which does not depend on the order of the work."""
        if journals := list(self._folder.glob(f"{RECORD}-[0-9]*")):
            with atomic_path(self._folder / RECORD) as temporary:
                temporary.write_text(
                    "".join(f"{key} {number};\n" for key, number in sorted(self._read().items()))
                )
            for journal in journals:
                journal.unlink()

    def _read(self) -> dict[str, int]:
        files = [*self._folder.glob(RECORD), *self._folder.glob(f"{RECORD}-[0-9]*")]
        lines = (line for file in files for line in _LINE.findall(file.read_text("latin-1")))
        return {key: int(number) for key, number in lines}


def _key(origin: bytes, result: bytes) -> str:
    return hashlib.sha256(origin + result).hexdigest()[:32]
