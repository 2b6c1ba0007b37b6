"""What a colour map is fitted to: exact pairs pixel by pixel, or the colours of matched cells."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families.base import Act
from edt_augment.fitting.alignment import Pairs
from edt_augment.fitting.evidence import Evidence
from edt_augment.kernels.colour import Matrix

CLOUD = 8192
QUANTILES = 512
DIRECTIONS = 24
# Colours that vary by less than about 3 of 255 say nothing about a matrix.
NOISE_VARIANCE = 1e-4


@dataclass(frozen=True)
class Trial:
    """A batch's error, with some of its pixels (B, C, 1, n), their outcomes and their (B,) codes."""

    error: Tensor
    pixels: Tensor
    moved: Tensor
    source: Tensor
    target: Tensor


class Objective(Protocol):
    # The error that sampling alone leaves, to which the pull towards plain maps is scaled.
    noise: float

    def trial(self, act: Act) -> Trial: ...

    def colours(self, value: int) -> Tensor:
        """(C, n) pixels of a value."""

    def first_guess(self, source: int, target: int) -> Tensor:
        """A (C, C + 1) affine map between two values that share a group."""


class PairedPixels:
    """The error between pairs, pixel by pixel; or between their pooled colours, if they are unrelated.

    For unrelated pairs, a flat grey would give the least error per pixel.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.pairs = Pairs.aligned(evidence, evidence.points)
        self.stride = max(1, round(max(evidence.points.shape[-2:]) / 24))
        self.noise = 0.0
        self.in_register = self.pairs.share_edges()

    def trial(self, act: Act) -> Trial:
        batch = self.pairs.draw(32, self.stride, one_action=not self.in_register)
        moved = act(batch.before, batch.source, batch.target)
        if self.in_register:
            # Averaging first forgives what is left of any misalignment, and sensor noise.
            error = F.avg_pool2d(moved - batch.after, 2, ceil_mode=True).abs().mean()
        else:
            directions = F.normalize(torch.randn(3, moved.shape[1]), dim=-1)
            generated, real = (_quantiles(directions @ _pixels(x)) for x in (moved, batch.after))
            error = F.l1_loss(generated, real)
        some = torch.randint(moved[0, 0].numel(), (64,))
        pixels, moved = (images.flatten(2)[:, :, None, some] for images in (batch.before, moved))
        return Trial(error, pixels, moved, batch.source, batch.target)

    def colours(self, value: int) -> Tensor:
        return _pixels(self.evidence.points[self.evidence.values == value][:16])

    def first_guess(self, source: int, target: int) -> Tensor:
        matches = self.evidence.matches_between(source, target)[:32]
        before, after = (
            _pixels(F.adaptive_avg_pool2d(self.evidence.images[rows].float(), 8))
            for rows in self.evidence.draw_rows(matches).unbind(1)
        )
        if not self.in_register:
            return _moment_maps(before, after)[0]
        before = F.pad(before, (0, 0, 0, 1), value=1.0)
        identity = torch.eye(len(after), len(before))
        weights = torch.ones(before.shape[1])
        for _ in range(8):
            # Reweighted towards least absolute error, which mismatched pairs do not drag along.
            weighted = before * weights / weights.sum()
            gram = weighted @ before.T + 1e-5 * torch.eye(len(before))
            guess = torch.linalg.solve(gram, weighted @ after.T + 1e-5 * identity.T).T
            weights = 1 / ((guess @ before - after).norm(dim=0) + 0.01)
        return guess


class MatchedClouds:
    """The sliced Wasserstein distance between the pixels of matched cells."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        size = max(QUANTILES, min(CLOUD, 2**21 // len(evidence.bags)))
        points = evidence.points.flatten(2)
        rows = evidence.draw_rows(torch.arange(len(evidence.bags))[:, None].expand(-1, size))
        self.clouds = points[rows, :, torch.randint(points.shape[2], rows.shape)].float().mT.contiguous()
        # Half-whitened directions: brightness varies far more than hue, and would be all that counts.
        whitening = _power(torch.stack([_covariance(cloud) for cloud in self.clouds]), -0.25)
        self.directions = F.normalize(torch.randn(DIRECTIONS, evidence.channels) @ whitening, dim=-1)
        self.quantiles = _quantiles(self.directions @ self.clouds)
        self.noise = float(self.clouds.std(2).mean()) / (len(evidence) / len(evidence.factor)) ** 0.5

    def _distance(self, pixels: Tensor, bags: Tensor, directions: Tensor) -> Tensor:
        chosen = bags[:, None], directions
        return (_quantiles(self.directions[chosen] @ pixels) - self.quantiles[chosen]).abs().mean((1, 2))

    def _some_of(self, bags: Tensor) -> Tensor:
        start = int(torch.randint(self.clouds.shape[2] - QUANTILES + 1, ()))
        return self.clouds[bags, :, start : start + QUANTILES]

    def trial(self, act: Act) -> Trial:
        first, second = self.evidence.draw_matches(24).unbind(1)
        source, target = self.evidence.bag_values[first], self.evidence.bag_values[second]
        pixels = self._some_of(first)[:, :, None]
        moved = act(pixels, source, target)
        error = self._distance(moved[:, :, 0], second, torch.randint(DIRECTIONS, (len(first), 4))).mean()
        return Trial(error, pixels[..., :64], moved[..., :64], source, target)

    @torch.no_grad()
    def error(self, act: Act) -> float:
        """The distance that `act` leaves, on whole clouds and always the same matches."""
        matches = self.evidence.matches
        first, second = matches[:: len(matches) // 32 + 1].unbind(1)
        values = self.evidence.bag_values
        moved = act(self.clouds[first][:, :, None], values[first], values[second])[:, :, 0]
        return float(self._distance(moved, second, torch.arange(DIRECTIONS)).mean())

    def colours(self, value: int) -> Tensor:
        return _pixels(self.clouds[self.evidence.bag_values == value])

    def first_guess(self, source: int, target: int) -> Tensor:
        first, second = self.evidence.matches_between(source, target)[:16].unbind(1)
        guesses = _moment_maps(_pixels(self.clouds[first]), _pixels(self.clouds[second]))
        pixels = self._some_of(first)[:, :, None]
        moved = (Matrix(guess.expand(len(first), -1, -1))(pixels)[:, :, 0] for guess in guesses)
        distances = torch.stack([self._distance(x, second, torch.arange(DIRECTIONS)).mean() for x in moved])
        # The first guess moves colours least; one that turns the hue must be clearly better.
        distances[0] *= 0.7
        return guesses[distances.argmin()]


def _pixels(images: Tensor) -> Tensor:
    return images.transpose(0, 1).flatten(1).float()


def _quantiles(values: Tensor) -> Tensor:
    ranks = (2 * np.arange(QUANTILES) + 1) * values.shape[-1] // (2 * QUANTILES)
    # NumPy's vectorised sort is several times as fast as torch's.
    return values.gather(-1, torch.from_numpy(np.argsort(values.detach().numpy())[..., ranks]))


def _covariance(pixels: Tensor) -> Tensor:
    return torch.atleast_2d(pixels.cov()) + NOISE_VARIANCE * torch.eye(len(pixels))


def _power(symmetric: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric)
    return vectors * values.clamp_min(1e-12)[..., None, :] ** exponent @ vectors.mT


def _moment_maps(before: Tensor, after: Tensor) -> Tensor:
    """Affine maps that match mean and covariance: first the one that moves least, then axis to axis."""
    old, new = _covariance(before), _covariance(after)
    root, inverse_root = _power(old, 0.5), _power(old, -0.5)
    maps = [inverse_root @ _power(root @ new @ root, 0.5) @ inverse_root]
    (old_spread, old_axes), (new_spread, new_axes) = torch.linalg.eigh(old), torch.linalg.eigh(new)
    scales = (new_spread / old_spread).sqrt()
    for signs in itertools.product((1.0, -1.0), repeat=min(len(old), 3)):
        maps.append(
            new_axes * scales * F.pad(torch.tensor(signs), (len(old) - len(signs), 0), value=1.0) @ old_axes.T
        )
    linear = torch.stack(maps)
    return torch.cat([linear, (after.mean(1) - linear @ before.mean(1))[..., None]], -1)
