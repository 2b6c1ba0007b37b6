"""Comparing grey pictures under affine maps, and finding the map that aligns two of them.

Coordinates run from -1 to 1 along the longer side. A *pull* maps the target's coordinates to the source's.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.fitting.warp import motions
from edt_augment.fitting.warp.motions import Motion

# The mismatch that resampling alone leaves. Smaller differences decide nothing.
FLOOR = 0.004
LEAST_OVERLAP = 0.2
COARSE_SIDE, FINE_SIDE, FULL_SIDE = 16, 32, 64
MOST_PIXELS_AT_ONCE = 1 << 17


class Pictures:
    """(N, 1, H, W) pictures, shrunk to at most `side` and smoothed."""

    def __init__(self, pictures: Tensor, side: int) -> None:
        height, width = pictures.shape[-2:]
        longer = max(height, width)
        self.extent = torch.tensor([width / longer, height / longer])
        self.shape = tuple(max(3, round(length * min(1, side / longer))) for length in (height, width))
        pixels = F.pad(
            F.interpolate(pictures, self.shape, mode="bilinear", antialias=True), [1] * 4, "replicate"
        )
        self.pixels = F.avg_pool2d(F.avg_pool2d(pixels, 2, 1), 2, 1)
        y, x = torch.meshgrid(*((torch.arange(n) * 2 + 1) / n - 1 for n in self.shape), indexing="ij")
        self.points = torch.stack([x * self.extent[0], y * self.extent[1], torch.ones_like(x)]).flatten(1)

    def grid(self, pulls: Tensor) -> tuple[Tensor, Tensor]:
        """(P, h, w, 2) places to sample, and (P, h * w) ones where those are inside the picture."""
        places = (pulls[:, :2] / self.extent[:, None]) @ self.points
        inside = torch.maximum(*places.abs().unbind(1)) < 1 - 0.99 / max(self.shape)
        return places.unflatten(2, self.shape).movedim(1, -1), inside.float()

    def mismatch(self, pairs: Tensor, pulls: Tensor) -> Tensor:
        """(P,) one minus the correlation of each pair where they overlap, so brightness does not count."""
        return torch.cat([self._compare(*chunk)[0] for chunk in self._chunks(pairs, pulls)])

    def linearised(self, pairs: Tensor, pulls: Tensor) -> tuple[Tensor, Tensor]:
        """Gauss-Newton's (P, 6, 6) curvatures and (P, 6) slopes, for changes `pull @ (1 + top two rows)`.

        They are those of the mismatch's logarithm, in which a pair that does not belong counts for little.
        """
        curvatures, slopes = [], []
        for chunk in self._chunks(pairs, pulls):
            mismatch, source, target, inside = self._compare(*chunk)
            spacing = (2 * self.extent.flip(0) / torch.tensor(self.shape)).tolist()
            down, across = torch.gradient(
                ((source + target) / 2).unflatten(1, self.shape), spacing=spacing, dim=(1, 2)
            )
            gradient = torch.stack([across, down], 1).flatten(2) * inside[:, None]
            jacobian = (gradient[:, :, None] * self.points).flatten(1, 2)
            weight = ((mismatch < 1) / (mismatch + FLOOR))[:, None, None]
            curvatures.append(jacobian @ jacobian.mT * weight)
            slopes.append((jacobian @ (source - target)[..., None] * weight)[..., 0])
        return torch.cat(curvatures), torch.cat(slopes)

    def _chunks(self, pairs: Tensor, pulls: Tensor) -> list[tuple[Tensor, Tensor]]:
        size = max(1, MOST_PIXELS_AT_ONCE // math.prod(self.shape))
        return list(zip(pairs.split(size), pulls.split(size), strict=True))

    def _compare(self, pairs: Tensor, pulls: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        grid, inside = self.grid(pulls)
        source = F.grid_sample(self.pixels[pairs[:, 0]], grid, padding_mode="border", align_corners=False)
        source, target = (_standardised(x.flatten(1), inside) for x in (source, self.pixels[pairs[:, 1]]))
        mismatch = (1 - (source * target * inside).sum(1)).clamp(0, 1)
        return mismatch.where(_overlap(inside.mean(1), pulls) > LEAST_OVERLAP, 1), source, target, inside


def damped_step(curvature: Tensor, slope: Tensor, damping: float) -> Tensor:
    """Gauss-Newton's step. Damping holds still what the pictures do not show, such as a disc's angle."""
    ridge = damping * curvature.diagonal(dim1=-2, dim2=-1).mean(-1) + 1e-6
    damped = curvature + ridge[..., None, None] * torch.eye(slope.shape[-1])
    return -torch.linalg.solve(damped.double(), slope.double()).float().clamp(-0.3, 0.3)


class Guesses(NamedTuple):
    """(G, 3, 3) pulls, with what `Pictures.grid` gives for them."""

    maps: Tensor
    grid: Tensor
    inside: Tensor


class Aligner:
    """Finds the one map that aligns a stack of pairs, however far apart they are.

    Args:
        noise: the mismatch that is left between pictures that are rightly aligned.
        centred: the pictures are centred on their objects, so no shift is looked for.
        caution: how strongly the map nearest the identity is preferred, where a symmetric shape fits several.
    """

    def __init__(self, pictures: Tensor, noise: float, centred: bool, caution: float) -> None:
        self.coarse, self.fine = Pictures(pictures, COARSE_SIDE), Pictures(pictures, FINE_SIDE)
        self.noise, self.centred, self.caution = noise, centred, caution

    def typical(self, mismatch: Tensor) -> Tensor:
        """The geometric mean along the last axis, which outliers and gains within the noise barely move."""
        return (mismatch + FLOOR + 3 * self.noise).log().mean(-1).exp()

    def allowed(self, motion: Motion) -> Motion:
        return motions.without_shift(motion) if self.centred else motion

    def __call__(self, stacks: Tensor) -> tuple[Tensor, Tensor]:
        """For (E, n, 2) pairs, (E, 3, 3) pulls and their (E,) typical mismatch."""
        pulls = torch.stack([self._search(stack) for stack in stacks])
        stacks = stacks[:, None].expand(-1, pulls.shape[1], -1, -1)
        for motion in [motions.SIMILARITY] * 3 + [motions.AFFINE] * 2:
            pulls = self._improved(self.coarse, stacks, pulls, motion)
        mismatch = self._mismatch(stacks, pulls)
        costs = mismatch.log() + self.caution * motions.strangeness(pulls)
        best = torch.arange(len(pulls)), costs.argmin(1)
        stacks, pulls = stacks[best], pulls[best]
        for _ in range(2):
            pulls = self._improved(self.fine, stacks, pulls, motions.AFFINE)
        return pulls, self._mismatch(stacks, pulls)

    def _mismatch(self, stacks: Tensor, pulls: Tensor) -> Tensor:
        return self.typical(self.fine.mismatch(*_each_pair(stacks, pulls)).view(stacks.shape[:-1]))

    def _improved(self, pictures: Pictures, stacks: Tensor, pulls: Tensor, motion: Motion) -> Tensor:
        motion = self.allowed(motion)
        basis = motions.generators(motion)[:, :2].flatten(1)
        curvature, slope = (
            part.unflatten(0, stacks.shape[:-1]).sum(stacks.ndim - 2)
            for part in pictures.linearised(*_each_pair(stacks, pulls))
        )
        return pulls @ motions.along(motion, damped_step(basis @ curvature @ basis.T, slope @ basis.T, 1e-2))

    def _search(self, stack: Tensor) -> Tensor:
        """(4, 3, 3) starting points: no change, and the best guesses near three different right angles.

        Every turn of the sources meets every shift of the targets in one matrix product.
        """
        turns, shifts = self._guesses
        sources, source_energy, source_inside = self._under(turns, stack[:, 0])
        targets, target_energy, target_inside = self._under(shifts, stack[:, 1])
        energy = (source_energy @ target_inside.T) * (source_inside @ target_energy.T)
        overlap = _overlap(source_inside @ target_inside.T / source_inside.shape[1], turns.maps[:, None])
        correlations = sources @ targets.T / (energy.sqrt() + 1e-9)
        scores, best_shift = (correlations * overlap.clamp_max(1) ** 0.25).max(1)
        scores = scores - 0.02 * motions.strangeness(turns.maps)
        in_sector = motions.nearest_right_angle(turns.maps) == torch.arange(8)[:, None]
        by_sector = scores.where(in_sector, -2).max(1)
        best = by_sector.indices[by_sector.values.topk(3).indices]
        return torch.cat([torch.eye(3)[None], turns.maps[best] @ shifts.maps[best_shift[best]].inverse()])

    def _under(self, guesses: Guesses, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Some pictures under each guess, all as one row; each pixel's energy; and where they are inside."""
        pictures = self._detail[rows].movedim(0, 1).expand(len(guesses.maps), -1, -1, -1)
        seen = F.grid_sample(pictures, guesses.grid, align_corners=False).flatten(2) * guesses.inside[:, None]
        return seen.flatten(1), seen.square().sum(1), guesses.inside

    @cached_property
    def _detail(self) -> Tensor:
        """Coarse pictures of equal energy, without the broad shading that would match anywhere."""
        pixels = self.coarse.pixels
        if self.centred:
            pixels = pixels - pixels.mean((2, 3), keepdim=True)
        else:
            pixels = pixels - F.avg_pool2d(F.pad(pixels, [3] * 4, "replicate"), 7, 1)
        return F.normalize(pixels, dim=(2, 3))  # type: ignore[arg-type]

    @cached_property
    def _guesses(self) -> list[Guesses]:
        """The linear maps and the shifts to try."""
        angles = torch.arange(36) * torch.pi / 18
        turns = motions.along(
            ("rotation", "scale"), torch.cartesian_prod(angles, torch.tensor([-0.3, 0, 0.3]))
        )
        amounts = torch.linspace(-1.2, 1.2, 16)[:, None]
        linear = [turns, turns * torch.tensor([-1.0, 1, 1])]
        linear += [motions.along((part,), amounts) for part in ("scale", "shear", "vertical shear")]
        linear += [motions.along(("stretch",), torch.cartesian_prod(*[torch.linspace(-0.7, 0.7, 5)] * 2))]
        steps = torch.zeros(1) if self.centred else torch.arange(-6, 7) * 2 / COARSE_SIDE
        shifts = motions.along(("shift",), torch.cartesian_prod(steps, steps))
        return [Guesses(maps, *self.coarse.grid(maps)) for maps in (torch.cat(linear), shifts)]


def _each_pair(stacks: Tensor, pulls: Tensor) -> tuple[Tensor, Tensor]:
    return stacks.reshape(-1, 2), pulls.reshape(-1, 3, 3).repeat_interleave(stacks.shape[-2], 0)


def _overlap(share_of_target: Tensor, pulls: Tensor) -> Tensor:
    """The greater of the shares of the target and of the source that are compared."""
    area = pulls[..., 0, 0] * pulls[..., 1, 1] - pulls[..., 0, 1] * pulls[..., 1, 0]
    return share_of_target * area.abs().clamp_min(1)


def _standardised(pixels: Tensor, inside: Tensor) -> Tensor:
    """Zero mean and unit length, both measured over `inside`."""
    pixels = pixels - (pixels * inside).sum(1, keepdim=True) / inside.sum(1, keepdim=True).clamp_min(1)
    return pixels / ((pixels * inside).norm(dim=1, keepdim=True) + 1e-5)
