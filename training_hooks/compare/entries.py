"""The methods that a user names, with their settings."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edt_augment import EdtError
from edt_augment.toolkit import unknown
from training_hooks.methods import METHODS

# A trial's learning rate is within this factor of the recipe's, for every method.
RATE_RANGE = 3.0
_LOWER_LIMITS = {"alpha": 1e-6, "learning_rate": 1e-9, "steps": 1}
_UPPER_LIMITS = {"head": 1, "hue": 0.5, "p": 1, "pixels": 1, "share": 1, "sure": 1, "warm_up": 1}


@dataclass(frozen=True)
class Entry:
    """A method and the settings that differ from its defaults. `learning_rate` is a setting of them all."""

    method: str
    settings: Mapping[str, float] = field(default_factory=dict)

    def trials(self, count: int, rate: float, seed: int) -> list["Entry"]:
        """Itself, then random draws of the settings that it leaves open."""
        rng = np.random.default_rng(seed)
        ranges = {"learning_rate": (rate / RATE_RANGE, rate * RATE_RANGE), **METHODS[self.method].search}
        draws = (
            {name: float(f"{math.exp(rng.uniform(*np.log(ends))):.2g}") for name, ends in ranges.items()}
            for _ in range(count - 1)
        )
        return [self, *(replace(self, settings={**draw, **self.settings}) for draw in draws)]


def parse_methods(
    methods: str | Iterable[str], freeze: bool = False, predicts: str = "classes"
) -> dict[str, Entry]:
    """Entries by name, from the likes of `"erm, colorjitter:hue=0.5, edt"` or `"all"`."""
    texts = methods.split(",") if isinstance(methods, str) else methods
    names = ["".join(text.lower().split()) for text in texts if text.strip()]
    if not names:
        raise EdtError(f"Name at least one method: all, {', '.join(METHODS)}.")
    entries = {name: _parse(name) for given in names for name in (METHODS if given == "all" else [given])}
    for name, entry in list(entries.items()):
        if why := _obstacle(entry, freeze, predicts):
            if name in names:
                raise EdtError(f"{name} {why}")
            del entries[name]
    return entries


def _obstacle(entry: Entry, freeze: bool, predicts: str) -> str | None:
    if freeze and (entry.method in ("coral", "dann", "mixstyle") or entry.settings.get("consistency")):
        return "trains the backbone. Leave it out, or leave out --freeze."
    if predicts != "classes" and (
        entry.method in ("irm", "crm", "selftraining") or entry.settings.get("head")
    ):
        return f"is for classes, and the label holds {predicts}. Leave it out."
    return None


def _parse(text: str) -> Entry:
    method, *pairs = text.split(":")
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    parameters = inspect.signature(METHODS[method]).parameters
    known = ["learning_rate", *(name for name, it in parameters.items() if it.default is not it.empty)]
    settings = {}
    for name, _, number in (pair.partition("=") for pair in pairs):
        if name not in known:
            raise unknown(f"setting of {method}:", name, known)
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        least, most = _LOWER_LIMITS.get(name, 0), _UPPER_LIMITS.get(name, 1e9)
        if not least <= value <= most:
            raise EdtError(f"In {text!r}, follow {name}= with a number from {least:g} to {most:g}.")
        if name == "head" and value not in (0, 1):
            raise EdtError(f"In {text!r}, head= is 0 or 1. The head sets its own strength from the data.")
        settings[name] = value
    return Entry(method, settings)
