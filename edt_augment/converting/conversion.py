"""One run of `edt-apply`: which files are still to write, and writing them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from shutil import copyfileobj
from typing import Any, NamedTuple

import numpy as np

from edt_augment._support.atomic import remove_partial_files
from edt_augment._support.errors import EdtError
from edt_augment._support.tasks import IMAGES_PER_TASK
from edt_augment.algebra import name_key
from edt_augment.augmenter import Augmenter
from edt_augment.converting.inventory import Inventory
from edt_augment.converting.pixels import Layers
from edt_augment.converting.record import Record, content_hash
from edt_augment.converting.rewriting import read_original
from edt_augment.data import EMPTY
from edt_augment.data.columns import as_list
from edt_augment.data.files import File
from edt_augment.data.writing import csv_bytes
from edt_augment.model.reader import UNKNOWN
from edt_augment.model.storage import checksum

# A task ends early at this size, so that a few large files are still shared among the workers.
_BYTES_PER_TASK = 2**23


class Outcome(NamedTuple):
    """What became of one image.

    Attributes:
        changed: False for a copy of the original.
        unread: a bit for each axis whose value could not be read.
        failure: why there is no result.
    """

    changed: bool = False
    unread: int = 0
    failure: str | None = None

    @property
    def number(self) -> int:
        return self.unread << 1 | self.changed

    @classmethod
    def of_number(cls, number: int) -> "Outcome":
        return cls(bool(number & 1), number >> 1)


class Conversion:
    """
    Args:
        target, given: codes by axis. Those `given` are every image's, whatever a manifest says.
    """

    def __init__(
        self,
        augmenter: Augmenter,
        inventory: Inventory,
        target: Mapping[int, int],
        given: Mapping[int, int],
        out: Path,
        rank: int = 0,
    ) -> None:
        self.augmenter, self.inventory, self.out = augmenter, inventory, out
        self.target = dict(sorted(target.items()))
        self._sources = {
            axis: np.full(len(inventory), given[axis])
            if axis in given
            else inventory.codes(augmenter.factors[axis])
            for axis in self.target
        }
        self._settings = checksum({"target": self.target}, augmenter.state_dict()).encode()
        self._record = Record(out, rank)

    def path(self, image: int) -> Path:
        return self.out / self.inventory.names[image]

    def existing(self) -> list[int]:
        """The images in whose place there is something already."""
        out = os.fspath(self.out)
        return [image for image, name in enumerate(self.inventory.names) if os.path.lexists(f"{out}/{name}")]

    def earlier(self, image: int) -> Outcome | None:
        """The outcome of an earlier run, if the file in this image's place is its result."""
        try:
            origin = self._origin(image, self.inventory.file(image))
        except EdtError as error:
            return Outcome(failure=str(error))
        number = self._record.find(origin, self.path(image))
        return None if number is None else Outcome.of_number(number)

    def tasks(self, done: Mapping[int, Outcome]) -> list[list[int]]:
        tasks: list[list[int]] = []
        held = 0
        for image, size in enumerate(self.inventory.sizes()):
            if image not in done:
                if not tasks or len(tasks[-1]) == IMAGES_PER_TASK or held + size > _BYTES_PER_TASK:
                    tasks.append([])
                    held = 0
                tasks[-1].append(image)
                held += size
        return tasks

    def write(self, images: Sequence[int]) -> dict[int, Outcome]:
        """What is wrong with one image stops only that one. What is wrong with the disk is raised."""
        outcomes = {}
        for image in images:
            try:
                outcomes[image] = self._write(image)
            except MemoryError:
                outcomes[image] = Outcome(failure="Out of memory. Use fewer --workers.")
            except EdtError as error:
                outcomes[image] = Outcome(failure=str(error))
        return outcomes

    def _write(self, image: int) -> Outcome:
        file = self.inventory.content(image)
        origin = self._origin(image, file)
        pixels, write = read_original(file)
        layers = Layers(pixels, self.augmenter.applier)
        del pixels
        source = {axis: int(codes[image]) for axis, codes in self._sources.items()}
        source |= layers.read(axis for axis, code in source.items() if code == EMPTY)
        target = {axis: code for axis, code in self.target.items() if source[axis] not in (UNKNOWN, code)}
        outcome = Outcome(bool(target), sum(1 << axis for axis, code in source.items() if code == UNKNOWN))
        if target:
            layers.change(target, source, self.out)
        array = layers.joined() if target else None
        del layers
        with self._record.adding(origin, self.path(image), outcome.number) as stream:
            if array is not None:
                write(stream, array)
            elif isinstance(file, bytes):
                stream.write(file)
            else:
                with Path(file).open("rb") as original:
                    copyfileobj(original, stream)
        return outcome

    def _origin(self, image: int, file: File) -> bytes:
        """All that an image's result depends on."""
        sources = [int(codes[image]) for codes in self._sources.values()]
        return self._settings + repr(sources).encode() + content_hash(file)

    def wrote_manifest(self, path: Path) -> bool:
        """Whether the file is an earlier run's manifest of the same images."""
        return self._record.find(self._manifest_origin(), path) is not None

    def write_manifest(self, path: Path, outcomes: Mapping[int, Outcome]) -> None:
        """The given rows, with the new values, and without those that failed."""
        inventory, factors = self.inventory, self.augmenter.factors
        rows = [row for row, image in enumerate(inventory.images.tolist()) if not outcomes[image].failure]
        images = inventory.images[rows].tolist()
        # With "./" in front, a name such as "=1.png" is no formula.
        table: dict[str, list[Any]] = {"image": [f"./{inventory.names[image]}" for image in images]}
        for name, cells in inventory.columns.items():
            table.setdefault(name, list(map(as_list(cells).__getitem__, rows)))
        for axis, code in self.target.items():
            name = next((n for n in table if name_key(n) == name_key(factors[axis].name)), factors[axis].name)
            value = factors[axis].value(code)
            table[name] = [None if outcomes[image].unread >> axis & 1 else value for image in images]
        with self._record.adding(self._manifest_origin(), path, 0) as stream:
            stream.write(csv_bytes(table))

    def _manifest_origin(self) -> bytes:
        return self._settings + os.fsencode("\0".join(self.inventory.names))

    def finish(self) -> None:
        """Clear away what a killed run left."""
        self._record.tidy()
        for folder in {"", *(name.rpartition("/")[0] for name in self.inventory.names)}:
            remove_partial_files(self.out / folder)
