"""One labelled property of an image, and the actions on its values."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from edt_augment._support.errors import EdtError, unknown, warn_of
from edt_augment.algebra.monoid import Action
from edt_augment.algebra.scale import Scale

Kind = Literal["categorical", "cyclic", "ordered", "continuous", "tags"]
# The kinds that a plain list of values can have. The values of "tags" are those of a multi-label.
KINDS: tuple[Kind, ...] = ("categorical", "cyclic", "ordered")
Value = str | int | float | bool
Codes = TypeVar("Codes")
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


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class Factor:
    """A name, its values in order, and how they relate. A value's position is its *code*.

    >>> size = Factor("size", ("small", "medium", "large"), "ordered")
    >>> size.values[size.step(5)(size.code("Medium"))]
    'large'

    A factor of numbers, "continuous" or "cyclic", has a `scale`, and its values are the names of the bins.
    The grid knows only those. An action also takes the scale's further codes, which `exact_code` gives.

    >>> hour = Factor.of_numbers("hour", np.arange(0, 24, 0.1), period=24)
    >>> hour.values[hour.code(25.5)], hour.value(hour.exact_code(25.5))
    ('0 to 2', 1.5)
    """

    name: str
    values: tuple[Value, ...]
    kind: Kind = "categorical"
    scale: Scale | None = field(default=None, repr=False)

    @classmethod
    def of_numbers(
        cls, name: str, numbers: np.ndarray, period: float | None = None, most: int | None = None
    ) -> "Factor":
        """The factor that cuts finite `numbers` into a few bins. `factor.scale.bins` codes them."""
        if not (len(numbers) and np.isfinite(numbers).all() and (period is None or 0 < period < math.inf)):
            raise EdtError(f"Factor {name!r} needs some numbers, all finite, and any period above 0.")
        scale = Scale.of(numbers, period, most)
        return cls(name, scale.names, "continuous" if period is None else "cyclic", scale)

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Factor":
        """The inverse of `dataclasses.asdict`."""
        scale = entry.get("scale")
        scale = scale and Scale(tuple(scale["edges"]), tuple(scale["centres"]), scale["period"])
        return cls(entry["name"], tuple(entry["values"]), entry["kind"], scale)

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise unknown("kind of factor", self.kind, KINDS)
        if len(self._codes) != len(self.values):
            raise EdtError(f"Factor {self.name!r} lists a value twice. Give each value once.")
        if self.scale and len(self.scale) != len(self):
            raise EdtError(f"Factor {self.name!r} needs one bin for each value. Use Factor.of_numbers.")

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value_key(value): code for code, value in enumerate(self.values)}

    @cached_property
    def _as_spelled(self) -> dict[Value, int]:
        return {value: code for code, value in enumerate(self.values)}

    def code(self, value: Any) -> int:
        """The position of `value`, however it is spelled; NumPy and torch scalars count as their content."""
        if hasattr(value, "item"):
            value = value.item() if math.prod(value.shape) == 1 else value.tolist()
        code = self._find(value)
        if code is None and self.scale:
            raise EdtError(f"{self.name!r} takes a finite number, not {value!r}.")
        if code is None:
            raise unknown(f"value of {self.name!r}:", value, self.values)
        return code

    def exact_code(self, value: Any, target: bool = False) -> int:
        """As `code`, but a number on a scale keeps its place within its bin.

        Beyond the scale's reach it counts as the nearer end, with a warning; a `target` is refused there.
        """
        scale = self.scale
        if scale is None or (number := _number(value)) is None:
            return self.code(value)
        if not scale.reaches(number):
            fitted = f"{self.name!r} was fitted from {scale.edges[0]:.6g} to {scale.edges[-1]:.6g}"
            reach = f"{scale.posts[0]:.6g} to {scale.posts[-1]:.6g}"
            if target:
                raise EdtError(
                    f"{fitted}, so it cannot be set to {number:g}. Ask for {reach}, or fit on a wider range."
                )
            warn_of([f"{fitted}. Images whose value is outside {reach} count as being at the nearer end."])
        return scale.code(number)

    @property
    def exact_codes(self) -> range:
        """The codes to draw from."""
        return range(len(self)) if self.scale is None else self.scale.ticks()

    def value(self, code: int) -> Value:
        """The inverse of `exact_code`."""
        return self.values[code] if self.scale is None else self.scale.number(code)

    def coarse(self, codes: Codes) -> Codes:
        """Exact codes as the grid has them: an int, an array or a tensor. Negative ones stay as they are."""
        return codes if self.scale is None else self.scale.bin_of_code(codes)

    def __contains__(self, value: object) -> bool:
        return self._find(value) is not None

    def _find(self, value: object) -> int | None:
        if isinstance(value, Value) and value in self._as_spelled:
            return self._as_spelled[value]
        if self.scale and (number := _number(value)) is not None:
            return self.scale.bin_of_code(self.scale.code(number))
        return self._codes.get(value_key(value))

    @property
    def has_ends(self) -> bool:
        """Whether the values lie on a line."""
        return self.kind in ("ordered", "continuous")

    def step(self, steps: int) -> Action:
        """Move `steps` values up, or down if negative. An ordered factor stops at its ends; others wrap."""
        size = len(self)
        if self.has_ends:
            return Action(tuple(min(max(code + steps, 0), size - 1) for code in range(size)))
        return Action(tuple((code + steps) % size for code in range(size)))

    def between(self, source: int, target: int) -> Action:
        """An action that takes the code `source` to the code `target`."""
        return self.step(target - source)

    @property
    def generators(self) -> tuple[Action, ...]:
        """Actions whose products take any value to any other."""
        return (self.step(1), self.step(-1)) if self.has_ends else (self.step(1),)
