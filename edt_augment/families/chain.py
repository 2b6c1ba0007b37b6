"""Two families in a row, for a factor that changes an image in two ways."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from edt_augment.families.base import Family
from edt_augment.kernels.base import Kernel

if TYPE_CHECKING:
    from edt_augment.fitting.context import FitContext
    from edt_augment.fitting.evidence import Evidence


class Chain(Family):
    """Each part acts in turn. They are different rungs, which commute well enough to be fitted in turns."""

    name = "chain"

    def __init__(self, parts: Sequence[Family]) -> None:
        super().__init__(parts[0].factor, parts[0].channels)
        self.links = nn.ModuleList(parts)
        self.pointwise = all(part.pointwise for part in parts)
        self.varies = any(part.varies for part in parts)

    @classmethod
    def candidates(cls, evidence: "Evidence", context: "FitContext") -> Iterator[Family]:
        """Chains are not fitted from nothing: the ladder extends a family that left something over."""
        return iter(())

    def refit(self, evidence: "Evidence", context: "FitContext") -> Family:
        first, second = self.parts
        first = first.refit(without(second, evidence), context)
        return Chain([first, second.refit(without(first, evidence), context)])

    @property
    def parts(self) -> tuple[Family, ...]:
        return tuple(self.links)  # type: ignore[arg-type]

    @property
    def form(self) -> str:
        return ", then ".join(part.form for part in self.parts)

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        return [kernel for part in self.parts for kernel in part.kernels(source, target, noise)]


@torch.no_grad()
def without(family: Family, evidence: "Evidence") -> "Evidence":
    """The evidence with `family`'s part of the change undone: every image is moved to one value."""
    # The darkest outcome clips the fewest highlights.
    rows = torch.randint(len(evidence), (16,))
    probes, values = evidence.images[rows].float(), evidence.values[rows]
    options = torch.linspace(0, len(evidence.factor) - 1, min(len(evidence.factor), 16)).round().long()
    reference = options[len(options) // 2]
    if family.pointwise:
        peaks = [family(probes, values, option.expand(16)).pow(4).mean() for option in options]
        reference = options[torch.stack(peaks).argmin()]

    def moved(images: Tensor) -> Tensor:
        chunks = zip(images.split(256), evidence.values.split(256), strict=True)
        return torch.cat([family(x.float(), codes, reference.expand(len(x))).half() for x, codes in chunks])

    images = moved(evidence.images)
    same = evidence.points is evidence.images or not family.pointwise
    return replace(evidence, images=images, points=images if same else moved(evidence.points))
