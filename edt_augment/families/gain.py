"""Actions that multiply an image by a smooth field: direction of light, vignetting."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.algebra import Factor
from edt_augment.families.base import EVERY_VALUE, Family, Rows
from edt_augment.fitting.alignment import Pairs
from edt_augment.fitting.context import FitContext
from edt_augment.fitting.descent import descend
from edt_augment.fitting.evidence import Evidence
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.gain import Gain

FIELD_SIDE = 32
QUANTILES = 6


class GainFamily(Family):
    """Each value has a smooth log-gain field; an action divides by one field and multiplies by another.

    Args:
        detailed: whether the log field may be more than a quadratic.
        offset: whether each value also adds a constant, such as haze or a black level.
    """

    name = "gain"
    pointwise = True
    varies = False

    def __init__(
        self, factor: Factor, channels: int, *, detailed: bool = False, offset: bool = False
    ) -> None:
        super().__init__(factor, channels, detailed=detailed, offset=offset)
        self.log_fields = nn.Parameter(torch.zeros(len(factor), 1, FIELD_SIDE, FIELD_SIDE))
        self.offsets = nn.Parameter(torch.zeros(len(factor))) if offset else None

    @classmethod
    def candidates(cls, evidence: Evidence, context: FitContext) -> Iterator[Family]:
        pairs = _pairs(evidence)
        for detailed, offset in ((False, False), (True, False), (True, True)):
            yield cls(evidence.factor, evidence.channels, detailed=detailed, offset=offset)._fit(pairs)

    def refit(self, evidence: Evidence, context: FitContext) -> Family:
        return GainFamily(self.factor, self.channels, **self.settings)._fit(_pairs(evidence))

    @property
    def form(self) -> str:
        return ("gain field" if self.settings["detailed"] else "gain gradient") + (
            " and offset" * self.settings["offset"]
        )

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        offsets = (
            None if self.offsets is None else torch.stack([self.offsets[source], self.offsets[target]], 1)
        )
        return [Gain((self.log_fields[target] - self.log_fields[source]).exp(), offsets)]

    def _fit(self, pairs: Pairs) -> "GainFamily":
        values = len(self.factor)
        basis = _basis(self.settings["detailed"])
        weights = torch.zeros(values, len(basis), requires_grad=True)
        offsets = torch.zeros(values, requires_grad=True)

        def state(rows: Rows) -> dict[str, Tensor]:
            fields = {"log_fields": (weights[rows] @ basis).view(-1, 1, FIELD_SIDE, FIELD_SIDE)}
            return fields if self.offsets is None else fields | {"offsets": 0.2 * offsets[rows]}

        def loss() -> Tensor:
            batch = pairs.draw(40)
            moved = self.acting_with(state)(batch.before, batch.source, batch.target)
            # Keeps the field flat where the images are black and say nothing.
            return F.l1_loss(moved, batch.after) + 2e-4 * weights.square().sum() / values

        descend([weights, offsets], loss, steps=min(200 + 10 * values, 2000), rate=0.05)
        self.load_state_dict(state(EVERY_VALUE))
        return self


def _basis(detailed: bool) -> Tensor:
    """(K, FIELD_SIDE ** 2) fields: the quadratics, then bumps that get narrower and fainter."""
    y, x = torch.cartesian_prod(*[(torch.arange(FIELD_SIDE) + 0.5) * 2 / FIELD_SIDE - 1] * 2).unbind(1)
    fields = [torch.stack([torch.ones_like(x), x, y, x * x - 1 / 3, x * y, y * y - 1 / 3])]
    for side, strength in ((4, 0.7), (7, 0.35), (13, 0.15)) if detailed else ():
        knots = torch.eye(side * side).view(-1, 1, side, side)
        fields.append(
            strength * F.interpolate(knots, FIELD_SIDE, mode="bicubic", align_corners=True).flatten(1)
        )
    return torch.cat(fields)


def _shrunk(images: Tensor, side: int) -> Tensor:
    return F.adaptive_avg_pool2d(images.float(), (min(side, images.shape[2]), min(side, images.shape[3])))


def _pairs(evidence: Evidence) -> Pairs:
    if evidence.exact:
        pairs = Pairs.aligned(evidence, evidence.images)
        return Pairs(
            _shrunk(pairs.before, FIELD_SIDE), _shrunk(pairs.after, FIELD_SIDE), pairs.source, pairs.target
        )
    # A gain keeps the order of the images at each pixel, so two cells' quantiles there are exact pairs.
    shares = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    quantiles = torch.stack(
        [_shrunk(evidence.images[rows], 16).quantile(shares, dim=0) for rows in evidence.bags]
    )
    first, second = evidence.draw_matches(4096).unbind(1)
    which = torch.randint(QUANTILES, first.shape)
    values = evidence.bag_values
    return Pairs(quantiles[first, which], quantiles[second, which], values[first], values[second])
