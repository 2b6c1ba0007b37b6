"""Lining up two photographs of one thing that are a pixel or two apart."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.fitting.evidence import Evidence

REACH = 2
# Two photographs of one view correlate at about 0.9, and unrelated small pictures at up to 0.4.
SHARED_EDGES = 0.55


def _edges(images: Tensor) -> Tensor:
    """Edge strength, which a change of colour or light leaves where it is."""
    across = F.pad(images.diff(dim=3).abs().mean(1), (0, 1))
    down = F.pad(images.diff(dim=2).abs().mean(1), (0, 0, 0, 1))
    edges = torch.stack([across, down], 1).sqrt()
    return edges - edges.mean((2, 3), keepdim=True)


def best_shifts(moving: Tensor, fixed: Tensor) -> Tensor:
    """(B, 2) rows and columns by which to shift each of `moving` so that its edges meet those of `fixed`."""
    # With a margin round both, a shift is an offset into the flattened image, and needs no copy.
    padded, edges = (F.pad(_edges(x.detach()), (REACH,) * 4).flatten(1) for x in (moving, fixed))
    width = fixed.shape[-1] + 2 * REACH
    margin = REACH * width + REACH
    inner = edges[:, margin:-margin].numpy()
    shifts = torch.cartesian_prod(*[torch.arange(-REACH, REACH + 1)] * 2)
    # Nearest first, so that a tie leaves the image where it is.
    shifts = shifts[shifts.abs().sum(1).argsort(stable=True)]
    agreement = [
        np.einsum("bn,bn->b", padded[:, start : start + inner.shape[1]].numpy(), inner)
        for start in (margin + shifts[:, 0] * width + shifts[:, 1]).tolist()
    ]
    return shifts[np.argmax(agreement, 0)]


def shifted(images: Tensor, shifts: Tensor) -> Tensor:
    """`images` moved by `best_shifts`, their borders repeated."""
    for dim, shift in zip((2, 3), shifts.unbind(1), strict=True):
        index = (torch.arange(images.shape[dim]) + shift[:, None]).clamp(0, images.shape[dim] - 1)
        images = images.gather(dim, index[:, None].unsqueeze(5 - dim).expand_as(images))
    return images


@dataclass(frozen=True)
class Pairs:
    """Images before and after an action, pixel for pixel, with their (B,) codes."""

    before: Tensor
    after: Tensor
    source: Tensor
    target: Tensor

    @classmethod
    def aligned(cls, evidence: Evidence) -> "Pairs":
        """Random pairs of the evidence's images."""
        first, second = evidence.draw_pairs(min(max(384, 24 * len(evidence.factor)), 1536))
        return cls.between(evidence, evidence.images, first, second)

    @classmethod
    def between(cls, evidence: Evidence, view: Tensor, first: Tensor, second: Tensor) -> "Pairs":
        """The pairs of these rows of `view`, the evidence's images or points."""
        shifts = best_shifts(evidence.images[second].float(), evidence.images[first].float())
        return cls(
            view[first], shifted(view[second], shifts), evidence.values[first], evidence.values[second]
        )

    def share_edges(self) -> bool:
        """Whether most pairs have their edges in the same places, as two pictures of one view do."""
        some = slice(None, None, len(self.source) // 64 + 1)
        before, after = (_edges(x[some].float()).flatten(1) for x in (self.before, self.after))
        flat = before.norm(dim=1) * after.norm(dim=1) < 1e-6
        return bool((flat | (F.cosine_similarity(before, after) > SHARED_EDGES)).float().mean() > 0.5)

    def draw(self, count: int) -> "Pairs":
        """A random batch."""
        rows = torch.randint(len(self.source), (count,))
        return Pairs(*(each.index_select(0, rows) for each in vars(self).values()))
