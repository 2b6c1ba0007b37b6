"""Families in a row, for a factor that changes an image in several ways."""

from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from edt_augment.families.base import Family
from edt_augment.kernels.base import Kernel


class Chain(Family):
    """Each part acts in turn."""

    name = "chain"

    def __init__(self, parts: Sequence[Family]) -> None:
        super().__init__(parts[0].factor, parts[0].channels)
        self.links = nn.ModuleList(parts)
        self.stage = min(part.stage for part in parts)
        self.cue = max(part.cue for part in parts)
        self.pointwise = all(part.pointwise for part in parts)

    @staticmethod
    def of(parts: Iterable[Family]) -> Family:
        """Their chain, or the one part as it is."""
        first, *others = parts
        return Chain([first, *others]) if others else first

    @property
    def parts(self) -> tuple[Family, ...]:
        return tuple(self.links)  # type: ignore[arg-type]

    @property
    def form(self) -> str:
        return ", then ".join(part.form for part in self.parts)

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        return [kernel for part in self.parts for kernel in part.kernels(source, target, noise)]
