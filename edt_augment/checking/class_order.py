"""Which of a model's outputs stands for which class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edt_augment._support.errors import EdtError, listing
from edt_augment.algebra import Factor, Value, value_key
from edt_augment.checking.cells import cell_counts, class_accuracy
from edt_augment.data.targets import class_numbers

_ASK = "List the classes in the order of its outputs, with --classes a,b,c (classes= in Python)."
# Another order is proposed only if the classes that it moves are then mostly right.
_CONVINCING = 0.6


def likely_orders(
    label: Factor, outputs: int, classes: Sequence[Value] | None, model: Any
) -> list[np.ndarray]:
    """The ways in which a script would number the classes. Each gives an output for each code."""
    if classes is not None:
        return [_given_order(label, outputs, classes)]
    orders: list[Any] = []
    names = (getattr(model, "pretrained_cfg", None) or {}).get("label_names") or ()
    if len(names) == outputs and {*map(value_key, label.values)} <= {*map(value_key, names)}:
        return [_given_order(label, outputs, names)]
    numbers = class_numbers(label)
    are_numbers = all(number in label for number in numbers)
    if are_numbers and 0 <= min(numbers) <= max(numbers) < outputs:
        orders.append(numbers)
    if outputs == len(label):
        # ImageFolder and scikit-learn sort names as text, so that 10 comes before 2.
        orders += [range(outputs), np.argsort(np.argsort([str(value) for value in label.values]))]
    if not orders:
        raise EdtError(
            f"The model has {outputs:,} outputs, but {label.name!r} has {len(label):,} values: "
            f"{listing(label.values)}. Check the checkpoint and the label. {_ASK}"
        )
    return [np.array(order) for order in dict.fromkeys(map(tuple, orders))]


def _given_order(label: Factor, outputs: int, classes: Sequence[Value]) -> np.ndarray:
    if len(classes) != outputs:
        raise EdtError(f"The model has {outputs:,} outputs, but {len(classes):,} classes are named. {_ASK}")
    known = Factor("classes", tuple(classes))
    if lacking := [value for value in label.values if value not in known]:
        raise EdtError(f"The classes that are named lack {listing(lacking)}, of {label.name!r}. {_ASK}")
    return np.array([known.code(value) for value in label.values])


def best_order(orders: Sequence[np.ndarray], logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The first of `orders`, unless another is right plainly more often."""
    first, *_ = hits = [logits.argmax(1) == order[classes] for order in orders]
    best = int(np.argmax(np.sum(hits, 1)))
    return orders[best if _is_better(hits[best], first) else 0]


def doubt_of(order: np.ndarray, label: Factor, logits: np.ndarray, classes: np.ndarray) -> str | None:
    """A message, if some other order would explain the model's answers far better."""
    from scipy.optimize import linear_sum_assignment

    answers = logits.argmax(1)
    used = np.union1d(order, answers)
    if len(label) * len(used) > 10**6:
        return None
    votes = cell_counts(classes, np.searchsorted(used, answers), (len(label), len(used))).astype(float)
    # Where the images do not say, a class keeps its place.
    votes[np.arange(len(label)), np.searchsorted(used, order)] += 0.5
    other = used[linear_sum_assignment(votes, maximize=True)[1]]
    moved = (other != order)[classes]
    now, then = (answers[moved] == each[classes[moved]] for each in (order, other))
    if not _is_better(then, now) or class_accuracy(then, classes[moved]) < _CONVINCING:
        return None
    return (
        f"The model's outputs seem to be in another order: {listing(names_in(other, label, logits.shape[1]))}"
        f" would get {then.mean():.0%} of the classes that it moves right, against {now.mean():.0%}."
    )


def require_order(order: np.ndarray, label: Factor, logits: np.ndarray, classes: np.ndarray) -> None:
    """The better order is not simply taken, since a shortcut can also swap two classes."""
    if doubt := doubt_of(order, label, logits, classes):
        raise EdtError(f"{doubt} {_ASK}")


def names_in(order: np.ndarray, label: Factor, outputs: int) -> list[Value | None]:
    """The class of each output; None for one that the label does not have."""
    by_output = dict(zip(order.tolist(), label.values, strict=True))
    return [by_output.get(output) for output in range(outputs)]


def _is_better(hits: np.ndarray, others: np.ndarray) -> bool:
    gains, losses = (hits & ~others).sum(), (others & ~hits).sum()
    return bool(gains - losses > 3 * np.sqrt(gains + losses))
