"""Telling factors from the other columns that manifests carry: ids, measurements, captions."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from edt_augment.algebra import name_key
from edt_augment.data.columns import EMPTY, Column
from edt_augment.data.files import is_image_name
from edt_augment.data.order import as_number

# Up to this many values, a column is a factor unless its name or its text says otherwise.
FEW_VALUES = 12
MOST_GUESSED_VALUES = 100
# What edt-fill adds to a manifest: whether it made the image, and from which.
FILL_COLUMNS = ("generated", "source_image")
# The column that names, for each row, the columns whose value a model gave.
MODEL_MARK = "model_labelled"
# What a discovered column is called, alone or after the domain that it parts.
LOOK = "look"
# The column in which annotation files give the class of each of an image's objects.
OBJECTS = "objects"
MEASUREMENT = "looks like a measurement"
TICKS = {"true", "t", "1", "yes", "y", "x"}
BLANKS = {"false", "f", "0", "no", "n", ""}
_DOMAIN_NAMES = re.compile(
    r"\b(domain|site|lab|laboratory|hospital|cent(re|er)|camera|scanner|device|stain|style|look|environment)\b"
)
_REMARK_NAMES = re.compile(r"\b(remark|note|comment|issue|problem|flag|reason)s?\b")
_LABEL_NAMES = re.compile("(label|class|target)(s| name| id)?")
_ID_WORDS = {"id", "idx", "index", "uid", "uuid", "hash"}
_MEASUREMENT_NAMES = re.compile(r"\b(age|area|bytes|confidence|lat|latitude|lon|longitude|score|weight)\b")
_QUANTITIES = {"count", "price", "angle", "distance", "depth", "height", "length", "mass", "temperature"}
_CLASS_WORDS = _ID_WORDS | {"class", "group", "bin", "category"}
_IMAGE_SIZE = re.compile(r"((image|img) )?(width|height)|file ?size")
_DATE = re.compile(r"\d{4}([-/.:])\d\d?\1\d\d?(\D|$)|\d\d?([-/.])(\d\d?|[a-z]{3})\3\d\d")
_SUBJECT_NAMES = re.compile(
    r"(patient|subject|participant|person|identity|individual|donor|case|slide|wsi|specimen|lesion|study|video)"
    r" ?(id|uid|name|no|number|code)?"
)


def name_words(name: str) -> list[str]:
    """`cameraID` and `camera_id` are both "camera", "id"."""
    return re.findall(
        r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).casefold()
    )


def _spaced(name: str) -> str:
    return " ".join(name_words(name))


def is_named_as_label(name: str) -> bool:
    return bool(_LABEL_NAMES.fullmatch(_spaced(name)))


def label_note(name: str) -> str:
    return f"Column {name!r} is taken for the label. To learn it, name it with --factor."


def is_named_as_measurement(name: str) -> bool:
    words = set(name_words(name))
    return bool(_MEASUREMENT_NAMES.search(_spaced(name)) or words & _QUANTITIES) and not words & _CLASS_WORDS


def subject_of(name: str) -> str | None:
    """What a column tells apart, if it is named for a subject: "patient" for `PatientID`."""
    found = _SUBJECT_NAMES.fullmatch(_spaced(name))
    return found and found[1]


def is_named_as_subject(name: str) -> bool:
    return subject_of(name) is not None


def is_named_as_domain(name: str) -> bool:
    return bool(_DOMAIN_NAMES.search(_spaced(name))) and not is_named_as_remark(name)


def is_named_as_remark(name: str) -> bool:
    return bool(_REMARK_NAMES.search(_spaced(name)))


def is_named_as_size(name: str) -> bool:
    return bool(_IMAGE_SIZE.fullmatch(_spaced(name)))


def is_model_mark(name: str) -> bool:
    return _spaced(name) in ("model labelled", "model labeled")


def is_mostly_empty(column: Column) -> bool:
    return bool(column.counts.sum() * 2 < len(column.codes))


def is_unit(name: str, column: Column, domains: Iterable[Column]) -> bool:
    """Whether rows that share a value show one thing, going by the name or by nesting in a domain."""
    if len(column) < 2 or column.counts.max() < 2 or is_named_as_size(name):
        return False
    return is_named_as_subject(name) or any(is_nested(column, domain) for domain in domains)


def is_nested(column: Column, domain: Column) -> bool:
    """Whether each value of `column` evidently belongs to one value of `domain`."""
    if is_mostly_empty(domain):
        # Among a few rows, a column of many values never repeats, and so contradicts nothing.
        codes = column.codes[domain.codes != EMPTY]
        if 2 * len(np.unique(codes)) > len(codes):
            return False
    return follows_from(domain, column)


def never_a_factor(name: str, column: Column) -> str | None:
    """Why a column can neither be learned nor match images, if so."""
    sample = [name_key(value) for value in column.values[:MOST_GUESSED_VALUES]]
    if len(column) < 2 and is_mostly_empty(column):
        return "is mostly empty"
    if len(column) == 1:
        return f"has one value, {column.values[0]!r}"
    if name == FILL_COLUMNS[0] and set(sample) == {"true", "false"}:
        return "marks the images that edt-fill made"
    if all(is_image_name(text) for text in sample):
        return "holds file names"
    if all(_DATE.match(text) for text in sample):
        return "holds dates"
    if np.mean([len(text.split()) for text in sample]) >= 4:
        return "looks like free text"
    if is_named_as_size(name) and _is_numeric(column):
        return MEASUREMENT
    if len(column) == len(column.codes) > 2:
        return _id_or_measurement(column)
    return None


def too_fine(name: str, column: Column) -> str | None:
    """Why a column's values are too many or too rare to be taken for a domain's, if so."""
    # In the few rows that have one, any domain's values are rare.
    is_sampled = is_mostly_empty(column) and is_named_as_domain(name)
    if len(column) <= (MOST_GUESSED_VALUES if is_sampled else FEW_VALUES):
        return None
    if _ID_WORDS & set(name_words(name)):
        return "looks like an id"
    # A measurement tails off into values that hardly occur; a factor's values were set on purpose.
    uneven = column.counts.min() <= 2 and column.counts.max() >= 10
    rare = len(column) * 3 > column.counts.sum()
    if _is_numeric(column) and not rare and (uneven or _MEASUREMENT_NAMES.search(_spaced(name))):
        return MEASUREMENT
    if len(column) > MOST_GUESSED_VALUES or rare:
        return _id_or_measurement(column)
    return None


def follows_from(column: Column, other: Column) -> bool:
    """Whether rows that agree in `other` always agree in `column`."""

    def holds_in(rows: slice) -> bool:
        filled = (column.codes[rows] != EMPTY) & (other.codes[rows] != EMPTY)
        effects, causes = column.codes[rows][filled], other.codes[rows][filled]
        effect_of = np.zeros(len(other), np.int64)
        effect_of[causes] = effects
        return np.array_equal(effect_of[causes], effects)

    # A sample refutes nearly every pair of columns.
    return holds_in(slice(None, None, len(column.codes) // 1000 + 1)) and holds_in(slice(None))


def _is_numeric(column: Column) -> bool:
    return all(as_number(value) is not None for value in column.values[:MOST_GUESSED_VALUES])


def _id_or_measurement(column: Column) -> str:
    fractional = any((as_number(value) or 0) % 1 for value in column.values[:MOST_GUESSED_VALUES])
    return MEASUREMENT if fractional else "looks like an id"
