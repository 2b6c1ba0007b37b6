"""A filled folder with a manifest: the given rows, and then the generated ones."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edt_augment._support.atomic import atomic_path, remove_partial_files
from edt_augment._support.errors import EdtError
from edt_augment.data.annotations.base import Size
from edt_augment.data.roles import FILL_COLUMNS
from edt_augment.data.writing import csv_bytes, relative_files
from edt_augment.filled.outputs.values import written_columns
from edt_augment.filled.plan import FillPlan
from edt_augment.kernels.placement import Placement


class ManifestOutput:
    """Where a plan's files go, and what describes them. Real images stay where they are.

    Attributes:
        index: the file that lists the images. It is written last.
        reserved: the names of the columns that it has for itself.
        rows: the real images that it lists, by their position in the source.
        notes: what the user should know of the result.
    """

    index = "manifest.csv"
    reserved: tuple[str, ...] = ("image", *FILL_COLUMNS)

    def __init__(self, plan: FillPlan, columns: Mapping[str, Any]) -> None:
        self.plan, self.columns, self.rows = plan, columns, plan.real_rows
        self.notes: list[str] = []
        if clash := [factor.name for factor in plan.filler.table.factors if factor.name in self.reserved]:
            raise EdtError(
                f"The new {self.index} has a {clash[0]!r} of its own. Rename that factor, and refit."
            )

    def file(self, job: int) -> str:
        """A job's image, relative to the output folder."""
        return self.plan.file(job)

    def files_of(self, job: int) -> list[str]:
        """The files that exist once a job is done."""
        return [self.file(job)]

    def companions(self, job: int, size: Size, placement: Placement | None) -> dict[str, bytes]:
        """The files that go with a generated image of this size, which `placement` has moved."""
        return {}

    def descriptions(self) -> dict[str, bytes]:
        """The files that describe the whole set, with `index` last."""
        files = self.real_files + list(map(self.file, range(len(self.plan.sources))))
        return {self.index: csv_bytes({"image": files} | self.values() | self.marks())}

    def values(self) -> dict[str, list[Any]]:
        """The column of each factor and subject: for the real images, and then for the generated ones."""
        columns = {name: cells for name, cells in self.columns.items() if name not in self.reserved}
        return written_columns(self.plan, columns, self.rows)

    def marks(self) -> dict[str, list[Any]]:
        """Likewise, whether an image is generated, and from which."""
        table, sources = self.plan.filler.table, self.plan.source_rows
        earlier = np.zeros(table.length, bool) if table.generated is None else table.generated
        origins = [self.real_files[place] for place in np.searchsorted(self.rows, sources).tolist()]
        marks = np.where(earlier[self.rows], "true", "false").tolist() + ["true"] * len(sources)
        return dict(zip(FILL_COLUMNS, (marks, [None] * len(self.rows) + origins), strict=True))

    def replaced(self) -> list[Path]:
        """The files there that this fill would change or remove."""
        paths = {self.plan.out / name: content for name, content in self.descriptions().items()}
        return [it for it, content in reversed(paths.items()) if it.exists() and it.read_bytes() != content]

    def finish(self) -> None:
        """Write the descriptions, and clear away what a killed run left."""
        for name, content in self.descriptions().items():
            with atomic_path(self.plan.out / name) as temporary:
                temporary.write_bytes(content)
        for folder in self.written_folders():
            remove_partial_files(folder)

    def written_folders(self) -> Iterable[Path]:
        """The folders that images and their companions go to."""
        return (self.plan.out / self.plan.folder).glob("*")

    @cached_property
    def real_files(self) -> list[str]:
        """The image of each of `rows`, from the output folder."""
        plan = self.plan
        if plan.copies:
            return [plan.file(job) for job in range(len(plan.sources), len(plan))]
        return relative_files(map(plan.source.items.__getitem__, self.rows.tolist()), plan.out)
