"""A Dataset's own targets, and the check that they agree with the table's label."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment._support.keys import LABEL_KEYS
from edt_augment.algebra import Factor, Value, row_ids
from edt_augment.data.columns import EMPTY, Column, encode
from edt_augment.data.images import ImageSource
from edt_augment.data.paths import PathList
from edt_augment.data.roles import follows_from
from edt_augment.data.table import Table

# Reading an item may decode its image, so most are read only if the Dataset lists its targets.
_PROBED_ROWS = 512


def target_of(item: Any) -> Any:
    """What a Dataset's item holds beside its image, or None."""
    if isinstance(item, Mapping):
        return next((item[key] for key in LABEL_KEYS if key in item), None)
    return item[1] if isinstance(item, tuple | list) and len(item) > 1 else None


def class_numbers(factor: Factor) -> list[int]:
    """Each class's number: its value if all are whole numbers, as in 0, 1 and 3, or else its position."""
    texts = [str(value).removesuffix(".0") for value in factor.values]
    if all(text.removeprefix("-").isdecimal() and str(int(text)) == text for text in texts):
        return list(map(int, texts))
    return list(range(len(factor)))


@dataclass(frozen=True)
class Targets:
    """The target that a Dataset gives each class of a label.

    Attributes:
        examples: a row of the Dataset for each class's code.
    """

    dataset: Any
    label: Factor
    examples: dict[int, int]
    _known: dict[int, Any]

    def of(self, code: int) -> Any:
        """A class's target, in the Dataset's own type."""
        if code not in self._known:
            self._known[code] = target_of(self.dataset[self.examples[code]])
        return self._known[code]

    def require(self, row: int, code: int, item: Any) -> None:
        """Raise unless the Dataset's `item` at `row` has the target of the class `code`."""
        found, usual = _scalar(target_of(item)), _scalar(self.of(code))
        if found != usual:
            reason = f"row {self.examples[code] + 1:,} of that class has {usual!r}"
            raise _disagreement(row, self.label.name, self.label.values[code], found, reason)


def check_targets(source: ImageSource, table: Table) -> Targets | None:
    """Raise, naming a row, where a Dataset's targets contradict the table, as when their orders differ.

    Returns:
        The targets, if they stand for the classes of the table's one label.
    """
    table.require_images(len(source))
    dataset = source.dataset
    if not table.labels or isinstance(dataset, PathList) or target_of(dataset[int(table.rows[0])]) is None:
        return None
    if table.tags or table.numbers.keys() & table.labels:
        if len(table.labels) == 1 and not table.tags:
            _require_same_numbers(dataset, table)
        return None
    places, targets = _read_targets(dataset, table)
    if targets is None:
        return None
    axes = [table.grid.axis(name) for name in table.labels]
    label, codes = table.factors[axes[0]], table.codes[places]
    columns = [Column(list(factor.values), codes[:, axis]) for axis, factor in enumerate(table.factors)]
    classes, rows = columns[axes[0]], table.rows[places]
    if len(axes) == 1:
        _require_same_names(dataset, rows, label, classes, targets)
        if follows_from(targets, classes) and follows_from(classes, targets):
            present, firsts = np.unique(table.codes[:, axes[0]], return_index=True)
            examples = dict(zip(present.tolist(), table.rows[firsts].tolist(), strict=True))
            return Targets(dataset, label, examples, {})

    # Targets may be something else: an index, another column, or classes that are finer or coarser.
    many = len(targets) == len(rows) or len(targets) >= 2 * np.count_nonzero(classes.counts)
    finer = many and follows_from(classes, targets)
    if finer or any(follows_from(targets, column) for column in columns):
        return None
    pairs = row_ids(np.column_stack([classes.codes, targets.codes]))
    rarity = np.bincount(pairs)[pairs] / classes.counts[classes.codes]
    odd = int(rarity.argmin())
    others = np.flatnonzero((classes.codes == classes.codes[odd]) & (pairs != pairs[odd]))
    usual = others[rarity[others].argmax()]
    reason = f"row {rows[usual] + 1:,} of that class has {targets.values[targets.codes[usual]]!r}"
    raise _disagreement(
        rows[odd], label.name, label.values[classes.codes[odd]], targets.values[targets.codes[odd]], reason
    )


