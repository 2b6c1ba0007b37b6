"""A label that gives each image any number of tags: as text, as lists, or in columns of 0 and 1."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment.algebra import Factor, Value, name_key, row_ids, turns, value_key
from edt_augment.data.blanks import UNLABELLED, is_mark
from edt_augment.data.columns import EMPTY, Column, as_list, encode
from edt_augment.data.order import as_number, natural_key
from edt_augment.data.roles import BLANKS, FEW_VALUES, TICKS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The value of a tags factor for the images that have none.
NO_TAG = "(none)"
# A list or tuple as Python, NumPy or JSON prints it, which is how a data frame's lists reach a CSV file.
_PRINTED_LIST = re.compile(r"\[.*\]|\(\)|\(.*,.*\)", re.DOTALL)
_PRINTED_ENTRY = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,()\[\]]+)""")
_SEPARATORS = re.compile("[;|,]")
# A cell gets at least this many images to be matched on, if twice as many have its tag.
_ENOUGH = 48
_ROUNDS = 4
_TEXTS_LOOKED_AT = 20_000
_MOST_SLIPS = 0.05


@dataclass(frozen=True, eq=False)
class Tags:
    """
    Attributes:
        values: the tags, and `NO_TAG` if an image has none. In a `Table` they are the factor's values.
        counts: (rows given, values), sparse: how often each image has each. An unlabelled image has no entry.
        columns: the table's columns that they were read from.
        in_order: whether the table fixes the tags and their order, as columns of 0 and 1 do.
    """

    values: tuple[Value, ...]
    counts: "csr_array"
    columns: tuple[str, ...]
    in_order: bool = False

    @property
    def names(self) -> list[Value]:
        return [value for value in self.values if value != NO_TAG]

    def multi_hot(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), len(names)) float32: 1 for each tag that an image has."""
        return (self.counts[rows].toarray()[:, [value != NO_TAG for value in self.values]] > 0).astype("f4")

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each tag of each of `rows`, in their order: the place in `rows`, the tag's code, its count."""
        part = self.counts[rows]
        return np.arange(len(rows)).repeat(np.diff(part.indptr)), part.indices.astype(np.int64), part.data

    def over(self, rows: np.ndarray, known: Factor | None = None) -> "Tags":
        """With the values of `known`, followed by any others that `rows` hold. Other tags are dropped."""
        held = np.bincount(self.counts[rows].indices, minlength=len(self.values)) > 0
        values = [
            value
            for value, is_held in zip(self.values, held, strict=True)
            if (is_held or (self.in_order and value != NO_TAG)) and (known is None or value not in known)
        ]
        if not self.in_order:
            values.sort(key=lambda value: (value == NO_TAG, natural_key(value)))
        new = Factor("", (*(known.values if known else ()), *values))
        codes = np.array([new.code(value) if value in new else EMPTY for value in self.values])
        places, tags, counts = self.entries(np.arange(self.counts.shape[0]))
        kept = codes[tags] != EMPTY
        matrix = _matrix(places[kept], codes[tags][kept], counts[kept], (self.counts.shape[0], len(new)))
        return replace(self, values=new.values, counts=matrix)

    def rarest(self, rows: np.ndarray) -> Column:
        """For each of `rows`, the tag that the fewest of them have. It says most about the image."""
        places, tags, _ = self.entries(rows)
        order = np.bincount(tags, minlength=len(self.values)).argsort(kind="stable")
        ranks = np.full(len(rows), len(order))
        np.minimum.at(ranks, places, order.argsort()[tags])
        return Column(list(self.values), np.append(order, EMPTY)[ranks])

    def spread(self, rows: np.ndarray, chosen: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """`chosen`, a tag for each of `rows`, changed so that each tag in each group has images of its own.

        A tag that only ever comes with rarer ones may be all that links two domains.
        """
        places, tags, _ = self.entries(rows)
        cells = row_ids(np.column_stack([groups[places], tags]))
        sizes, rng = np.bincount(cells), np.random.default_rng(0)
        current = np.flatnonzero(tags == chosen[places])
        for wanted in (np.ones_like(sizes), np.clip(sizes // 2, 1, _ENOUGH)):
            for _ in range(_ROUNDS):
                lack = wanted - np.bincount(cells[current], minlength=len(sizes))
                if not len(offers := rng.permutation(np.flatnonzero(lack[cells] > 0))):
                    break
                offers = offers[np.unique(places[offers], return_index=True)[1]]
                offers = _at_most(lack, cells[offers], rng.permutation(len(offers)), offers)
                sources = cells[current[places[offers]]]
                offers = _at_most(-lack, sources, np.arange(len(offers)), offers)
                current[places[offers]] = offers
        return tags[current]


def _at_most(room: np.ndarray, cells: np.ndarray, order: np.ndarray, offers: np.ndarray) -> np.ndarray:
    """The first `offers`, by `order`, that each of their `cells` has `room` for."""
    order = np.lexsort((order, cells))
    return offers[order[turns(cells[order]) < room[cells[order]]]]


def _matrix(rows: np.ndarray, codes: np.ndarray, counts: np.ndarray, shape: tuple[int, int]) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array((counts.astype(np.int32), (rows, codes)), shape)


def _counted(
    rows: np.ndarray, entries: Column, labelled: np.ndarray, *columns: str, in_order: bool = False
) -> Tags:
    """From each entry's row. A `labelled` row that has no entry gets `NO_TAG`."""
    values = [*entries.values, *[NO_TAG] * (NO_TAG not in entries.values)]
    rows, codes = rows[entries.codes != EMPTY], entries.codes[entries.codes != EMPTY]
    bare = np.flatnonzero(labelled & (np.bincount(rows, minlength=len(labelled)) == 0))
    rows, codes = np.append(rows, bare), np.append(codes, np.full(len(bare), values.index(NO_TAG)))
    counts = _matrix(rows, codes, np.ones(len(rows)), (len(labelled), len(values)))
    return Tags(tuple(values), counts, columns, in_order)


def from_lists(name: str, cells: Any) -> Tags:
    """Each cell is a list of tags, or of a 0 or 1 for every tag; or empty, for an unlabelled image."""
    if hasattr(cells, "explode") and hasattr(cells, "replace_strict") and str(cells.dtype) == "List(String)":
        # polars flattens its own lists many times as fast.
        lengths = cells.list.len().fill_null(EMPTY).cast(int).to_numpy()
        flat = cells.filter(lengths > 0).explode()
    else:
        lists = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in as_list(cells)]
        lists = [[cell] if isinstance(cell, Value) and cell == cell else cell for cell in lists]
        lengths = np.array([len(cell) if isinstance(cell, list | tuple | set) else EMPTY for cell in lists])
        flat = list(chain.from_iterable(cell for cell, size in zip(lists, lengths, strict=True) if size > 0))
    entries = encode(flat) if len(flat) else Column([], np.zeros(0, np.int64))
    if entries is None or (lengths < 0).all() or any(isinstance(v, float) and v % 1 for v in entries.values):
        raise _not_tags(name)
    rows, width = np.arange(len(lengths)).repeat(lengths.clip(0)), int(lengths.max())
    if width > 1 and np.isin(lengths, [EMPTY, width]).all() and set(map(as_number, entries.values)) <= {0, 1}:
        ticked = np.array([*(as_number(value) == 1 for value in entries.values), False])[entries.codes]
        positions = Column(list(range(width)), np.where(ticked, np.arange(len(rows)) % width, EMPTY))
        return _counted(rows, positions, lengths >= 0, name, in_order=True)
    return _counted(rows, entries.merged(), lengths >= 0, name)


def _not_tags(name: str) -> EdtError:
    return EdtError(
        f"Column {name!r} holds records, nested lists or lists of fractions. Give each image a class, a "
        "number or a list of tags in it; several numbers take a column each."
    )


def holds_tags(column: Column) -> bool:
    """Whether text is evidently lists of tags, and not names that hold a comma, or the levels of a tree."""
    values = column.values[:_TEXTS_LOOKED_AT]
    texts = [value for value in values if isinstance(value, str) and not is_mark(value)]
    separator = _separator(texts)
    if texts and all(map(_PRINTED_LIST.fullmatch, texts)):
        lists = list(map(_printed_entries, texts))
    elif separator is None or all(as_number(text) is not None for text in texts):
        return False
    else:
        lists = [[part.strip() for part in text.split(separator)] for text in texts]
    times = Counter(chain.from_iterable(lists))
    recurring = sum(count for count in times.values() if count > 1)
    if separator == "," and not _PRINTED_LIST.fullmatch(texts[0]) and 2 * recurring <= times.total():
        return False
    places = {entry for parts in lists for entry in enumerate(parts)}
    return len(set(map(len, lists))) > 1 or len(places) > len(times)


def _separator(texts: Sequence[str]) -> str | None:
    joined = "".join(texts)
    return next((mark for mark in ";|," if mark in joined), None)


def _printed_entries(text: str) -> list[Value]:
    """A fraction stays a number, to be refused as a tag."""
    found = _PRINTED_ENTRY.findall(text)
    return [
        number if (number := as_number(bare) or 0) % 1 else single + double + bare
        for single, double, bare in found
    ]


def from_text(name: str, column: Column, known: Factor | None = None) -> Tags:
    """An empty cell is an image with no tag. Only the word "unlabelled" makes an unlabelled one."""
    import polars as pl

    texts = list(map(str, column.values))
    separator = _separator(texts) or " "
    series = pl.Series(texts, dtype=pl.String)
    split = series.str.split(separator)
    distinct = split.explode().drop_nulls().unique().to_list()
    pieces = set(map(name_key, distinct))

    def parts(text: str) -> Sequence[Value] | None:
        if known and text in known:
            return [text]
        if is_mark(text, surely=True):
            return None if name_key(text) in UNLABELLED else []
        if _PRINTED_LIST.fullmatch(text):
            return _printed_entries(text)
        return [tag for part in text.split(separator) for tag in further(part)]

    def further(part: str) -> list[str]:
        """A row may have been typed with another separator. Then its pieces are tags in other rows."""
        tags = _SEPARATORS.split(part)
        return tags if len(tags) == 1 or pieces.issuperset(map(name_key, tags)) else [part]

    # Most texts need only be split, which polars does several times as fast.
    whole = [
        *(part for part in distinct if is_mark(part, surely=True)),
        *map(str, known.values if known else ()),
    ]
    is_odd = series.is_in(whole) | series.str.contains_any([mark for mark in ";|,([" if mark != separator])
    odd = np.flatnonzero(is_odd.to_numpy())
    # Where `[]` says that there is no tag, an empty cell says that nobody has looked.
    empty: list[Value] | None = None if texts and all(map(_PRINTED_LIST.fullmatch, texts)) else []
    lists = [*(parts(texts[place]) for place in odd), empty]
    if any(isinstance(tag, float) for tags in lists for tag in tags or ()):
        raise _not_tags(name)
    places = np.append(np.arange(len(texts)), len(texts) + len(odd))
    places[odd] = len(texts) + np.arange(len(odd))
    return from_lists(
        name, pl.concat([split, pl.Series(lists, dtype=split.dtype)]).gather(places[column.codes])
    )


def is_binary(column: Column | None) -> bool:
    """Whether a column holds only yes and no, in any of their usual spellings."""
    return (
        column is not None
        and len(column) <= len(TICKS)
        and all(_key(value) in TICKS | BLANKS | {"-1"} or is_mark(value) for value in column.values)
        and not {"0", "1", "-1"} <= set(map(_key, column.values))
    )


def require_no_slip(name: str, column: Column) -> None:
    """Raise if a column would hold only yes and no, but for a few cells that are no class number either."""
    if not {"0", "1"} <= set(map(value_key, column.values[:FEW_VALUES])):
        return
    odd = [
        code
        for code, value in enumerate(column.values)
        if _key(value) not in TICKS | BLANKS and not is_mark(value) and as_number(value) is None
    ]
    if odd and column.counts[odd].sum() <= _MOST_SLIPS * len(column.codes):
        raise EdtError(
            f"Column {name!r} holds yes and no, but row {np.argmax(column.codes == odd[0]) + 1:,} has "
            f"{column.values[odd[0]]!r}. Correct it, or leave the cell empty."
        )


def _key(value: Value) -> str:
    number = as_number(value)
    return name_key(value) if number is None else f"{number:g}"


def from_columns(columns: Mapping[str, Column]) -> Tags:
    """A column of yes and no for each tag. Where no is written out, a row with neither is unlabelled."""
    ticks, answered, has_no = [], False, False
    for column in columns.values():
        keys = list(map(_key, column.values))
        ticks.append(np.flatnonzero(np.array([*(key in TICKS for key in keys), False])[column.codes]))
        answered = (
            answered | np.array([*(not is_mark(value) for value in column.values), False])[column.codes]
        )
        has_no = has_no or bool(set(keys) & (BLANKS | {"-1"}))
    entries = Column(list(columns), np.arange(len(ticks)).repeat(list(map(len, ticks))))
    return _counted(
        np.concatenate(ticks), entries, np.asarray(answered | (not has_no)), *columns, in_order=True
    )
