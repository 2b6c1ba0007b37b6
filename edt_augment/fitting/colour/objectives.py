"""What a colour map is fitted to: exact pairs pixel by pixel, or the colours of matched cells.

Both are small fixed samples, so that a fit can take few and large steps.
"""

import itertools
from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.base import Act
from edt_augment.fitting.alignment import Pairs
from edt_augment.fitting.colour.links import Links, reverse
from edt_augment.fitting.colour.statistics import (
    COARSE,
    FINE,
    PATCHES,
    bent,
    covariance,
    hinges_for,
    power,
    spread_axes,
)
from edt_augment.fitting.evidence import Evidence
from edt_augment.kernels.colour import Matrix, log_brightness

# What all links get together, and the least and the most that one gets.
PAIRS = 256, 4, 256
BLOCKS = 3072, 32, 1536
PALETTE = 1536, 16, 128
PIXELS_PER_COLOUR = 96
# Brings an error in units of the images' spread to about the size of one in colour.
TYPICAL_SPREAD = 0.1


def objective_for(evidence: Evidence) -> "Objective":
    links = Links.of(evidence)
    if evidence.exact:
        rows = links.rows(_each(PAIRS, links))
        first, second = (half.flatten() for half in rows.chunk(2))
        pairs = Pairs.between(evidence, evidence.points, first, second)
        # For unrelated pairs, a flat grey would give the least error per pixel.
        if pairs.share_edges():
            return PairedPixels(links, pairs)
    return MatchedClouds(links)