def _probed(dataset: Any, table: Table) -> tuple[np.ndarray, list[Any]]:
    """Some places among the table's rows, and their targets; None for one that is no word or number."""
    count = len(table.rows)
    # A fixed stride could fall in step with the order of the classes.
    places = np.sort(np.random.default_rng(0).choice(count, min(count, _PROBED_ROWS), replace=False))
    return places, [_scalar(target_of(dataset[row])) for row in table.rows[places].tolist()]


def _require_same_numbers(dataset: Any, table: Table) -> None:
    """Targets may be rescaled, or something else. But the table's own numbers in other rows are a mistake."""
    places, found = _probed(dataset, table)
    if not all(isinstance(target, int | float) for target in found):
        return
    name, rows = table.labels[0], table.rows[places]
    numbers, targets = table.numbers[name].astype(np.float32), np.array(found, np.float32)
    wrong = ~np.isclose(targets, numbers[rows])
    is_varied = 2 * len(set(found)) > len(np.unique(numbers[rows])) and (targets != rows).any()
    if wrong.any() and is_varied and np.isin(targets, numbers).all():
        row, target = rows[wrong.argmax()], targets[wrong.argmax()]
        raise _disagreement(
            row, name, float(table.numbers[name][row]), float(target), "that is another row's"
        )


def _read_targets(dataset: Any, table: Table) -> tuple[np.ndarray, Column | None]:
    """Places among the table's rows, and their targets if those are single words or whole numbers."""
    count = len(table.rows)
    places, found = _probed(dataset, table)
    if None in found or any(isinstance(target, float) and target % 1 for target in found):
        return places, None
    column = _listed_targets(dataset, table.rows) if len(places) < count else None
    # A Dataset may change its targets on the way out.
    if column and EMPTY not in column.codes and [column.values[i] for i in column.codes[places]] == found:
        return np.arange(count), column
    return places, encode(found)


def _listed_targets(dataset: Any, rows: np.ndarray) -> Column | None:
    """The targets of `rows`, from a Dataset that holds them apart from its images."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _listed_targets(dataset.dataset, np.asarray(dataset.indices)[rows])
    listed = getattr(dataset, "targets", getattr(dataset, "labels", None))
    if isinstance(dataset, list | tuple):
        listed = [_scalar(target_of(item)) for item in dataset]
    elif hasattr(dataset, "with_format"):
        arrow = dataset.with_format("arrow")
        listed = next((arrow[key] for key in LABEL_KEYS if key in dataset.features), None)
    elif hasattr(dataset, "tensors"):
        listed = dataset.tensors[1]
    # The user's own `labels` may as well be a data frame, or the names of the classes.
    column = encode(listed) if isinstance(listed, Sized) and len(listed) == len(dataset) else None
    return Column(column.values, column.codes[rows]) if column and len(column.codes) == len(dataset) else None


def _require_same_names(
    dataset: Any, rows: np.ndarray, label: Factor, classes: Column, targets: Column
) -> None:
    """Classes of one size in another order still pair off with the targets. Only their names show it."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    names: Sequence[Any] = targets.values
    listed = getattr(dataset, "classes", None)
    if isinstance(listed, list) and getattr(dataset, "target_transform", None) is None:
        names = [listed[target] if target in range(len(listed)) else target for target in names]
    if not all(name in label for name in names) or len(names) < np.count_nonzero(classes.counts):
        return
    wrong = np.array([label.code(name) for name in names])[targets.codes] != classes.codes
    # Folders named by numbers are numbered in the order of their text: 10 comes before 2.
    as_text = np.argsort(np.argsort(list(map(str, label.values))))[classes.codes]
    if wrong.any() and [targets.values[code] for code in targets.codes] != as_text.tolist():
        place = int(wrong.argmax())
        target = targets.codes[place]
        reason = f"that is the class {names[target]!r}"
        raise _disagreement(
            rows[place], label.name, label.values[classes.codes[place]], targets.values[target], reason
        )


def _scalar(target: Any) -> Value | None:
    value = target.item() if getattr(target, "shape", None) in ((), (1,)) else target
    return value if isinstance(value, Value) else None


def _disagreement(row: int, name: str, value: Value, target: object, reason: str) -> EdtError:
    return EdtError(
        f"The table and the Dataset disagree in row {row + 1:,} (index {row}). Its {name!r} is "
        f"{value!r} and its target is {target!r}, but {reason}. Put both in one order, with the "
        "same labels. If the targets are something else, give the images alone."
    )
