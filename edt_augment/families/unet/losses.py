"""The augmenter's losses: ℓ0 for the action, ℓ1 for composition and ℓ2 for commutation.

They take (B, C, H, W) images and (B,) codes, and give one number for each image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.algebra import Factor
from edt_augment.families.base import Family
from edt_augment.families.unet.family import UNetFamily

# Takes two (U, K, C, H, W) tensors, U comparisons of K images with K others, and gives (U,).
Distance = Callable[[Tensor, Tensor], Tensor]
LONGEST_WALK = 5
NEAR_ENOUGH = 0.04


@dataclass(frozen=True)
class LossWeights:
    l0: float = 1.0
    l1: float = 0.25
    l2: float = 0.5


class FamiliesByAxis(Protocol):
    axes: tuple[int, ...]

    def family(self, axis: int) -> Family: ...


class Move(NamedTuple):
    """An action of some factor on each image of a batch."""

    family: Family
    source: Tensor
    target: Tensor


def pyramid(images: Tensor) -> list[Tensor]:
    """(N, C, H, W) images, and smaller copies in which a far-off shape already overlaps its target."""
    levels = [images]
    while min(levels[-1].shape[2:]) >= 16:
        levels.append(F.avg_pool2d(levels[-1], 4))
    return levels


def over_levels(errors: Sequence[Tensor], comparisons: int) -> Tensor:
    """The full-size level counts as much as all the smaller ones."""
    finest, *coarser = (error.reshape(comparisons, -1).mean(1) for error in errors)
    return (finest + torch.stack(coarser).mean(0)) / 2 if coarser else finest


def l1(made: Tensor, real: Tensor) -> Tensor:
    """Absolute error, rounded off near 0: or nearly right pixels would drown the wrong ones' gradient."""
    levels = pyramid((made - real).flatten(0, 1))
    errors = [F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none", beta=NEAR_ENOUGH) for x in levels]
    return over_levels(errors, len(made))


def other_values(factor: Factor, values: Tensor) -> Tensor:
    """A random code other than each of `values`."""
    return (values + torch.randint(1, len(factor), values.shape).to(values.device)) % len(factor)


def draw_walks(factor: Factor, start: Tensor) -> Tensor:
    """(B, L) codes from `start` on, for one of the laws: an inverse, a product, single steps or a cycle."""
    law, count = torch.rand(()).item(), len(factor)
    if law < 0.8 or count == 2:
        middle = other_values(factor, start)
        return torch.stack([start, middle, start if law < 0.4 else other_values(factor, middle)], 1)
    steps = torch.arange(min(count, LONGEST_WALK) + 1, device=start.device)
    direction = (2 * torch.randint(2, (len(start), 1)) - 1).to(start.device)
    if factor.kind == "ordered":
        return (start[:, None] + direction * steps).clamp(0, count - 1)
    strides = steps if law < 0.9 else steps * count // steps[-1]
    return (start[:, None] + direction * strides) % count


def action_loss(
    family: Family, images: Tensor, source: Tensor, target: Tensor, real: Tensor, distance: Distance = l1
) -> Tensor:
    """ℓ0 for exact pairs: the action gives the `real` images."""
    return distance(family(images, source, target)[:, None], real[:, None])


def composition_loss(family: Family, images: Tensor, walks: Tensor, distance: Distance = l1) -> Tensor:
    """ℓ1: going through each walk's values in turn equals going straight to its end."""
    walked = images
    for source, target in zip(walks.T[:-1], walks.T[1:], strict=True):
        walked = family(walked, source, target)
    return distance(walked[:, None], family(images, walks[:, 0], walks[:, -1])[:, None])


def commutation_loss(
    move: Move, others: Sequence[Move], images: Tensor, real: Tensor | None = None, distance: Distance = l1
) -> Tensor:
    """ℓ2: `move` after the `others` equals `move` before them. Only `move`'s family learns from it.

    Args:
        real: the true outcome of `move`, where an exact pair shows it; it stands in for the generated one.
    """
    with torch.no_grad():
        both = torch.cat([images, move.family(images, move.source, move.target) if real is None else real])
        for other in others:
            both = other.family(both, other.source.repeat(2), other.target.repeat(2))
    before, after = both.chunk(2)
    return action_loss(move.family, before, move.source, move.target, after, distance)


def augmenter_loss(
    actions: FamiliesByAxis,
    images: Tensor,
    cells: Tensor,
    partners: tuple[Tensor, Tensor] | None = None,
    settings: LossWeights = LossWeights(),
) -> Tensor:
    """The weighted losses of an augmenter's U-Nets on a batch, for training them beside the predictors.

    Args:
        actions: `augmenter.actions`, or a copy of it whose weights require gradients.
        images: (B, C, H, W) floats in [0, 1], in the (B, F) `cells`.
        partners: images and cells that make an exact pair with each image. Without them there is no ℓ0,
            and something else, such as ℓ3, must keep the actions from fading to nothing.
    """
    total = images.new_zeros(())
    moves = {
        axis: Move(family, cells[:, axis], other_values(family.factor, cells[:, axis]))
        for axis, family in ((axis, actions.family(axis)) for axis in actions.axes)
    }
    for axis, move in moves.items():
        family = move.family
        if not isinstance(family, UNetFamily):
            continue
        if partners is not None:
            real, real_cells = partners
            differs = real_cells != cells
            paired = differs[:, axis] & (differs.sum(1) == 1)
            errors = action_loss(
                family, images, move.source, real_cells[:, axis].where(paired, move.source), real
            )
            total = total + settings.l0 * (errors * paired).sum() / paired.sum().clamp(min=1)
        if settings.l1:
            walks = draw_walks(family.factor, move.source)
            total = total + settings.l1 * composition_loss(family, images, walks).mean()
        if settings.l2 and (others := [other for other in moves.values() if other is not move]):
            other = others[int(torch.randint(len(others), ()))]
            total = total + settings.l2 * commutation_loss(move, [other], images).mean()
    return total
