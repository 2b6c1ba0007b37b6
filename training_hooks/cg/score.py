"""A model's validation figures, and whether they reach another model's."""

import math
from dataclasses import dataclass

import numpy as np

from edt_augment import EdtError
from edt_augment.toolkit import require_better_than_guessing, verdict_on

# Where the targets have no noise, a loss below this share of a constant answer's is down to the optimiser.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Score:
    """Classes are judged by accuracy, and other targets by the loss.

    Attributes:
        constant_loss: the loss of giving the model's mean output for every sample.
        labels, right: for classes, each sample's label and whether the model found it. Otherwise empty.
    """

    loss: float
    constant_loss: float
    labels: np.ndarray
    right: np.ndarray

    @property
    def accuracy(self) -> float | None:
        return float(self.right.mean()) if len(self.right) else None

    @property
    def merit(self) -> float:
        """Higher is better, on a scale that training climbs about evenly each time its steps double."""
        return _merit_of(self.loss) if self.accuracy is None else self.accuracy

    @property
    def is_perfect(self) -> bool:
        return self.loss < NEGLIGIBLE * self.constant_loss if self.accuracy is None else self.accuracy == 1

    def require_learning(self) -> None:
        if self.accuracy is not None:
            require_better_than_guessing(self.right, self.labels)
        elif self.loss >= 0.9 * self.constant_loss:
            raise EdtError(
                f"The validation loss, {self.loss:.3g}, is not clearly below that of a constant answer "
                f"({self.constant_loss:.3g}), so it says nothing about invariance. Raise steps, change lr, "
                "or train on more data."
            )

    def judge(self, other: "Score", tolerance: float, last_round: bool = False) -> tuple[str, float]:
        """The verdict on `other`, with this score as the bar, and how much merit it lacks."""
        if self.accuracy is None:
            # A loss that has kept falling until the last round need not go quite as low.
            most = (1 + tolerance) * self.loss + (10 if last_round else 1) * NEGLIGIBLE * self.constant_loss
            return "allowed" if other.loss <= most else "raises the loss", _merit_of(most) - other.merit
        # Two equally good models differ by chance. That may be allowed for, up to ten times the tolerance.
        chance = 2 * math.sqrt((other.right != self.right).sum()) / len(self.right)
        tolerance = max(tolerance, min(chance, 10 * tolerance))
        shortfall = self.merit - tolerance - other.merit
        return verdict_on(other.right, self.right, self.labels, tolerance), shortfall

    def __str__(self) -> str:
        return f"loss {self.loss:.3g}" if self.accuracy is None else f"accuracy {self.accuracy:.1%}"


def _merit_of(loss: float) -> float:
    return -math.log(loss + 1e-30)
