"""Which rows of a table are for training. Only what is evident is assumed; the rest is asked for."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, name_key
from edt_augment.data.blanks import UNLABELLED
from edt_augment.data.columns import Column, find_column, named_column, split_option
from edt_augment.data.roles import BLANKS, MOST_GUESSED_VALUES, TICKS, name_words

# "split=0", ["fold=1", "fold=2"], "fold=1,2" or {"fold": [1, 2]}.
SplitSpec = str | Iterable[str] | Mapping[str, Any] | None

_TRAINING = {"train", "training", "trn", "trainval"}
_HELD_OUT = {"test", "testing", "tst", "val", "validate", "validation", "evaluation", "holdout", "heldout"}
# These also mean other things: a quality check, a device.
_PERHAPS_HELD_OUT = {"valid", "dev", "devel", "eval"}
_ANY_HELD_OUT = _HELD_OUT | _PERHAPS_HELD_OUT
_NEGATIONS = {"no", "non", "not"}
_SPLIT_WORDS = {"split", "splits", "fold", "folds", "kfold", "partition"}
_PERHAPS_SPLIT_WORDS = {"set", "usage", "part", "phase", "stage", "mode", "cv"}
# What a name may hold beside its keyword, as in `is_training_image` and `subset`.
_FILLERS = {"is", "in", "for", "use", "used", "sub", "set", "split", "data", "image", "img", "sample", "flag"}
_MOST_WORDS = 3
# A bare flag that leaves fewer rows than this for training probably means something else.
_LEAST_SHARE = 0.25


class _Unclear(Exception):
    """The column may split the data, but it does not say which rows are for training."""


def training_rows(
    raw: Mapping[str, Any], spare: Mapping[str, Column], split: SplitSpec
) -> tuple[np.ndarray, dict[str, int]]:
    """The rows for training, and how many rows each column that splits the data leaves out.

    Args:
        raw: the whole table.
        spare: its columns to which the user gave no role.
        split: the user's own choice. Other columns that evidently split the data still apply.
    """
    marks = chosen_rows(raw, split)
    unclear = []
    for name, column in spare.items():
        try:
            if name not in marks and (training := _training_values(name, column)) is not None:
                marks[name] = training[column.codes]
        except _Unclear:
            unclear.append(name)
    rows = np.flatnonzero(np.all([np.ones(len(next(iter(raw.values()))), bool), *marks.values()], 0))
    if not len(rows):
        raise EdtError(f"No row is for training by all of {listing(marks)}. Drop one with --ignore.")
    left_out = {name: int((~training).sum()) for name, training in marks.items()}
    for name in unclear:
        # Folds divide the rows that another column has marked for training.
        folds = "fold" in name.casefold() and not any(_held_out(value) for value in spare[name].values)
        if not marks or not (folds or len(np.unique(spare[name].codes[rows])) == 1):
            raise _question(name, spare[name])
        left_out[name] = 0
    return rows, left_out


def chosen_rows(raw: Mapping[str, Any], split: SplitSpec) -> dict[str, np.ndarray]:
    """For each column in `split`, a mask of the rows that hold one of the values given."""
    if isinstance(split, Mapping):
        wanted = [(find_column(name, raw), values) for name, values in split.items()]
    else:
        wanted = [_parsed(option, raw) for option in ([split] if isinstance(split, str) else split or ())]
    masks: dict[str, np.ndarray] = {}
    for name, values in wanted:
        column = named_column(name, raw)
        # The empty value comes last, where the code of an empty cell points.
        known = Factor(name, (*column.values, ""))
        if isinstance(values, str):
            values = [values] if values in known else values.split(",")
        chosen = np.zeros(len(known), bool)
        chosen[[known.code(value) for value in (values if isinstance(values, Iterable) else [values])]] = True
        masks[name] = masks.get(name, False) | chosen[column.codes]
    if masks and not np.all(list(masks.values()), 0).any():
        raise EdtError(f"No row has the values given for {listing(masks)}. Choose others with --split.")
    return masks


def may_split(name: str, column: Column) -> bool:
    """Whether a column is there to split the data. One that `split` names may instead be a domain."""
    try:
        return _training_values(name, column) is not None
    except _Unclear:
        return True


def names_a_split(values: Iterable[object]) -> bool:
    """Whether folders with these names keep test images apart from the others."""
    names = set(values) - {None}
    if not 1 < len(names) <= MOST_GUESSED_VALUES:
        return False
    marks = _ANY_HELD_OUT if any(map(means_training, names)) else _HELD_OUT
    return any(_held_out(name, marks) for name in names)


def _parsed(option: str, raw: Mapping[str, Any]) -> tuple[str, str]:
    if "=" not in option:
        raise EdtError(f"Give the training rows as COLUMN=VALUE, such as split=train, not as {option!r}.")
    return split_option(option, "=", raw)


def _words(text: object) -> set[str]:
    """`PublicTest`, `test1` and `testset` all hold "test"; `held-out` is one word."""
    spaced = " ".join(name_words(re.sub(r"\d+", " ", str(text))))
    spaced = re.sub(r"(?<=\w\w\w)(?=(set|data|split)\b)", " ", spaced)
    return set(re.sub(r"(?<=h[eo]ld) (?=out)", "", spaced).split())


def means_training(value: object) -> bool:
    """As `train`, `Training` and `train2017` do, and `train-dev` does not."""
    words = _words(value)
    return bool(words & _TRAINING) and not words & (_ANY_HELD_OUT | _NEGATIONS)


def _means_unlabelled(value: object) -> bool:
    """As `unlabeled` and `train_unlabelled` do, and `test_unlabeled` does not."""
    words = _words(value)
    return bool(words & UNLABELLED) and not words & _ANY_HELD_OUT


def unlabelled_rows(columns: Iterable[Column], rows: np.ndarray) -> np.ndarray:
    """Which of `rows` any of these columns, which split the data, calls unlabelled."""
    marks = (np.array([*map(_means_unlabelled, each.values), False])[each.codes[rows]] for each in columns)
    return np.any([np.zeros(len(rows), bool), *marks], 0)


def _held_out(value: object, marks: set[str] = _ANY_HELD_OUT) -> bool:
    words = _words(value)
    return bool(words & marks) and not words & _NEGATIONS


def _training_values(name: str, column: Column) -> np.ndarray | None:
    """If the column splits the data, whether each value is for training. The last entry is for no value."""
    title = _words(name)
    named = bool(title & _SPLIT_WORDS) or bool(title & _TRAINING and title & _ANY_HELD_OUT)
    if not 0 < len(column) <= MOST_GUESSED_VALUES:
        return None
    keys = [name_key(value).removesuffix(".0") for value in [*column.values, ""]]
    shares = np.append(column.counts, len(column.codes) - column.counts.sum()) / len(column.codes)
    if title & (_TRAINING | _ANY_HELD_OUT) and set(keys) <= TICKS | BLANKS:
        return _by_flag(title, np.array([key in TICKS for key in keys]), shares)
    if any(len(key.split()) > _MOST_WORDS for key in keys) and not named:
        return None

    training = np.array([*map(means_training, column.values), False])
    held_out = np.array([*map(_held_out, column.values), False])
    hinted = title <= _PERHAPS_SPLIT_WORDS | _FILLERS and bool(title & _PERHAPS_SPLIT_WORDS)
    # A `mode` may be a bus, a car or a train.
    if training.any() and (named or held_out.any() or (hinted and shares[training].sum() > 0.5)):
        return training | np.array([*map(_means_unlabelled, column.values), False])
    if named and held_out[:-1].all() and shares[-1]:
        return ~held_out
    # Parts are often numbered so, but only a part that is most of the set is surely the one for training.
    if named and "fold" not in name.casefold() and sorted(keys) == ["", "0", "1", "2"]:
        first = np.array(keys) == "0"
        if shares[first].sum() > 0.5:
            return first
    if shares.max() == 1 and not (held_out.any() and (named or hinted)):
        return shares > 0 if named else None
    if (
        named
        or (hinted and (training.any() or held_out.any() or max(map(len, keys)) <= 2))
        # A flag whose yes and no are spelled in some other way.
        or (title - _FILLERS and title - _FILLERS <= _TRAINING | _HELD_OUT)
        or any(_held_out(value, _HELD_OUT) for value in column.values)
        # A few images of trains are a domain like any other.
        or shares[training].sum() > shares[~training].max()
    ):
        raise _Unclear
    return None


def _by_flag(title: set[str], ticked: np.ndarray, shares: np.ndarray) -> np.ndarray | None:
    """For a column of yes and no whose name speaks of training or testing."""
    keyword, share = title - _FILLERS, shares[ticked].sum()
    # Without an `is` or the like, `train` may be an object in the picture, and `valid` a quality check.
    qualified = keyword != title
    for words, training in ((_TRAINING, ticked), (_HELD_OUT, ~ticked)):
        if keyword <= words and shares[training].sum() > (0 if qualified else _LEAST_SHARE):
            return training
    if keyword <= _PERHAPS_HELD_OUT and qualified and share < 0.5:
        return ~ticked
    if shares.max() == 1 and not keyword <= _TRAINING and not keyword <= _HELD_OUT:
        return None
    raise _Unclear


def split_note(name: str, left_out: int) -> str:
    if not left_out:
        return f"Column {name!r} splits the data, so it is left out."
    rows = "1 row is" if left_out == 1 else f"{left_out:,} rows are"
    return f"Column {name!r} splits the data: {rows} not for training, and left out."


def _question(name: str, column: Column) -> EdtError:
    order = np.argsort(-column.counts, kind="stable")[:8]
    held = ", ".join(f"{column.values[code]!r} in {column.counts[code]:,}" for code in order)
    return EdtError(
        f"Column {name!r} may split the data, but which rows are for training is not evident: it holds "
        f"{held} of {len(column.codes):,} rows. Name them with --split {shlex.quote(f'{name}=VALUE')} "
        "(split= in Python), with commas between several values. "
        "To use every row, drop the column (--ignore), or learn it as a domain (--factor)."
    )
