"""Discovery on a user's table: a new column of looks, or the looks hidden in the domains that it names."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment._support.progress import Progress, silent
from edt_augment.algebra import Factor, name_key
from edt_augment.data import EMPTY, MODEL_MARK, ImageSource, SplitSpec, Table, as_columns, build_table
from edt_augment.data.columns import as_list
from edt_augment.data.roles import LOOK, is_model_mark
from edt_augment.discovery.encoder import Encoder
from edt_augment.discovery.looks import Looks
from edt_augment.discovery.merging import tie
from edt_augment.discovery.mixture import class_sums
from edt_augment.discovery.reading import is_readable, training_images

# A named domain that is tied this strongly to the looks is what they show.
_SAME = 0.6
_SMALLEST_HIDDEN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Sheet:
    """The training images of one look, as rows of the source, with their classes."""

    name: str
    rows: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True, eq=False)
class Discovery:
    """
    Attributes:
        given: the user's own columns.
        columns, factors: for `build_table`; as given, but with the column of looks if that is of use.
        table: built from them, with `notes`; None if there is no domain, named or found.
        looks: what reads the column of looks, if one was added.
        added: each column that was found, with a name or None for every row.
        learned_from: the rows that the looks were found in.
    """

    given: dict[str, Any]
    columns: dict[str, Any]
    factors: Any
    table: Table | None
    looks: Looks | None
    added: dict[str, list[Any]]
    sheets: list[Sheet]
    notes: list[str]
    learned_from: np.ndarray

    def required_table(self) -> Table:
        if self.table is None:
            raise EdtError(
                f"{self.notes[0]} So there is no domain to learn. "
                "If you know of one, add its column: a hundred images with a value are enough."
            )
        return self.table

    def as_json(self) -> dict[str, Any]:
        looks = [{"name": sheet.name, "images": len(sheet.rows)} for sheet in self.sheets]
        return {"columns": list(self.added), "looks": looks, "notes": self.notes}


def discover_in(
    source: ImageSource | None,
    table: Any,
    *,
    label: Any = None,
    factors: Any = None,
    pair_by: str | None = None,
    split: SplitSpec = None,
    encoder: Encoder | None = None,
    seed: int = 0,
    progress: Progress = silent,
    usable: Callable[[Table], Table] = Table.real,
) -> Discovery:
    """Find looks in the training rows of a table, whose other arguments are as for `build_table`.

    Args:
        usable: the part of the training rows to learn from. Any other row is read without its class.
    """
    if source is None:
        raise EdtError("--discover opens the images, and no column holds their paths. Use --image-column.")
    columns = given = dict(as_columns(table))
    search = partial(Looks, source, encoder=encoder or Encoder(), seed=seed, progress=progress)
    build = partial(build_table, label=label, pair_by=pair_by, split=split, ask_for_label=False)
    name = free_name(LOOK, columns)
    # A table needs a domain, so random values stand in for the looks while rows and columns are chosen.
    stand_in = np.array(["first", "second"])[np.random.default_rng(0).permutation(len(source)) % 2]
    plan = usable(build(columns | {name: stand_in.tolist()}, factors=_with(factors, name)))
    if not plan.labels:
        raise EdtError("Looks are found by their tie to the class. Name the class's column with --label.")
    source.check(progress)
    rows, codes, classes = training_images(plan)
    looks = search(rows, classes)

    named = {other: codes[:, plan.grid.axis(other)] for other in plan.learned if other != name}
    members = np.eye(len(looks.names) or 1)[looks.codes]
    same = [
        other for other, values in named.items() if tie(class_sums(values, members, values.max() + 1)) > _SAME
    ]
    if looks.names and not same:
        found = np.empty(len(source), np.int64)
        others = np.setdiff1d(np.arange(len(source)), rows)
        found[rows], found[others] = looks.codes, looks.read(source, others, progress=progress)
        added = {name: [looks.names[code] for code in found.tolist()]}
        columns, factors = with_marked(given, added), _with(factors, name) or [*named, name]
        sheets, notes = list(_sheets(looks.names, looks.codes, rows, classes)), [looks.verdict]
    else:
        added, sheets = {}, []
        notes = [
            f"The looks that are tied to the class are those of {listing(same)}." if same else looks.verdict
        ]
    for other, values in named.items():
        factor = plan.factors[plan.grid.axis(other)]
        hidden = _hidden(search, factor, rows, classes, values)
        if parts := [sheet for each in hidden.values() for sheet in each]:
            added[free_name(f"{other}_{LOOK}", columns)] = _refined(factor, plan.length, rows, values, parts)
        sheets += parts
        notes += [_hidden_note(other, value, each) for value, each in hidden.items()]
        notes += [f"Looks hidden in a value of {other!r}: none found."] * (not hidden)

    built = None
    if named or name in added:
        built = build(columns, label=label or plan.labels, factors=factors)
        built = replace(built, notes=(*built.notes, *notes))
    return Discovery(
        given, columns, factors, built, looks if name in added else None, added, sheets, notes, rows
    )


def with_marked(columns: Mapping[str, Any], added: Mapping[str, list[Any]]) -> dict[str, Any]:
    """`columns` and `added`, with the mark that a model gave the latter."""
    mark = next(filter(is_model_mark, columns), MODEL_MARK)
    earlier = as_list(columns[mark]) if mark in columns else [None] * len(next(iter(added.values())))
    marks = [";".join([*[str(old)] * (old not in (None, "")), *added]) for old in earlier]
    return {**columns, **added, mark: marks}


def free_name(wanted: str, columns: Mapping[str, Any]) -> str:
    taken = set(map(name_key, columns))
    names = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in names if name_key(name) not in taken)


def _with(factors: Any, name: str) -> Any:
    """The factors that the user chose, and `name`; None if the choice is left to the table."""
    if isinstance(factors, Mapping):
        return {**factors, name: "categorical"}
    return [*([factors] if isinstance(factors, str) else factors), name] if factors else None


def _sheets(names: list[str], codes: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> Iterator[Sheet]:
    for code, name in enumerate(names):
        yield Sheet(name, rows[codes == code], classes[codes == code])


def _hidden(
    search: Callable[..., Looks], factor: Factor, rows: np.ndarray, classes: np.ndarray, values: np.ndarray
) -> dict[Any, list[Sheet]]:
    """For each value of a named domain that has several looks, their sheets."""
    found = {}
    for code, value in enumerate(factor.values if is_readable(factor) else ()):
        inside = values == code
        if len(set(classes[inside].tolist()) - {EMPTY}) > 1:
            looks = search(rows[inside], classes[inside], hidden=True)
            if looks.names and np.mean(looks.codes > 0) >= _SMALLEST_HIDDEN_SHARE:
                names = [f"{value}-{look}" for look in looks.names]
                found[value] = list(_sheets(names, looks.codes, rows[inside], classes[inside]))
    return found


def _refined(
    factor: Factor, length: int, rows: np.ndarray, values: np.ndarray, sheets: list[Sheet]
) -> list[Any]:
    """A named domain's column in the training rows, with hidden looks in place of their value."""
    column = np.full(length, None)
    column[rows] = np.array([*factor.values, None], object)[values]
    for sheet in sheets:
        column[sheet.rows] = sheet.name
    return column.tolist()


def _hidden_note(name: str, value: Any, sheets: list[Sheet]) -> str:
    *first, last = (f"{len(sheet.rows):,}" for sheet in sheets)
    return (
        f"{name}={value} hides a second look: its images fall into {len(sheets)} plainly different groups, "
        f"of {', '.join(first)} and {last} images. It still counts as one value; "
        "edt-audit --save-looks writes a column that parts them."
    )
