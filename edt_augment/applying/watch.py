"""Noticing that a stream of images is not what the augmenter was fitted on, and saying why."""

import math
import random
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edt_augment._support.errors import EdtError, warn_of
from edt_augment._support.formats import OVERSHOOT, to_array
from edt_augment.model.appearance import Appearance, profile

# A mistake is plain once this many images speak for it, and this many times as many as speak against it.
WITNESSES, ODDS = 24, 4
# An odd image speaks for a mistake if undoing that brings it this near to an ellipsoid's centre.
WELL_INSIDE = 0.75
# Jitter takes each image its own way: the mean cosine between one's direction and the next's is below this.
SCATTERED = 0.5
# The gap between looks grows to this many images. While looks are few, an odd image shortens it.
LONGEST_GAP, FEW_LOOKS = 1024, 160
# Looking makes the host wait for a GPU, so there only the start of a stream is watched.
IMAGES_ON_DEVICE = 256
# The means and standard deviations that are usual in Normalize.
NORMALISATIONS = np.array([[[0.5] * 3, [0.5] * 3], [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]])

_UNLIKE = "The images are unlike those that the augmenter was fitted on."
_DIM = "They look divided by 255 twice. Scale them to [0, 1] only once."
_REVERSED = (
    "Red and blue look exchanged. Pass channel_order='bgr' for arrays from cv2.imread, and leave it out for "
    "images in the order of the fit."
)
_NORMALISED = "They look normalised. Put this transform before Normalize."
_JITTERED = "Their colours vary far more. Put this transform before ColorJitter and the like."


class Watch:
    """Looks at some images of a stream, ever more rarely, and raises once they plainly show a mistake.

    The counts cover the whole stream, so a late run of odd images is outweighed by the earlier ones.

    Args:
        appearance: None to look at nothing.
        bgr: whether the images are meant to be in OpenCV's order.

    Attributes:
        wait: the images to pass over before the next `look`. The caller counts it down, which saves a call.
    """

    def __init__(self, appearance: Appearance | None, bgr: bool) -> None:
        self._appearance, self._bgr = appearance, bgr
        self.wait = 0 if appearance else math.inf
        self._gap, self._on_device = 1.0, 0
        # Uneven gaps, or a short data set could show the same image at every look.
        self._random = random.Random(0)
        self._normalisations = []
        if appearance:
            # Only bright images stay in range when they are normalised. The applier refuses all others.
            darkest = np.median(appearance.centres[:, 0] ** 2, 0)
            for mean, std in NORMALISATIONS if len(darkest) == 3 else [(0.5, 0.5)]:
                if ((darkest - mean) / std).min() > -OVERSHOOT:
                    self._normalisations.append((mean, std))
        self._forget()

    def _forget(self) -> None:
        self._looks = self._odd = 0
        self._for: Counter[str] = Counter()
        self._against: Counter[str] = Counter()
        self._direction, self._cosines = np.zeros(1), 0.0

    def see_batch(self, images: Tensor, frames: int = 1) -> None:
        """Count each run of `frames` in (B, C, H, W) `images`, and look at those whose turn it is."""
        if torch.compiler.is_compiling() or images.is_meta:
            return
        if self._on_device >= IMAGES_ON_DEVICE and not images.is_cpu:
            return
        count, passed = len(images) // frames, 0
        self._on_device += 0 if images.is_cpu else count
        while passed + self.wait < count:
            passed += int(self.wait) + 1
            self.look(images[(passed - 1) * frames].detach().cpu())
        self.wait -= count - passed

    def look(self, image: Any) -> None:
        assert self._appearance is not None
        array, channels = to_array(image), self._appearance.centres.shape[2]
        # Too few channels are for the applier to refuse.
        colours = profile(array[..., :channels]) if array.shape[2] >= channels else None
        order, floats = -1 if self._bgr else 1, array.dtype.kind == "f"
        odd = colours is not None and self._count(self._appearance, colours[:, ::order], floats)
        self._gap = min(max(self._gap * (0.5 if odd and self._looks < FEW_LOOKS else 1.25), 1), LONGEST_GAP)
        self.wait = int((self._gap - 1) * self._random.uniform(0.5, 1.5))
        if odd:
            self._judge()

    def _count(self, appearance: Appearance, colours: np.ndarray, floats: bool) -> bool:
        """Note what one image's profile speaks for and against. Returns whether it is odd."""
        self._looks += 1
        if colours.max() < appearance.dimmest:
            self._odd += 1
            self._for[_DIM] += 1
            return True
        self._against[_DIM] += 1
        undone = [colours * std + mean for mean, std in self._normalisations if floats]
        distances = appearance.distances(np.stack([colours, colours[:, ::-1], *undone]))
        as_given, reversed_, *unnormalised = distances.min(0).tolist()
        if_undone = {_NORMALISED: min(unnormalised, default=math.inf)}
        if colours.shape[1] == 3:
            if_undone[_REVERSED] = reversed_
        if as_given <= 1:
            self._against.update(cause for cause, distance in if_undone.items() if distance > 1)
            return False
        self._odd += 1
        self._for.update(cause for cause, distance in if_undone.items() if distance < WELL_INSIDE)
        away = np.sqrt(colours) - appearance.centres[distances[:, 0].argmin()]
        previous, self._direction = self._direction, away / np.linalg.norm(away)
        self._cosines += float(np.sum(previous * self._direction))
        return True

    def _judge(self) -> None:
        for cause, count in self._for.most_common():
            if count >= max(WITNESSES, self._odd / 2, ODDS * self._against[cause]):
                self._refuse(cause)
        if self._odd >= max(2 * WITNESSES, self._looks / 2):
            if self._cosines < SCATTERED * self._odd:
                self._refuse(_JITTERED)
            if self._odd == 2 * WITNESSES:
                warn_of([f"{_UNLIKE} Those that it cannot read are left alone."])

    def _refuse(self, advice: str) -> None:
        self._forget()
        raise EdtError(f"{_UNLIKE} {advice}")
