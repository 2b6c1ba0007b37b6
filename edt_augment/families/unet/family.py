"""One conditioned U-Net for a factor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.families.base import Family, Stage
from edt_augment.families.unet.frames import FRAMES
from edt_augment.families.unet.kernel import UNetPass
from edt_augment.families.unet.network import UNet
from edt_augment.kernels.base import Kernel


class UNetFamily(Family):
    """Any change that a network can learn: a shape, a part's colour, a pose.

    Args:
        width: channels of the network's first stage.
        size: the height and width at which the network works, multiples of 8.
        frame: "image", or "object" for a window that follows the image's one object.
        moves: False if pixels are only repainted, and never moved.
    """

    name = "unet"
    cost = 200
    stage = Stage.CONTENT
    blends = False

    def __init__(
        self,
        factor: Factor,
        channels: int,
        width: int = 16,
        size: Sequence[int] = (32, 32),
        frame: str = "image",
        moves: bool = True,
    ) -> None:
        super().__init__(factor, channels, width=width, size=list(size), frame=frame, moves=moves)
        self.network = UNet(factor, channels, width).to(memory_format=torch.channels_last)

    @property
    def form(self) -> str:
        return "U-Net about the object" if self.settings["frame"] == "object" else "U-Net"

    def one_pass(self, source: Tensor, target: Tensor) -> UNetPass:
        height, width = self.settings["size"]
        frame = FRAMES[self.settings["frame"]]
        return UNetPass(self.network, source, target, (height, width), frame, self.settings["moves"])

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        if noise is None:
            return [self.one_pass(source, target)]
        # Unchanged images take a detour, or a classifier could tell them by their lack of artefacts.
        via = torch.where(source == target, self._detour(source, noise), target)
        return [self.one_pass(source, via), self.one_pass(via, target)]

    def _detour(self, source: Tensor, noise: Tensor) -> Tensor:
        """Another value to go to and come back from: a neighbour, where values have any, loses least."""
        count = len(self.factor)
        if self.factor.kind == "categorical":
            return (source + 1 + (noise * (count - 1)).long().clamp(max=count - 2)) % count
        step = torch.where(noise < 0.5, -1, 1)
        if self.factor.kind == "ordered":
            step = torch.where(source == 0, 1, torch.where(source == count - 1, -1, step))
        return (source + step) % count
