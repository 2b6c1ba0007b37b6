"""Images as a transform will meet them: real or generated, whole or cropped."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.data.holding_out import hold_out
from edt_augment.families import Family
from edt_augment.fitting.batches import in_batches, in_eight_bits
from edt_augment.fitting.sampling import Sample
from edt_augment.kernels.detail import detail_features
from edt_augment.model.actions import Actions
from edt_augment.model.reader import Reader

# The least share of the area that RandomResizedCrop keeps, and the usual most that RandomCrop pads a side.
LEAST_AREA = 0.08
PADDING = 0.125
ENOUGH_TO_MEASURE = 32
OTHER_SIZES = (0.25, 0.5, 0.7, 1.5, 2.0, 3.5)


@dataclass(frozen=True)
class Examples:
    """(N, C, h, w) images with their (N, F) cells."""

    images: Tensor
    cells: Tensor

    def features(self, reader: Reader) -> Tensor:
        return in_batches(reader.features, self.images, size=_batch(reader))

    @torch.no_grad()
    def accuracy(self, reader: Reader, axis: int) -> float:
        return float((reader.classify(self.features(reader)).argmax(1) == self.cells[:, axis]).float().mean())

    def cropped(self, share: float) -> "Examples":
        """With this share of the images flipped and cropped, as is usual before a colour action."""
        images = self.images.clone()
        for batch in torch.randperm(len(images))[: round(share * len(images))].split(128):
            images[batch] = _crops(images[batch].float()).half()
        return Examples(images, self.cells)


@dataclass(frozen=True)
class PatchExamples(Examples):
    """For a reader of detail. `fine` holds the end of each example's features, which no weight affects."""

    fine: Tensor

    @classmethod
    def of(cls, examples: Examples, other_sizes: bool) -> "PatchExamples":
        """With `other_sizes`, some stand for images that were resized, or cut at the same scale."""
        rows, parts = torch.randperm(len(examples.images)), []
        for number, batch in enumerate(rows.tensor_split(min(len(rows), 8 * len(OTHER_SIZES)))):
            images, (turn, way) = examples.images[batch].float(), divmod(number, 8)
            zoom = OTHER_SIZES[turn] if other_sizes and way < 2 else 1.0
            images = resized(images, zoom) if other_sizes and way == 0 else images
            parts.append(F.pad(detail_features(images), (0, 1), value=math.log2(zoom)))
        return cls(examples.images[rows], examples.cells[rows], torch.cat(parts))

    def features(self, reader: Reader) -> Tensor:
        return torch.cat([in_batches(reader.coarse_features, self.images, size=_batch(reader)), self.fine], 1)


def _batch(reader: Reader) -> int:
    """Few enough images for their hinges to stay in the processor's cache."""
    return 256 if reader.follows else max(2**13 // reader.side**2, 1)


def resized(patches: Tensor, zoom: float) -> Tensor:
    """As a pipeline would resize 8-bit images. Of an enlarged patch, only the middle is kept."""
    height, width = (math.ceil(side / max(zoom, 1)) for side in patches.shape[2:])
    top, left = (patches.shape[2] - height) // 2, (patches.shape[3] - width) // 2
    size = [max(round(side * zoom), 1) for side in (height, width)]
    middles = patches[..., top : top + height, left : left + width]
    ways = zip(middles.tensor_split(2), ("bilinear", "bicubic"), strict=True)
    parts = [F.interpolate(part, size, mode=mode, antialias=True) for part, mode in ways]
    return in_eight_bits(torch.cat(parts).clamp(0, 1))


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
        images[batch] = in_eight_bits(moved).half()
    return Examples(images, cells)
