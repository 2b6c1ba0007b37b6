"""Deciding from validation results which invariances to keep, and the table that says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from edt_augment._support.errors import EdtError
from edt_augment.invariance.group import Group
from edt_augment.swapping import SwappedModel


@dataclass(frozen=True)
class Row:
    """One subset of the candidates: the order of its group, its validation accuracy, and what came of it."""

    invariances: tuple[str, ...]
    order: int
    accuracy: float
    verdict: str


@dataclass(frozen=True)
class Selection:
    """What `select_invariance` found. Printing it gives the table.

    Attributes:
        invariances: the names of the chosen candidates.
        group: the group that they generate, for `GInvariantHead.swap`.
        model: a trained model that is invariant to it, in eval mode.
        accuracy: that model's validation accuracy.
        rows: every subset that was tried.
    """

    invariances: tuple[str, ...]
    group: Group
    model: SwappedModel = field(repr=False)
    accuracy: float
    rows: tuple[Row, ...]

    def __str__(self) -> str:
        names = [_joined(row.invariances) for row in self.rows]
        width = max(len("Invariant to"), *map(len, names))
        lines = [f"{'Invariant to':<{width}}  Order  Accuracy  Verdict"]
        for name, row in zip(names, self.rows, strict=True):
            lines.append(f"{name:<{width}}  {row.order:>5}  {row.accuracy:>8.1%}  {row.verdict}")
        lines.append(
            f"Chosen: {_joined(self.invariances)}. Trained on alone, it validates at {self.accuracy:.1%}."
        )
        return "\n".join(lines)


def _joined(names: tuple[str, ...]) -> str:
    return "+".join(names) or "nothing"


def require_better_than_guessing(right: np.ndarray, labels: np.ndarray) -> None:
    """Raises `EdtError` if a model with these (N,) flags of right answers has learned nothing."""
    guess = np.bincount(labels).max() / len(labels)
    if right.mean() <= guess + 2 * np.sqrt(guess * (1 - guess) / len(labels)):
        raise EdtError(
            f"The best validation accuracy, {right.mean():.1%}, is not clearly above always guessing the "
            f"commonest class ({guess:.1%}), so it says nothing about invariance. Raise steps, change lr, or "
            "validate on more data with the classes in balance."
        )


def verdict_on(right: np.ndarray, best: np.ndarray, labels: np.ndarray, tolerance: float) -> str:
    """The word "allowed", or why not, from (N,) flags of a model's right answers and the best model's."""
    if right.mean() < best.mean() - tolerance:
        return f"costs {100 * (best.mean() - right.mean()):.1f} points"
    lost, gained = np.bincount(labels, best & ~right), np.bincount(labels, right & ~best)
    # An invariance that confuses two of many classes barely lowers the accuracy, so each class is
    # checked too. The square root allows for chance.
    limit = np.maximum(0.35 * np.bincount(labels), 3 * np.sqrt(lost + gained))
    ruined = np.flatnonzero(lost - gained > limit)
    return f"loses class {ruined[0]}" if len(ruined) else "allowed"


def judge(
    options: Mapping[tuple[str, ...], Group], correct: np.ndarray, labels: np.ndarray, tolerance: float
) -> list[Row]:
    """A row per option, from (options, N) flags of right answers. Exactly one row is "chosen"."""
    accuracy = correct.mean(1)
    best = correct[accuracy.argmax()]
    require_better_than_guessing(best, labels)
    verdicts = [verdict_on(right, best, labels, tolerance) for right in correct]
    orders = [group.order for group in options.values()]
    allowed = [position for position, verdict in enumerate(verdicts) if verdict == "allowed"]
    verdicts[max(allowed, key=lambda position: (orders[position], accuracy[position]))] = "chosen"
    return [Row(*fields) for fields in zip(options, orders, accuracy.tolist(), verdicts, strict=True)]
