"""What a model's outputs say about one domain: a map of its accuracy, and a verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edt_augment.algebra import Factor
from edt_augment.checking import signs
from edt_augment.checking.cells import RARE, beats_chance, cell_counts, class_accuracy, presence
from edt_augment.checking.signs import Estimate, Outputs
from edt_augment.data.audit import MOST_LISTED_CELLS

# The least pull and the least drop that count as leaning.
PULL, DROP = 0.03, 0.2
# A generated image's flaws lower its own class's score, which alone gives a pull of up to about a tenth.
GENERATED_PULL = 0.15
# A model is cleared only if its drop on real images is surely under this.
HARMLESS_DROP = 0.15


@dataclass(frozen=True, eq=False)
class Finding:
    """
    Attributes:
        training: (classes, domains) the images that the model was trained on; None if that is not known.
        real, generated: the model's outputs. No cell has both.
    """

    label: Factor
    domain: Factor
    training: np.ndarray | None
    real: Outputs
    generated: Outputs

    @cached_property
    def real_images(self) -> np.ndarray:
        return self._count(self.real)

    @cached_property
    def images(self) -> np.ndarray:
        """(classes, domains) real or generated."""
        return self.real_images + self._count(self.generated)

    @cached_property
    def accuracy(self) -> np.ndarray:
        """(classes, domains), with NaN where there is no image."""
        both = self.real.joined(self.generated)
        return self._count(both.select(both.right)) / np.where(self.images, self.images, np.nan)

    @cached_property
    def untested(self) -> int:
        """The cells with too few real images to say how the model does there."""
        return int((self.real_images < signs.FEWEST_IMAGES).sum())

    def _count(self, outputs: Outputs) -> np.ndarray:
        return cell_counts(outputs.classes, outputs.domains, (len(self.label), len(self.domain)))

    @cached_property
    def _presence(self) -> np.ndarray:
        # Images that were held out from training mostly come in its proportions.
        return presence(self.real_images if self.training is None else self.training)

    @cached_property
    def _knows_rare_cells(self) -> bool:
        return self.training is not None and bool((self._presence[:, self.training.any(0)] < RARE).any())

    def _is_rare(self, outputs: Outputs) -> np.ndarray:
        return self._presence[outputs.classes, outputs.domains] < RARE

    @cached_property
    def _strange(self) -> np.ndarray:
        """The real images on which a shortcut would fail."""
        return self._is_rare(self.real) if self._knows_rare_cells else signs.seems_strange(self.real)

    @cached_property
    def works(self) -> bool:
        """False if the model fails even where it should be at home, as it does when it is fed wrongly."""
        home = self.real.select(~self._strange)
        if not len(home.right):
            home = self.generated.select(~self._is_rare(self.generated))
        return not len(home.right) or beats_chance(home.right, home.classes, len(self.label))

    @cached_property
    def pull(self) -> Estimate | None:
        return self._pull(self.real)

    @cached_property
    def drop(self) -> Estimate | None:
        return signs.drop(self.real, self._strange)

    @cached_property
    def generated_pull(self) -> Estimate | None:
        return self._pull(self.real.joined(self.generated)) if len(self.generated.right) else None

    def _pull(self, outputs: Outputs) -> Estimate | None:
        # A new site lowers the true class's score too, for another reason.
        return signs.pull(outputs.select(self._presence.sum(0)[outputs.domains] > 0), self._presence)

    @cached_property
    def generated_drop(self) -> Estimate | None:
        both = self.real.select(~self._is_rare(self.real)).joined(self.generated)
        return signs.drop(both, self._is_rare(both))

    @cached_property
    def leans(self) -> bool | None:
        """True if any sign shows. False only on real images of every cell; otherwise None."""
        if not self.works:
            return None
        if _reaches(self.drop, DROP) or (_reaches(self.pull, PULL) and _reaches(self.drop, 0)):
            return True
        # No drop at all is found where every cell does equally well.
        drop = self.drop or Estimate(0, 0)
        if not self.untested and drop.value + 2 * drop.error < HARMLESS_DROP:
            return False
        return True if _reaches(self.pull, PULL) or self._fails_on_generated else None

    @property
    def _fails_on_generated(self) -> bool:
        """Flaws of generated images cost accuracy too, but hardly favour the domain's own classes."""
        return _reaches(self.generated_drop, DROP) and _reaches(self.generated_pull, GENERATED_PULL)

    @property
    def verdict(self) -> str:
        name = self.domain.name
        if not self.works:
            return f"Nothing can be said of {name}: the model does little better than chance on these images."
        if self.leans:
            return f"The model leans on {name}."
        if self.leans is False:
            return f"The model does not lean on {name}, going by real images of every cell."
        if self.untested:
            shown = "No sign was found" if self.pull or self.generated_pull else "These images cannot show"
            return (
                f"{shown} that the model leans on {name}. It is not cleared: {self.untested:,} of "
                f"{self.images.size:,} cells have no real images, or too few."
            )
        return f"It is unclear whether the model leans on {name}. More real images in each cell would tell."

    @property
    def evidence(self) -> list[str]:
        """The figures behind the verdict, as sentences."""
        if not self.works:
            return [
                "Check the checkpoint, --classes, --size, --mean and --std (classes= and so on in Python). "
                "If they are right, add images of the cells that it was trained on."
            ]
        lines, name = [], self.domain.name
        if self.pull:
            lines.append(
                f"On real images, a class scores {'higher' if self.pull.value >= 0 else 'lower'} where "
                f"training had it with that {name} than where it did not, by {abs(self.pull.value):.1%} "
                f"± {2 * self.pull.error:.1%} of the top class's lead. For this model, "
                f"{self.pull.bar(PULL):.1%} higher is a sign."
            )
        if self.leans and not (_reaches(self.drop, 0) or self._fails_on_generated):
            lines.append(
                "That is the only sign, and a sound model sometimes shows it too. A few real images of the "
                "missing cells would settle it."
            )
        lines += self._real_accuracies()
        if len(self.generated.right):
            lines.append(
                f"On generated images it gets {_mean_of_cells(self.generated):.0%} right. They can expose a "
                "shortcut, but cannot clear a model: accuracy on real ones may be far lower."
            )
        tested = np.where(self.real_images >= signs.FEWEST_IMAGES, self.accuracy, np.inf)
        row, column = np.unravel_index(tested.argmin(), tested.shape)
        if tested[row, column] < 1:
            lines.append(
                f"Its weakest cell with real images is {self.label.values[row]}, {self.domain.values[column]}"
                f": {tested[row, column]:.0%} of {self.real_images[row, column]:,}."
            )
        return lines

    def _real_accuracies(self) -> list[str]:
        if self._knows_rare_cells:
            places = "in the cells that training had", "in those that it lacked or hardly had"
        elif _reaches(self.drop, 0):
            places = "in some cells", "in others of the same classes and domains"
        else:
            return [f"On real images it gets {_mean_of_cells(self.real):.0%} right."]
        if self._strange.all():
            return [
                f"On real images, all of cells that training lacked, it gets {_mean_of_cells(self.real):.0%}."
            ]
        parts = [
            f"{_mean_of_cells(self.real.select(keep)):.0%} right {place}"
            for keep, place in zip((~self._strange, self._strange), places, strict=True)
            if keep.any()
        ]
        return [f"On real images it gets {', and '.join(parts)}."]

    def as_json(self) -> dict[str, Any]:
        estimates = {
            name: getattr(self, name) for name in ("pull", "drop", "generated_pull", "generated_drop")
        }
        # Cells with images first, in case there are too many to list.
        listed = np.sort(np.argsort(self.images.ravel() == 0, kind="stable")[:MOST_LISTED_CELLS])
        return {
            "leans": self.leans,
            "verdict": self.verdict,
            "evidence": self.evidence,
            **{name: each and each._asdict() for name, each in estimates.items()},
            "untested_cells": self.untested,
            "cells": [self._cell_json(*divmod(place, len(self.domain))) for place in listed.tolist()],
        }

    def _cell_json(self, row: int, column: int) -> dict[str, Any]:
        images = int(self.images[row, column])
        return {
            "cell": {self.label.name: self.label.values[row], self.domain.name: self.domain.values[column]},
            "source": "real" if self.real_images[row, column] else "generated" if images else None,
            "images": images,
            "accuracy": float(self.accuracy[row, column]) if images else None,
            "training_images": None if self.training is None else int(self.training[row, column]),
        }


def _reaches(estimate: Estimate | None, size: float) -> bool:
    return estimate is not None and estimate.value > estimate.bar(size)


def _mean_of_cells(outputs: Outputs) -> float:
    return class_accuracy(outputs.right, outputs.cells)
