"""How far an action's results are from the real images of its target, and how sure that figure is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from edt_augment.families.base import Act


@dataclass(frozen=True)
class Score:
    """An error on held-out data.

    Attributes:
        influence: how far each held-out pair or image moves the value. Its norm is the standard error.
        spill: the part of the error that comes from changing regions which the factor leaves alone.
        grain: the error that the images' own noise would leave by itself.
        erases: whether the action was refused for wiping out what images show. It then gains nothing.
    """

    value: float
    influence: Tensor
    spill: float = 0.0
    grain: float = 0.0
    erases: bool = False

    @property
    def noise(self) -> float:
        """The standard error."""
        return float(self.influence.norm())

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.influence - other.influence)

    def exceeds_noise(self, standard_errors: float) -> bool:
        return self.value > standard_errors * self.noise


def unchanged(images: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return images


class Judge(ABC):
    """Scores every action on the same draws, so that the difference of two scores has little noise.

    Its thresholds are shares of the error of doing nothing, unless they say otherwise.

    Attributes:
        baseline: the score of doing nothing.
        unbiased: whether a perfect action scores zero, give or take the sampling noise.
        most_grain: the most error that may be put down to noise in the images.
        solved: at or below this, nothing costlier is tried.
        negligible: a costlier form must gain more than this.
        poor: above this, the slow families are tried.
        useless: above this, the factor is not applied.
        most_spill: above this, a map of colours alters regions that it should not.
        form_gain, family_gain: the share of the simpler one's error that a richer form, or a costlier family,
            must get below.
        wrong_kind: above this, a family misses most of the change, and its low cost no longer counts.
        weak: above this, an action must also show that its direction matters.
    """

    metric: str
    baseline: Score
    unbiased = False
    most_grain = 0.0
    solved: float
    negligible: float
    poor: float
    useless: float
    most_spill = 0.02
    form_gain, family_gain = 0.93, 0.75
    wrong_kind = 0.6
    weak = 0.4

    @abstractmethod
    def score(self, act: Act, pointwise: bool = False) -> Score:
        """`pointwise` actions may be shown true colours, which averaging a large image down would blur."""

    def remaining(self, score: Score) -> float:
        """The share of the change that is left unexplained."""
        return max(score.value, 0) / max(self.baseline.value, 1e-12)

    def remaining_beyond_grain(self, score: Score) -> float:
        """The same without the noise in the images. Independent errors add as squares."""
        grain = min(score.grain, self.most_grain, max(score.value, 0))
        left, change = (max(each.value, 0) ** 2 - grain**2 for each in (score, self.baseline))
        return (left / max(change, 1e-24)) ** 0.5

    def sees_change(self) -> bool:
        return self.baseline.value > 1e-4 and (not self.unbiased or self.baseline.exceeds_noise(2.5))

    def solves(self, score: Score) -> bool:
        # A noisy score can be near zero by luck.
        return score.value + score.noise <= self.solved * self.baseline.value

    def within_noise(self, score: Score) -> bool:
        return self.unbiased and self.remaining(score) <= self.poor and not score.exceeds_noise(1.5)

    def is_clear(self, gain: Score) -> bool:
        """Whether a difference of two scores is both real and large enough to matter."""
        return self.remaining(gain) > self.negligible and gain.exceeds_noise(2)

    def prefers(self, new: Score, old: Score, share: float) -> bool:
        """Whether `new` is worth a higher cost than `old`, of whose error it may keep `share`."""
        if self.remaining(old) > self.useless:
            return new.value < old.value
        return new.value < share * old.value and self.is_clear(old - new)
