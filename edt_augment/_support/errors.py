"""The error that bad input raises, the warning that carries a note, and the wording they share."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class EdtError(ValueError):
    """Bad input. The message names the cause and the fix; commands print it without a traceback."""


class EdtWarning(UserWarning):
    """A note on what was left out, merged or assumed. Commands print their notes instead."""


def warn_of(notes: Iterable[str]) -> None:
    """Give each note as a warning, at the line that called the public function which calls this."""
    for note in notes:
        warnings.warn(note, EdtWarning, stacklevel=3)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, and a count of the rest."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def first_of(count: int, first: str, one: str, several: str) -> str:
    """A note that names the first of `count` faults, as in "3 boxes are empty. The first is ..."."""
    return f"1 {one}: {first}." if count == 1 else f"{count:,} {several}. The first is {first}."


def unknown(what: str, name: object, choices: Iterable[object]) -> EdtError:
    """The error for a name that is not among `choices`, suggesting the nearest."""
    known = {str(choice).casefold(): choice for choice in choices}
    nearest = get_close_matches(str(name).casefold(), known, n=1)
    hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
    return EdtError(f"Unknown {what} {name!r}.{hint} Choose from: {listing(known.values(), most=16)}.")