def _each(budget: tuple[int, int, int], links: Links) -> int:
    total, least, most = budget
    return min(max(total // len(links), least), most)


def smooth_size(errors: Tensor, floor: float | Tensor = 0.5 / 255) -> Tensor:
    """The absolute value, rounded off below `floor`."""
    return (errors.square() + floor**2).sqrt() - floor


class Objective(ABC):
    """
    Attributes:
        pixels: (L, C, n) colours for each link to move.
        colours: (L, C, m) a fair sample of each link's source.
        noise: the error that sampling alone leaves, to which the pull towards plain maps is scaled.
    """

    links: Links
    pixels: Tensor
    colours: Tensor
    noise = 0.0

    @abstractmethod
    def error(self, act: Act) -> Tensor:
        """How far `act` leaves the `pixels` from their targets."""

    @abstractmethod
    def first_guesses(self) -> Tensor:
        """An affine map for each link: (L, C, C + 1)."""

    def adapt(self, act: Act) -> None:  # noqa: B027
        """Make `error` exact for actions near this one."""

    def moved(self, act: Act, pixels: Tensor) -> Tensor:
        return act(pixels[:, :, None], self.links.source, self.links.target)[:, :, 0]


class PairedPixels(Objective):
    """The absolute error between pairs, in the means of blocks of four pixels.

    Averaging first forgives sensor noise, and what is left of any misalignment.

    Attributes:
        brightness: (L, 1, n) the `log_brightness` of each pixel's image.
    """

    def __init__(self, links: Links, pairs: Pairs) -> None:
        self.links = links
        half, blocks = len(links) // 2, _each(BLOCKS, links)
        each, (height, width) = len(pairs.source) // half, pairs.before.shape[2:]
        image = (torch.arange(half)[:, None] * each + torch.arange(blocks) % each)[:, None]
        stride, corners = max(1, round(max(height, width) / 24)), torch.arange(4)[:, None]
        rows, columns = (
            (torch.randint(length, image.shape) + stride * offsets).clamp_max(length - 1).flatten(1)
            for length, offsets in ((height, corners // 2), (width, corners % 2))
        )
        image, sides = image.expand(-1, 4, -1).flatten(1), (pairs.before, pairs.after)
        self.pixels = torch.cat([side[image, :, rows, columns] for side in sides]).float().mT.contiguous()
        self.colours = self.pixels
        self.brightness = torch.cat([log_brightness(side.float())[image] for side in sides])[:, None]
        self.truth = reverse(_block_means(self.pixels))

    def error(self, act: Act) -> Tensor:
        return smooth_size(_block_means(self.moved(act, self.pixels)) - self.truth).mean()

    def first_guesses(self) -> Tensor:
        before = F.pad(reverse(self.truth), (0, 0, 0, 1), value=1.0)
        identity = torch.eye(before.shape[1])
        weights = torch.ones_like(before[:, :1])
        for _ in range(8):
            # Reweighted towards least absolute error, which mismatched pairs do not drag along.
            weighted = before * weights / weights.sum(-1, keepdim=True)
            gram, moments = weighted @ before.mT, weighted @ self.truth.mT
            guess = torch.linalg.solve(gram + 1e-5 * identity, moments + 1e-5 * identity[:, :-1]).mT
            weights = 1 / ((guess @ before - self.truth).square().sum(1, keepdim=True).sqrt() + 0.01)
        return guess


def _block_means(pixels: Tensor) -> Tensor:
    return pixels.unflatten(-1, (4, -1)).mean(-2)


class MatchedClouds(Objective):
    """The distance between the colours of matched cells, as `statistics` measures it.

    It sums absolute differences over the axes, so the few on which content differs do not drag the others.
    Each side of a link is reduced to a palette, with the mean and the covariance of its colours' shares.
    """

    def __init__(self, links: Links) -> None:
        self.links = links
        size, points = _each(PALETTE, links), links.evidence.points.flatten(2)
        rows = links.rows(size * PIXELS_PER_COLOUR)
        clouds = points[rows, :, torch.randint(points.shape[2], rows.shape)].float()
        palettes = [_palette(*side, size) for side in zip(clouds, rows, strict=True)]
        self.pixels, self.shares, self.spread, images = map(torch.stack, zip(*palettes, strict=True))
        self.colours = clouds.mT.contiguous()
        self.hinges = hinges_for(reverse(self.pixels))
        real = bent(self.hinges, reverse(self.pixels))
        self.real_spread = real @ reverse(self.spread) @ real.mT
        self.real, self.aim = self._means(reverse(self.colours)), real @ reverse(self.shares)
        self.resolution = FINE
        self.axes = spread_axes(2 * self.real_spread, FINE)
        self.floor = ((1 / images + 1 / reverse(images)) / 2).sqrt()[:, None, None]
        self.weights = 1 / self.floor / (1 / self.floor).mean()
        self.noise = TYPICAL_SPREAD * float((self.weights * self.floor).mean())

    def _differences(self, moved: Tensor) -> Tensor:
        return bent(self.hinges, moved) @ self.shares - self.aim

    def coarsen(self) -> None:
        """Match the broad shape of the colours. Errors become smaller, and so does their noise."""
        self.noise *= (self.resolution / COARSE) ** 0.5
        self.resolution = COARSE

    def gaps(self, act: Act) -> Tensor:
        """(L, D, 1) differences that `act` leaves, in units of the images' spread, the widest axis last."""
        return self.axes @ self._differences(self.moved(act, self.pixels))

    def error(self, act: Act) -> Tensor:
        sizes = smooth_size(self.gaps(act), self.floor)
        return TYPICAL_SPREAD * (self.weights * sizes).mean()

    def _means(self, colours: Tensor) -> Tensor:
        # A few pixels at a time stay in the processor's cache.
        parts = colours.split(max(2**12 // len(colours), 16), -1)
        return (
            torch.stack([bent(self.hinges, part).sum(-1, True) for part in parts]).sum(0) / colours.shape[-1]
        )

    @torch.no_grad()
    def adapt(self, act: Act) -> None:
        generated = bent(self.hinges, self.moved(act, self.pixels))
        # What the palette gets wrong changes little with the action, so it is measured once and allowed for.
        self.aim = self.real + generated @ self.shares - self._means(self.moved(act, self.colours))
        # The source may hold something that the target's images never do.
        self.axes = spread_axes(self.real_spread + generated @ self.spread @ generated.mT, self.resolution)

    def first_guesses(self) -> Tensor:
        guesses = _moment_maps(self.colours, reverse(self.colours))
        moved = (Matrix(guess)(self.pixels[:, :, None])[:, :, 0] for guess in guesses)
        distances = torch.stack([self._differences(each).abs().mean((1, 2)) for each in moved])
        # The first guess moves colours least; one that turns the hue must be clearly better.
        distances += (self.real_spread.diagonal(dim1=1, dim2=2).sqrt() * self.floor[:, 0]).mean(1)
        distances[0] *= 0.7
        return guesses[(distances + reverse(distances.T).T).argmin(0), torch.arange(len(self.links))]

    def matching_extremes(self) -> Tensor:
        """For each link, a gain and an offset per channel that match the darkest and the brightest colours.

        These do not depend on how much of each thing the images show.
        """
        low, high = self.colours[..., ::7].quantile(torch.tensor([0.02, 0.98]), dim=-1)
        gains = (reverse(high - low) + 0.02) / (high - low + 0.02)
        return torch.cat(
            [gains.diag_embed(), (reverse(high + low) - gains * (high + low))[..., None] / 2], -1
        )


def _palette(cloud: Tensor, rows: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For (n, C) pixels from (n,) rows: (C, size) colours, their shares' mean and covariance, and the
    number of images."""
    # Seeds are drawn among distinct colours, or a flat background would take nearly all.
    distinct = np.unique((cloud @ torch.rand(cloud.shape[1])).numpy(), return_index=True)[1]
    seeds = cloud[distinct[(2 * np.arange(size) + 1) * len(distinct) // (2 * size)]]
    # NumPy's vectorised search is several times as fast as torch's.
    nearest = torch.from_numpy(torch.addmm(seeds.square().sum(1), cloud, seeds.T, alpha=-2).numpy().argmin(1))
    images, image = rows.unique(return_inverse=True)
    counts = (image * size + nearest).bincount(minlength=len(images) * size).view(-1, size).float()
    colours = seeds.scatter_reduce(0, nearest[:, None].expand_as(cloud), cloud, "mean", include_self=False)
    shares, of_image = counts.sum(0) / len(cloud), counts.sum(1, keepdim=True)
    deviations = (counts / of_image - shares) * (of_image / len(cloud)).sqrt()
    # A few images show only a few of the ways in which they vary.
    chance = (shares.diag() - shares.outer(shares)) * (1 / PATCHES + 1 / len(images))
    return colours.T, shares[:, None], deviations.T @ deviations + chance, torch.tensor(float(len(images)))


def _moment_maps(before: Tensor, after: Tensor) -> Tensor:
    """(G, L, C, C + 1) maps that match mean and covariance: first the least moving, then axis to axis."""
    old, new = covariance(before), covariance(after)
    root, inverse_root = power(old, 0.5), power(old, -0.5)
    maps = [inverse_root @ power(root @ new @ root, 0.5) @ inverse_root]
    (old_spread, old_axes), (new_spread, new_axes) = torch.linalg.eigh(old), torch.linalg.eigh(new)
    scales, channels = (new_spread / old_spread).sqrt()[:, None], before.shape[1]
    for signs in itertools.product((1.0, -1.0), repeat=min(channels, 3)):
        flips = F.pad(torch.tensor(signs), (channels - len(signs), 0), value=1.0)
        maps.append(new_axes * scales * flips @ old_axes.mT)
    linear = torch.stack(maps)
    return torch.cat([linear, after.mean(-1, keepdim=True) - linear @ before.mean(-1, keepdim=True)], -1)
