"""One labelled property of an image, and the actions on its values."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from edt_augment._support.errors import EdtError, unknown
from edt_augment.algebra.monoid import Action

Kind = Literal["categorical", "cyclic", "ordered"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Value = str | int | float | bool
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
_LONG_WORD = re.compile(r"[^\W\d_]{3}|^(no|ok|on|up)$", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2,}")


def name_key(name: object) -> str:
    """What two spellings of a column's or a file's name share."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def value_key(value: object) -> str:
    """What two spellings of one value share. Case makes no difference to a word, but it does to a symbol.

    >>> [value_key(value) for value in ("Red ", "A", "Aa", "Letter A", "007", 2.0)]
    ['red', 'A', 'Aa', 'letter A', '007', '2']
    """
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if _LONG_WORD.search(text):
        return _WORD.sub(lambda word: name_key(word[0]), text)
    # Data frames write 2 as 2.0 once its column has a gap.
    return text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text


@dataclass(frozen=True)
class Factor:
    """A name, its values in order, and how they relate. A value's position is its *code*.

    >>> size = Factor("size", ("small", "medium", "large"), "ordered")
    >>> size.values[size.step(5)(size.code("Medium"))]
    'large'
    """

    name: str
    values: tuple[Value, ...]
    kind: Kind = "categorical"

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("kind of factor", self.kind, KINDS)
        if len(self._codes) != len(self.values):
            raise EdtError(f"Factor {self.name!r} lists a value twice. Give each value once.")

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value_key(value): code for code, value in enumerate(self.values)}

    @cached_property
    def _exact_codes(self) -> dict[Value, int]:
        return {value: code for code, value in enumerate(self.values)}

    def code(self, value: Any) -> int:
        """The position of `value`, however it is spelled; NumPy and torch scalars count as their content."""
        if hasattr(value, "item"):
            value = value.item()
        code = self._find(value)
        if code is None:
            raise unknown(f"value of {self.name!r}:", value, self.values)
        return code

    def __contains__(self, value: object) -> bool:
        return self._find(value) is not None

    def _find(self, value: object) -> int | None:
        if isinstance(value, Value) and value in self._exact_codes:
            return self._exact_codes[value]
        return self._codes.get(value_key(value))

    def step(self, steps: int) -> Action:
        """Move `steps` values up, or down if negative. An ordered factor stops at its ends; others wrap."""
        size = len(self)
        if self.kind == "ordered":
            return Action(tuple(min(max(code + steps, 0), size - 1) for code in range(size)))
        return Action(tuple((code + steps) % size for code in range(size)))

    def between(self, source: int, target: int) -> Action:
        """An action that takes the code `source` to the code `target`."""
        return self.step(target - source)

    @property
    def generators(self) -> tuple[Action, ...]:
        """Actions whose products take any value to any other."""
        return (self.step(1), self.step(-1)) if self.kind == "ordered" else (self.step(1),)
