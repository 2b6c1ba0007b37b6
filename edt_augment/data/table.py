"""The table of factors: each image's cell, and each column's role."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment._support import limits
from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, Grid, name_key, row_ids
from edt_augment.data.blanks import without_marks, without_minus_one
from edt_augment.data.choosing import TrainingPart, choose_columns, generated_rows, guess_label
from edt_augment.data.columns import EMPTY, Column, as_columns, find_column, split_option
from edt_augment.data.factors import KindSpec, coded, gap_notes, lookalikes, make_factor, spelling_notes
from edt_augment.data.incomplete import Incomplete, model_marks, usable_rows
from edt_augment.data.labels import FEWEST_TAG_COLUMNS, Readings, read_known, read_named
from edt_augment.data.roles import OBJECTS
from edt_augment.data.splits import SplitSpec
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


def build_table(
    columns: Any,
    *,
    label: FactorSpecs = None,
    factors: FactorSpecs = None,
    pair_by: Names = None,
    split: SplitSpec = None,
    ask_for_label: bool = True,
    fewest_tag_columns: int = FEWEST_TAG_COLUMNS,
) -> Table:
    """Give each column its role, and code the rows.

    >>> build_table({"digit": [0, 0, 1], "colour": ["red", "blue", "Red"]}, label="digit").codes.tolist()
    [[0, 1], [0, 0], [1, 1]]

    Args:
        columns: a dict of columns, a pandas, polars or Arrow frame, or a Hugging Face dataset.
        label: the columns that the user's model predicts, each with a kind if need be, as in
            "age:continuous". With neither this nor `factors`, one called `label`, `class` or `target`.
        factors: the columns to learn, as "name", "name:kind" or a dict from name to kind or order. By
            default, every column that looks like a domain.
        pair_by: the columns whose value is shared by exact pairs.
        split: the rows for training, as in "split=0". By default, those that evidently are.
        ask_for_label: refuse to take several columns for domains if any of them could be the label.
        fewest_tag_columns: so many labels of 0 and 1, or more, are one label of tags.
    """
    raw = as_columns(columns)
    pairing = tuple(dict.fromkeys(find_column(name, raw) for name in _listed(pair_by)))
    label_specs = _specs(label, raw)
    specs = {name: spec or label_specs.get(name) for name, spec in _specs(factors, raw).items()}
    if both := [name for name in pairing if name in specs]:
        raise EdtError(f"{both[0]!r} cannot both pair images and be learned: a pair shares its value.")

    readings, labels = read_named(raw, label_specs, specs, pairing, fewest_tag_columns)
    part = TrainingPart(readings, (*labels, *specs, *pairing), split)
    if not labels and not specs:
        labels = guess_label(part, pairing)
    part.forget_hidden(labels)
    for name in [name for name in part.columns if name not in pairing and name not in readings]:
        if specs and name not in specs and name not in labels:
            continue
        part.read_marks(name, without_marks(name, part.columns[name], is_label=name in labels))
        if name in labels and name not in specs and not label_specs.get(name):
            part.read_marks(name, without_minus_one(name, part.columns[name]))
    choose_columns(part, labels, tuple(specs), pairing)
    kept = part.columns
    learned = tuple(specs) or tuple(part.unnamed(labels + pairing))
    if not learned:
        advice = "Add a column for the domain, name the factor to learn, or find domains with --discover."
        if OBJECTS in readings:
            advice = "Join a table that gives each image's domain with --table, or use --discover."
        raise EdtError(" ".join(["There is no factor to learn.", *part.notes, advice]))
    # A column that changes within a pair is no class, and one that does not cannot be learned.
    if not (labels or specs or pairing) and len(learned) > 1:
        question = (
            f"Which of {listing(learned)} is the label? Name it with --label (label= in Python), or the "
            "transforms would change it at random. If none is, name the columns to learn with --factor."
        )
        if ask_for_label:
            raise EdtError(question)
        part.notes.append(question)

    places, whole, empty_notes = usable_rows(kept, part.rows, labels, learned)
    names = [name for name in kept if name in labels or name not in pairing]
    limits.require_at_most(limits.MAX_FACTORS, len(names), "The table", "factors", "Leave some columns out.")
    kinds = label_specs | specs
    made = [
        make_factor(
            name, kept[name].take(places), kinds.get(name), name in learned, readings.factors.get(name)
        )
        for name in names
    ]
    units = part.units(names, learned, pairing)
    notes = [*part.notes, *empty_notes, *spelling_notes(kept)]
    notes += [note for factor, _ in made for note in lookalikes(factor)]
    for name in filter(readings.numbers.__contains__, learned):
        notes += gap_notes(readings.factors[name], readings.numbers[name][part.rows])
    if units:
        notes.append(f"Images that share their {listing(units)} stay on one side of any held-out split.")
    return _table(
        readings,
        made,
        part.rows[places],
        whole,
        _codes(units.values(), places),
        _pair_ids(_codes((kept[name] for name in pairing), places)) if pairing else None,
        labels=labels,
        learned=learned,
        notes=tuple(notes),
        pair_by=pairing,
        unit_columns=tuple(units),
    )


def code_table(
    columns: Any,
    factors: Sequence[Factor],
    *,
    labels: Iterable[str] = (),
    extend: bool = False,
    training_only: bool = False,
    split: SplitSpec = None,
) -> Table:
    """Code another table against `factors`, so that each value has the index it has there.

    Args:
        extend: append values that a factor lacks to its end, where they would otherwise be an error.
        training_only: keep the rows for training and find their units, as `build_table` does with `split`.
    """
    raw, labels = as_columns(columns), tuple(labels)
    readings, names = read_known(raw, factors, labels)
    part = TrainingPart(readings, names, split) if training_only else None
    rows = part.rows if part else np.arange(len(next(iter(raw.values()))))
    domains = [name for name, factor in zip(names, factors, strict=True) if factor.name not in labels]
    if part:
        part.forget_hidden(set(names) - set(domains))
    kept = {name: part.columns[name] if part else readings.column(name, rows) for name in names}
    notes = list(part.split_notes) if part else []
    for name, factor in zip(names, factors, strict=True):
        if name in readings:
            continue
        kept[name], found = without_marks(name, kept[name], is_label=factor.name in labels, values=factor)
        if factor.name in labels and -1 not in factor:
            kept[name] = without_minus_one(name, kept[name])[0]
        notes += found
    if part:
        part.columns |= kept
    units = part.units(names, domains) if part else {}
    places, whole, empty_notes = usable_rows(kept, rows, set(names) - set(domains), domains)
    made = []
    for factor, name in zip(factors, names, strict=True):
        if extend and name in readings.tags:
            factor = replace(factor, values=readings.tags[name].values)
        made.append(coded(factor, kept[name].take(places), extend))
    return _table(
        readings,
        made,
        rows[places],
        whole,
        _codes(units.values(), places),
        labels=labels,
        learned=(),
        unit_columns=tuple(units),
        notes=(*notes, *empty_notes, *spelling_notes(kept)),
    )


def _table(
    readings: Readings,
    made: Sequence[tuple[Factor, np.ndarray]],
    rows: np.ndarray,
    whole: np.ndarray,
    units: np.ndarray,
    pair_ids: np.ndarray | None = None,
    **roles: Any,
) -> Table:
    """From each factor with its codes for `rows`, of which `whole` marks those that have every value."""
    factors, codes = zip(*made, strict=True)
    every, raw = Incomplete(rows, np.stack(codes, 1), units, pair_ids), readings.columns
    return Table(
        factors,
        **vars(every if whole.all() else every.select(whole)),
        incomplete=every.select(~whole),
        length=len(next(iter(raw.values()))),
        generated=generated_rows(raw),
        model_labelled=model_marks(raw, [factor.name for factor in factors], roles["labels"]),
        numbers={readings.factors[name].name: found for name, found in readings.numbers.items()},
        tags={readings.factors[name].name: found for name, found in readings.tags.items()},
        **roles,
    ).with_spread_tags()


def _pair_ids(codes: np.ndarray) -> np.ndarray:
    """A row that names no pair is paired with no other."""
    alone = (codes == EMPTY).any(1)
    return row_ids(np.column_stack([alone.cumsum() * alone, codes + 1]))


def _codes(columns: Iterable[Column], places: np.ndarray) -> np.ndarray:
    return np.array([column.codes[places] for column in columns], np.int64).reshape(-1, len(places)).T


def _listed(names: Names) -> Iterable[str]:
    return [names] if isinstance(names, str) else [] if names is None else names


def _specs(given: FactorSpecs, raw: Mapping[str, Any]) -> dict[str, KindSpec | None]:
    """The columns that `label` or `factors` names, each with the kind that it gives, if any."""
    if isinstance(given, Mapping):
        return {find_column(name, raw): spec for name, spec in given.items()}
    keys, options = set(map(name_key, raw)), []
    for option in map(str, _listed(given)):
        is_list = name_key(option) not in keys and set(map(name_key, option.split(","))) <= keys
        options += option.split(",") if is_list else [option]
    return {name: kind or None for name, kind in (split_option(option, ":", raw) for option in options)}
