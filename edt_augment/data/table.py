"""The table of factors: each image's cell, and each column's role. `building` makes one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor, Grid, row_ids
from edt_augment.data.columns import EMPTY
from edt_augment.data.factors import KindSpec
from edt_augment.data.incomplete import Incomplete
from edt_augment.data.roles import OBJECTS
from edt_augment.data.tags import Tags

Names = str | Iterable[str] | None
FactorSpecs = Mapping[str, KindSpec] | Names


@dataclass(frozen=True, eq=False)
class Table:
    """
    Attributes:
        factors: every column that images are matched on, labels included; not the `pair_by` column.
        codes: (N, F) int64, the cell of each kept row: those for training that have every value.
        rows: (N,) int64, each kept row's position among the images.
        labels: the factors that the user's model predicts.
        learned: the factors whose actions are to be fitted.
        length: the number of rows given, kept or not, which is the number of images expected.
        units: (N, K) int64. Rows that agree in a column, unless it is negative there, show one patient, slide
            or the like. They stay on one side of a held-out split.
        incomplete: the rows for training that lack a label or a domain.
        pair_ids: (N,) int64, equal for rows with the same `pair_by` value; None without `pair_by`.
        notes: what was left out and why, as sentences for the user.
        pair_by, unit_columns: the columns behind `pair_ids` and `units`.
        generated: for each row given, whether edt-fill made its image; None if the table is not from it.
        model_labelled: for each factor that has any, which of the rows given have their value from a model.
        numbers: for each factor with a scale, the number in each row given, or NaN. Its code is its bin.
        tags: for a label of tags, those of each row given. Its code is the one tag that it is matched on.
    """

    factors: tuple[Factor, ...]
    codes: np.ndarray
    rows: np.ndarray
    labels: tuple[str, ...]
    learned: tuple[str, ...]
    length: int
    units: np.ndarray
    incomplete: Incomplete
    pair_ids: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    pair_by: tuple[str, ...] = ()
    unit_columns: tuple[str, ...] = ()
    generated: np.ndarray | None = None
    model_labelled: Mapping[str, np.ndarray] = field(default_factory=dict)
    numbers: Mapping[str, np.ndarray] = field(default_factory=dict)
    tags: Mapping[str, Tags] = field(default_factory=dict)

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.factors, self.codes)

    @property
    def tag_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """For each kept row's tags: the row's place, and its cell with that tag. Without tags, its own."""
        for name, tags in self.tags.items():
            places, codes, _ = tags.entries(self.rows)
            cells = self.codes[places]
            cells[:, self.grid.axis(name)] = codes
            return places, cells
        return np.arange(len(self.rows)), self.codes

    @cached_property
    def occurrences(self) -> Grid:
        """As `grid`, but an image counts in the cell of each of its tags or objects."""
        if not self.tags:
            return self.grid
        counts = self.tags[OBJECTS].entries(self.rows)[2] if OBJECTS in self.tags else None
        return Grid(self.factors, self.tag_cells[1], counts)

    @property
    def is_generated(self) -> np.ndarray:
        """(N,) whether edt-fill made each kept row's image."""
        return np.zeros(len(self.rows), bool) if self.generated is None else self.generated[self.rows]

    @property
    def is_model_labelled(self) -> np.ndarray:
        """(N,) whether a model gave any of a kept row's values."""
        return np.any([np.zeros(self.length, bool), *self.model_labelled.values()], 0)[self.rows]

    @property
    def is_scorable(self) -> np.ndarray:
        """(N,) whether a kept row is real, with no value from a model but a domain that every row has so."""
        marks = (
            mark[self.rows]
            for name, mark in self.model_labelled.items()
            if name in self.labels or not mark[self.rows].all()
        )
        return ~np.any([self.is_generated, *marks], 0)

    @property
    def unlabelled(self) -> Incomplete:
        """The incomplete rows that lack a label. The others lack only a domain."""
        axes = [self.grid.axis(name) for name in self.labels]
        return self.incomplete.select((self.incomplete.codes[:, axes] == EMPTY).any(1))

    def new_values(self, name: str) -> np.ndarray:
        """The codes of a factor that only incomplete rows hold, such as a new site's."""
        axis = self.grid.axis(name)
        return np.setdiff1d(self.incomplete.codes[:, axis], [EMPTY, *np.unique(self.grid.seen[:, axis])])

    @property
    def subject_ids(self) -> list[np.ndarray]:
        """The (N,) ids that `holding_out.tied` joins: each row's own or its pair's, and its units."""
        return [np.arange(len(self.rows)) if self.pair_ids is None else self.pair_ids, *self.units.T]

    def real(self) -> "Table":
        """Without the generated images, which would only confirm the augmenter that made them."""
        made = self.is_generated
        if made.all() or not made.any():
            return self
        note = f"The images that edt-fill made, {made.sum():,} of them, are not learned from."
        return replace(self.select(~made), notes=(*self.notes, note))

    def select(self, keep: np.ndarray) -> "Table":
        """Some of the kept rows. The incomplete ones stay; `apart_from` and `complete_only` drop those."""
        pair_ids = None if self.pair_ids is None else self.pair_ids[keep]
        return replace(
            self, codes=self.codes[keep], rows=self.rows[keep], units=self.units[keep], pair_ids=pair_ids
        )

    def complete_only(self) -> "Table":
        return replace(self, incomplete=self.incomplete.select(slice(0)))

    def apart_from(self, held: "Table") -> "Table":
        """Without the incomplete rows that share a patient, a pair or the like with the rows of `held`."""
        ours = self.incomplete
        shared = np.zeros(len(ours), bool)
        for own, theirs in zip([ours.pair_ids, *ours.units.T], [held.pair_ids, *held.units.T], strict=True):
            if own is not None and theirs is not None:
                shared |= np.isin(own, theirs[theirs >= 0])
        return replace(self, incomplete=ours.select(~shared))

    def completed(self, guesses: np.ndarray) -> "Table":
        """With a model's `guesses`, shaped like `incomplete.codes`, in the gaps; -1 leaves a gap as it is.

        The guessed values are marked model-labelled, and rows that then have every value are kept rows.
        """
        gaps = self.incomplete
        guessed = (gaps.codes == EMPTY) & (guesses != EMPTY)
        marks = dict(self.model_labelled)
        for axis in np.flatnonzero(guessed.any(0)):
            name = self.factors[axis].name
            marks[name] = marks.get(name, np.zeros(self.length, bool)).copy()
            marks[name][gaps.rows[guessed[:, axis]]] = True
        gaps = replace(gaps, codes=np.where(guessed, guesses, gaps.codes))
        whole = (gaps.codes != EMPTY).all(1)
        added = gaps.select(whole)
        order = np.argsort(np.concatenate([self.rows, added.rows]))
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), part])[order]
            for name, part in vars(added).items()
            if part is not None
        }
        return replace(
            self, **joined, incomplete=gaps.select(~whole), model_labelled=marks
        ).with_spread_tags()

    def with_spread_tags(self) -> "Table":
        """With rows in every cell that their tags are in. The images of a pair keep one tag."""
        if not self.tags or self.pair_ids is not None:
            return self
        ((name, tags),), codes = self.tags.items(), self.codes.copy()
        axis = [factor.name for factor in self.factors].index(name)
        codes[:, axis] = tags.spread(self.rows, codes[:, axis], row_ids(np.delete(codes, axis, axis=1)))
        return replace(self, codes=codes)

    def require_images(self, count: int) -> None:
        """Raise unless there are as many images as rows were given."""
        if self.length != count:
            raise EdtError(f"There are {count:,} images but {self.length:,} rows. Give one row per image.")
