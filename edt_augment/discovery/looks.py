"""Looks that are tied to the class, found in images that have no domain."""

from typing import Any

import numpy as np
import torch

from edt_augment._support.errors import EdtError, warn_of
from edt_augment._support.progress import Progress, silent
from edt_augment.algebra import even_sample
from edt_augment.data import ImageSource, named_column, open_images
from edt_augment.discovery.encoder import Encoder, EncoderName
from edt_augment.discovery.merging import Groups, is_tied, merge_modes
from edt_augment.discovery.mixture import Mixture, settle
from edt_augment.discovery.modes import find_modes
from edt_augment.discovery.space import SAMPLE, Space

NONE_FOUND = "none found"
_ROUNDS = 8
# With fewer sampled images of a class than this, its cells would all be too small to count.
_IMAGES_PER_CLASS = 40


def discover(
    images: Any,
    labels: Any,
    *,
    encoder: EncoderName = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: Progress = silent,
) -> list[str]:
    """Name each image's look, for use as its domain: "look-1", "look-2" and so on, the commonest first.

    If no looks are tied to the class, every name is "none found". An `EdtWarning` says what was found.

    Args:
        images: an (N, H, W[, C]) array, an (N, C, H, W) tensor, a list of paths or a map-style Dataset.
        labels: each image's class, or None where it has none.
        encoder: a pretrained timm model's name, or its folder. By default, built-in statistics.
        seed: on a CPU, the same seed gives the same names.
        device: where a pretrained encoder runs.
        progress: called with a task's description, the steps done and the steps in all.
    """
    source, classes = open_images(images), named_column("labels", {"labels": labels}).codes
    if len(classes) != len(source):
        raise EdtError(
            f"There are {len(source):,} images but {len(classes):,} labels. Give one for each image."
        )
    looks = Looks(source, np.arange(len(source)), classes, Encoder(encoder, device), seed, progress)
    warn_of([looks.verdict])
    return [looks.names[code] for code in looks.codes] if looks.names else [NONE_FOUND] * len(source)


def find_looks(
    features: np.ndarray, classes: np.ndarray, rng: np.random.Generator, *, plain: bool = False
) -> Groups:
    """Groups that span classes and are linked by them, whether or not they are tied to the class."""
    groups = merge_modes(features, classes, find_modes(features, classes, rng), plain=plain)
    if len(groups) == 1:
        return groups
    # An early cut may have passed through a look, which the mixture mends.
    _, shares = settle(features, classes, groups.members, np.ones(len(features), bool), _ROUNDS)
    return merge_modes(features, classes, shares.argmax(1), plain=plain)


class Looks:
    """The looks of some rows of `source`, whose (N,) `classes` are codes or -1.

    Args:
        hidden: seek looks that are plainly apart, whether or not they are tied to the class.

    Attributes:
        names: one for each look; empty if none was found.
        codes: (N,) each row's look.
        verdict: a sentence or two for the user.
    """

    def __init__(
        self,
        source: ImageSource,
        rows: np.ndarray,
        classes: np.ndarray,
        encoder: Encoder,
        seed: int = 0,
        progress: Progress = silent,
        *,
        hidden: bool = False,
    ) -> None:
        present = np.unique(classes[classes >= 0])
        if len(present) < 2:
            raise EdtError(
                "Looks are found by their tie to the class, so give images of at least two classes."
            )
        rng = np.random.default_rng(seed)
        chosen = [-1, *rng.permutation(present)[: SAMPLE // _IMAGES_PER_CLASS]]
        places = np.flatnonzero(np.isin(classes, chosen))
        places = places[even_sample(classes[places], SAMPLE, rng)]
        # Each class's place among the chosen ones. The last entry, for any other, stays -1.
        self._classes = np.full(present[-1] + 2, -1)
        self._classes[chosen[1:]] = np.arange(len(chosen) - 1)
        self._space = Space(source, rows[places], encoder, progress)
        features, sampled = self._space.sample, self._classes[classes[places]]

        groups = find_looks(features, sampled, rng, plain=hidden)
        self.names: list[str] = []
        self.codes = np.zeros(len(rows), np.int64)
        method = f"Images were compared by {encoder.description}."
        if len(groups) == 1 or not (hidden or is_tied(groups.cells)):
            reason = (
                "the images do not fall into groups that span classes"
                if len(groups) == 1
                else f"the images fall into {len(groups)} groups, but these tell little of the class"
            )
            self.verdict = f"Looks tied to the class: {NONE_FOUND}, as {reason}. {method}"
            return

        self._mixture = Mixture(features, sampled, groups.members)
        # A few strays would make a missing cell pass for a seen one.
        self._mixture.cells *= groups.held
        self._ranks = np.arange(len(groups))
        others = np.setdiff1d(np.arange(len(rows)), places)
        self.codes[places] = self._mixture.shares(features, sampled).argmax(1)
        self.codes[others] = self.read(source, rows[others], classes[others], progress)
        self._ranks = np.argsort(np.argsort(-np.bincount(self.codes, minlength=len(groups)), kind="stable"))
        self.codes = self._ranks[self.codes]
        self.names = [f"look-{number + 1}" for number in range(len(groups))]
        self.verdict = (
            f"Found {len(groups)} looks that are tied to the class. They are model-labelled. {method}"
        )

    def read(
        self,
        source: ImageSource,
        rows: np.ndarray,
        classes: np.ndarray | None = None,
        progress: Progress = silent,
    ) -> np.ndarray:
        """(N,) the looks of other images, from which nothing is learned. Give no classes for test images."""
        known = np.full(len(rows), -1) if classes is None else self._classes[classes]
        codes = np.empty(len(rows), np.int64)
        for part, features in self._space.parts(source, rows, progress):
            codes[part] = self._ranks[self._mixture.shares(features, known[part]).argmax(1)]
        return codes
