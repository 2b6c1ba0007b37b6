"""Telling a change of colour from a change of what the images show, where there are no pairs."""

from enum import Enum, auto

import torch
from torch import Tensor

from edt_augment.families.base import Act, Stage
from edt_augment.fitting.colour.forms import Forms
from edt_augment.fitting.colour.links import Links, reverse
from edt_augment.fitting.colour.objectives import MatchedClouds
from edt_augment.fitting.contrast import Erasure
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.judge import Judge, Score, unchanged
from edt_augment.fitting.texture import separation, textures

# The links whose textures are compared, the images from each side, and the risk of a false alarm.
MOST_LINKS, MOST_IMAGES, CHANCE = 8, 256, 0.01
# The widest axes of a cell's spread are put down to the shares of what its images show. The rest are narrow.
WIDE = 3
# Gaps are in units of the images' own spread. A map *explains* the colours if it leaves this share of the gap
# on the narrow axes. Only a real change of colour lets it leave less than `EXACT`.
NARROW_LEFT, EXACT = 0.3, 0.015
# Shares differ if such a map leaves this gap on the wide axes, and this many times that on the narrow ones.
OTHER_SHARES, WIDE_TO_NARROW = 0.4, 9
# Between classes of EuroSAT, the squared gap in colour is up to about five times that in texture.
COLOUR_PER_TEXTURE = 25


class Content(Enum):
    ALIKE = auto()  # or it differs too little to account for the colours
    IN_OTHER_SHARES = auto()  # the same things in other amounts, and in other colours
    UNLIKE = auto()  # other scenes, and nothing to match them by

    def allows(self, stage: Stage) -> bool:
        """Whether a family of this stage can be learned. Other content would pass for light or sharpness."""
        return self is Content.ALIKE or (self is Content.IN_OTHER_SHARES and stage is Stage.CAMERA)


def compare_content(evidence: Evidence) -> Content:
    if evidence.exact or not len(evidence.matches):
        return Content.ALIKE
    unmatched = all(len(other) == 1 for other in evidence.factors if other is not evidence.factor)
    forms = Forms(evidence)
    clouds = forms.objective
    assert isinstance(clouds, MatchedClouds)
    texture = _texture_gaps(clouds.links)
    if not texture.any():
        return Content.ALIKE
    before = _gaps(clouds, unchanged)
    for fit in (forms.matrix, forms.curves):
        after = _gaps(clouds, fit())
        narrow, wide = _narrow(after), after[:, -WIDE:].square().sum(1).mean().sqrt()
        explained = narrow < NARROW_LEFT * _narrow(before)
        if wide < OTHER_SHARES:
            break
        if explained and wide > WIDE_TO_NARROW * narrow:
            return Content.IN_OTHER_SHARES
    colour = before.square().sum(1)
    suspect = ((colour + reverse(colour))[: len(texture)] / 2 < COLOUR_PER_TEXTURE * texture).any()
    return Content.UNLIKE if unmatched and suspect and not (explained and narrow < EXACT) else Content.ALIKE


def _texture_gaps(links: Links) -> Tensor:
    """The squared distance in texture across each of the first links, or 0 if chance could give it."""
    sides = [half[:MOST_LINKS] for half in links.rows(MOST_IMAGES).chunk(2)]
    images = links.evidence.images
    found = [
        separation(*(textures(images[rows.unique()]) for rows in link)) for link in zip(*sides, strict=True)
    ]
    return torch.tensor([gap if chance < CHANCE / len(found) else 0.0 for gap, chance in found])


@torch.no_grad()
def _gaps(clouds: MatchedClouds, act: Act) -> Tensor:
    clouds.adapt(act)
    return clouds.gaps(act)[..., 0]


def _narrow(gaps: Tensor) -> Tensor:
    return gaps[:, :-WIDE].square().mean().sqrt()


class SharedColourJudge(Judge):
    """Judges maps of colour between cells that show the same things in other shares.

    It leaves out the layout, and the axes of colour along which those shares move an image.
    """

    metric = "distance between shared colours"
    solved, negligible, poor, useless = 0.03, 0.02, 0.5, 0.7

    def __init__(self, evidence: Evidence) -> None:
        self.clouds = MatchedClouds(Links.of(evidence))
        self.erasure = Erasure(evidence)
        self.baseline = self._distance(unchanged)

    def score(self, act: Act, pointwise: bool = False) -> Score:
        return self.erasure.veto(act, self._distance(act), self.baseline)

    def _distance(self, act: Act) -> Score:
        gaps = _gaps(self.clouds, act)[:, :-WIDE]
        # Each axis has its own sampling noise, which a link shares with its reverse.
        influence = (2**0.5 * self.clouds.floor[:, 0] * gaps.sign() / gaps.numel()).flatten()
        return Score(float(gaps.abs().mean()), influence)
