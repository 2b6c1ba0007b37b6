"""Claiming a command's outputs before the work starts, so that none replaces an input or another run's."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from edt_augment._support.atomic import make_writable_folder
from edt_augment._support.errors import EdtError
from edt_augment._support.processes import launched_as_main

if TYPE_CHECKING:
    from edt_augment.data import ImageSource

# What a command reads: files, folders of data and their images. None is an option that was not given.
Inputs = Sequence["Path | ImageSource | None"]


@contextmanager
def claim(*outputs: Path | None, inputs: Inputs, force: bool) -> Iterator[None]:
    """Keep `outputs` for this run until the block ends, or raise if one of them may not be written.

    `force` allows an output to exist, but never to be one of `inputs`. Under torchrun, rank 0 claims for all.
    """
    paths = [path for path in outputs if path is not None and launched_as_main()]
    for path in paths:
        if path.exists() and not path.is_file():
            raise EdtError(f"{str(path)!r} is a {'folder' if path.is_dir() else 'device'}. Give a file name.")
        if holds_input([path], inputs):
            raise EdtError(f"{str(path)!r} is the input, or part of it. Choose another place for the output.")
    with ExitStack() as locks:
        for path in paths:
            locks.enter_context(_locked(path))
            if not force:
                require_new(path)
        yield


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise EdtError(f"{str(path)!r} already exists. Choose another name, or pass --force to overwrite it.")


def holds_input(files: Sequence[Path], inputs: Inputs) -> bool:
    """Whether one of `files` is read as an input, under whichever name and through whichever links."""
    known = set(_identities(files))
    # Looking up every image is slow, and only an image can be one of them.
    with_images = bool(known) and any(map(_is_image, files))
    read = (_files_of(item, with_images) for item in inputs if known and item is not None)
    return not known.isdisjoint(_identities(chain.from_iterable(read)))


def _files_of(item: "Path | ImageSource", with_images: bool) -> Iterator[Path | None]:
    from edt_augment.data.annotations.masks import MaskFolder
    from edt_augment.data.folders import listed_manifests

    if isinstance(item, Path):
        yield from listed_manifests(item) if item.is_dir() else [item]
        return
    yield item.side_table
    yield from item.annotations.inputs if item.annotations else ()
    if with_images:
        yield from map(item.path, range(len(item)))
        if isinstance(masks := item.annotations, MaskFolder):
            yield from (Path(masks.files[row]) for row in range(len(masks.files)))


def _identities(paths: Iterable[Path | None]) -> Iterator[tuple[int, int]]:
    for path in filter(None, paths):
        with suppress(OSError):
            status = path.stat()
            yield status.st_dev, status.st_ino


def _is_image(path: Path) -> bool:
    from edt_augment.data.files import check_file

    try:
        check_file(path)
    except EdtError:
        return False
    return True


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system ends the lock with the process, so a killed run blocks nobody."""
    from filelock import FileLock, Timeout

    marker = path.absolute().with_name(f".{path.name}.edt-lock")
    new_folders = [folder for folder in marker.parents if not folder.exists()]
    lock = FileLock(marker, blocking=False)
    make_writable_folder(marker.parent)
    try:
        lock.acquire()
    except Timeout:
        raise EdtError(
            f"Another run is writing {str(path)!r}. Wait for it, or choose another name."
        ) from None
    try:
        yield
    finally:
        # Before the release, or this could remove the next run's lock.
        with suppress(OSError):
            marker.unlink()
        lock.release()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()
