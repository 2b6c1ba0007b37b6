"""Two measures of how far a model goes by the domain. docs/checking.md says what they mean."""

from typing import NamedTuple

import numpy as np

from edt_augment.algebra import row_ids
from edt_augment.checking.cells import less_group_means

# A cell with fewer images says too little of its own spread.
FEWEST_IMAGES = 4
_STANDARD_ERRORS = 3
# Chance passes this many scatters about one time in ten.
_SCATTERS = 1.3
# The scatter of a pull where the cells are too few to show it.
_USUAL_SCATTER = 0.04
_SWEEPS = 200


class Estimate(NamedTuple):
    """
    Attributes:
        error: the standard error that comes from the choice of images.
        scatter: for a pull, the one that comes from the model, and that more images would not lower.
    """

    value: float
    error: float
    scatter: float = 0.0

    def bar(self, size: float) -> float:
        """What it must pass to be over `size`, and too far from 0 to be chance."""
        return max(size, _STANDARD_ERRORS * self.error, _SCATTERS * self.scatter)


class Outputs(NamedTuple):
    """For N images: their (N, classes) logits, whether the model was right, and their class and domain."""

    logits: np.ndarray
    right: np.ndarray
    classes: np.ndarray
    domains: np.ndarray

    def select(self, keep: np.ndarray) -> "Outputs":
        return Outputs(*(part[keep] for part in self))

    def joined(self, other: "Outputs") -> "Outputs":
        return Outputs(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def cells(self) -> np.ndarray:
        return row_ids(np.stack([self.classes, self.domains], 1))


def pull(outputs: Outputs, presence: np.ndarray) -> Estimate | None:
    """How much higher a class scores in a domain that had it in training than in one that lacked it.

    Only images of one class are compared, so classes that look alike make no difference. The unit is the
    usual lead of the top class over the others. None if no class has images in two such domains.
    """
    cells = outputs.cells
    enough = np.bincount(cells)[cells] >= FEWEST_IMAGES
    logits, _, classes, domains = outputs.select(enough)
    if not len(logits):
        return None
    scores = logits - logits.mean(1, keepdims=True)
    # A model is surer in some domains than in others, which is no sign of a shortcut.
    spread = scores.std(1, keepdims=True)
    scores = scores / (spread + spread.mean() + 1e-12)
    scores /= scores.max(1).mean() * len(presence) / (len(presence) - 1) + 1e-12
    held = (presence - presence.mean(0)).T[domains]
    scores, held = (less_group_means(each, classes) for each in (scores, held))
    if (slope := _slope((scores * held).sum(1), (held * held).sum(1))) is None:
        return None
    # Every model's scores shift from one domain to the next. The shifts that do not follow training show how
    # large a pull chance could give.
    cells = cells[enough]
    unexplained = scores - less_group_means(scores, cells) - slope.value * held
    shifts = (len(np.unique(cells)) - len(np.unique(classes))) * (len(presence) - 1)
    variance = (np.square(unexplained).sum() / np.square(held).sum() + _USUAL_SCATTER**2) / shifts
    return slope._replace(scatter=float(np.sqrt(variance)))


def drop(outputs: Outputs, strange: np.ndarray) -> Estimate | None:
    """How much lower accuracy is on the `strange` images, once each class's and domain's difficulty is known.

    None if the two cannot be told apart, as when all of a domain is strange.
    """
    if not len(strange):
        return None
    marks, right = (_interaction(each, outputs) for each in (strange, outputs.right))
    cells = outputs.cells
    # A few images that are all right do not make a cell certain.
    return _slope(-marks * right, marks**2, doubt=float(marks**2 @ (0.5 / np.bincount(cells)[cells])))


def seems_strange(outputs: Outputs) -> np.ndarray:
    """Where training is not known: the images of cells that do worse than their class and domain suggest.

    Each half of a cell is judged by the other, so that bad luck is not taken for a drop.
    """
    cells, surplus = outputs.cells, np.zeros(len(outputs.right))
    half = np.argsort(np.argsort(cells, kind="stable")) % 2 == 0
    for part in (half, ~half):
        if part.any():
            residuals = _interaction(outputs.right[part], outputs.select(part))
            surplus[~part] = np.bincount(cells[part], residuals, cells.max() + 1)[cells[~part]]
    return surplus < -1e-3


def _slope(products: np.ndarray, squares: np.ndarray, doubt: float = 0.0) -> Estimate | None:
    """Least squares through the origin, from each image's sums of x times y and of x squared."""
    if (total := squares.sum()) < 0.5:
        return None
    slope = products.sum() / total
    return Estimate(float(slope), float(np.sqrt(np.square(products - slope * squares).sum() + doubt) / total))


def _interaction(values: np.ndarray, outputs: Outputs) -> np.ndarray:
    """What is left of each image's value after a part for its class and a part for its domain."""
    left = values[:, None].astype(float)
    for _ in range(_SWEEPS):
        before, left = left, less_group_means(less_group_means(left, outputs.classes), outputs.domains)
        if np.abs(left - before).max() < 1e-6:
            break
    return left[:, 0]
