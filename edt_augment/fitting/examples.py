"""Images as a transform will meet them: real or generated, whole or cropped."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.data.holding_out import hold_out
from edt_augment.families import Family
from edt_augment.fitting.sampling import Sample
from edt_augment.model.actions import Actions
from edt_augment.model.reader import Reader

# The least share of the area that RandomResizedCrop keeps, and the usual most that RandomCrop pads a side.
LEAST_AREA = 0.08
PADDING = 0.125
ENOUGH_TO_MEASURE = 32


@dataclass(frozen=True)
class Examples:
    """(N, C, h, w) images with their (N, F) cells."""

    images: Tensor
    cells: Tensor

    @torch.no_grad()
    def features(self, reader: Reader) -> Tensor:
        return torch.cat([reader.features(batch.float()) for batch in self.images.split(256)])

    @torch.no_grad()
    def accuracy(self, reader: Reader, axis: int) -> float:
        return float((reader.classify(self.features(reader)).argmax(1) == self.cells[:, axis]).float().mean())

    def cropped(self, share: float) -> "Examples":
        """With this share of the images flipped and cropped, as is usual before a colour action."""
        images = self.images.clone()
        for batch in torch.randperm(len(images))[: round(share * len(images))].split(128):
            images[batch] = _crops(images[batch].float()).half()
        return Examples(images, self.cells)


def _crops(images: Tensor) -> Tensor:
    """A quarter are shifted over black padding, and the others are enlarged parts."""
    count = len(images)
    padded = torch.rand(count, 1) < 0.25
    sides = torch.empty(count, 1).uniform_(LEAST_AREA, 1).sqrt() * (torch.rand(count, 2) * 0.3 + 0.85)
    sides = torch.where(padded, 1, sides.clamp_max(1))
    shifts = (2 * torch.rand(count, 2) - 1) * torch.where(padded, 2 * PADDING, 1 - sides)
    maps = torch.cat([torch.diag_embed(sides * torch.randn(count, 2).sign()), shifts[..., None]], 2)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    smooth = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    # Large images stay sharp when a part of them is enlarged, and small ones do not.
    sharp = F.grid_sample(images, grid, mode="nearest", align_corners=False)
    return torch.where((padded | (torch.rand(count, 1) < 0.3))[..., None, None], sharp, smooth)


def split(sample: Sample, axes: Iterable[int]) -> tuple[Tensor, Tensor]:
    """Rows to train on, with every value of `axes`, and rows of other subjects if any can be spared."""
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    held = hold_out(sample.subjects.numpy(), 1 / 6, rng, codes=sample.cells[:, list(axes)].numpy())
    rows = torch.arange(len(held))
    return rows[~held], rows[held] if held.any() else rows


def allowance(held_out: Tensor) -> float:
    """How much to widen a region that was measured on these rows. A few do not show how far images stray."""
    return max(1, (ENOUGH_TO_MEASURE / len(held_out)) ** 0.5)


@torch.no_grad()
def filled(
    view: Tensor, cells: Tensor, rows: Tensor, families: Mapping[int, Family], count: int, real: float
) -> Examples:
    """`count` images drawn from `rows`. All but a share of `real` ones are moved to random cells."""
    actions, drawn = Actions(families, {}), rows[torch.randint(len(rows), (count,))]
    images, cells = view[drawn], cells[drawn]
    for batch in torch.arange(round(count * real), count).split(128):
        source = cells[batch]
        for axis, family in families.items():
            codes = family.factor.exact_codes
            cells[batch, axis] = torch.randint(codes.start, codes.stop, batch.shape)
        moved = actions(images[batch].float(), source, cells[batch], torch.rand(source.shape))
        # Users' images mostly have eight bits, which a dark value shows.
        images[batch] = ((moved * 255).round() / 255).half()
    return Examples(images, cells)
