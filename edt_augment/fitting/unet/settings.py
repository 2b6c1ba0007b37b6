"""The settings of a U-Net fit, as users give them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from edt_augment._support.errors import EdtError, unknown
from edt_augment.families.unet.losses import LossWeights
from edt_augment.fitting.evidence import Evidence

PIXEL_DISTANCES = ("l1", "mse", "bce")
CELL_DISTANCES = ("wasserstein", "mmd", "gan")
CHOICES = {
    "distance": ("auto", *PIXEL_DISTANCES, *CELL_DISTANCES),
    "frame": ("auto", "image", "object"),
    "precision": ("auto", "float32", "bfloat16"),
    "processes": ("one", "all"),
}
# Each number's type and its least and greatest value.
RANGES: dict[str, tuple[type, float, float]] = {
    "steps": (int, 1, 10_000_000),
    "batch_size": (int, 4, 4096),
    "width": (int, 4, 128),
    "size": (int, 8, 512),
    "learning_rate": (float, 1e-7, 0.1),
    "patience": (int, 0, 1_000_000),
    "l0": (float, 1e-6, 1000),
    "l1": (float, 0, 1000),
    "l2": (float, 0, 1000),
}


@dataclass(frozen=True)
class UNetSettings:
    """What `edt.fit(..., unet={...})` sets, as listed in docs/unet.md. None leaves a choice to the fit."""

    steps: int | None = None
    batch_size: int | None = None
    width: int = 16
    size: int | None = None
    learning_rate: float = 3e-3
    patience: int = 5
    l0: float = LossWeights.l0
    l1: float | None = None
    l2: float = LossWeights.l2
    distance: str = "auto"
    frame: str = "auto"
    precision: str = "auto"
    processes: str = "one"

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "UNetSettings":
        """Check a user's settings, whose numbers may be text.

        >>> UNetSettings.parse({"steps": "2e3", "distance": "GAN"}).steps
        2000
        """
        if not isinstance(given, Mapping):
            raise TypeError(f"unet takes a dict such as {{'steps': 2000}}, not {type(given).__name__}.")
        settings: dict[str, Any] = {}
        for key, value in given.items():
            name = str(key).strip().lower().replace("-", "_")
            if name not in RANGES and name not in CHOICES:
                raise unknown("U-Net setting", key, [field.name for field in fields(cls)])
            if value is not None:
                settings[name] = _number(name, value) if name in RANGES else _choice(name, value)
        return cls(**settings)

    def distance_for(self, factor: str, exact: bool) -> str:
        if self.distance == "auto":
            return (PIXEL_DISTANCES if exact else CELL_DISTANCES)[0]
        if self.distance in PIXEL_DISTANCES and not exact:
            raise EdtError(
                f"The distance {self.distance!r} compares exact pairs, and {factor!r} has none. "
                "Name the column that pairs the images with pair_by, "
                f"or choose from: {', '.join(CELL_DISTANCES)}."
            )
        return self.distance

    def weights_for(self, evidence: Evidence) -> LossWeights:
        """Where exact pairs show every action, ℓ1 has nothing to add, and its pull towards blur does harm."""
        if self.l1 is not None:
            return LossWeights(self.l0, self.l1, self.l2)
        values, actions = len(evidence.factor), len(evidence.bag_values[evidence.matches].unique(dim=0))
        by_pixel = self.distance_for(evidence.factor.name, evidence.exact) in PIXEL_DISTANCES
        shows_all = by_pixel and actions == values * (values - 1)
        return LossWeights(self.l0, 0 if shows_all else LossWeights.l1, self.l2)


def _number(name: str, value: Any) -> float:
    kind, least, greatest = RANGES[name]
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not least <= number <= greatest or kind(number) != number:
        noun = "a whole number" if kind is int else "a number"
        raise EdtError(
            f"The U-Net setting {name} must be {noun} from {least:,} to {greatest:,}, not {value!r}."
        )
    return kind(number)


def _choice(name: str, value: Any) -> str:
    choice = str(value).strip().lower()
    if choice not in CHOICES[name]:
        raise unknown(f"U-Net {name}", value, CHOICES[name])
    return choice
