"""Actions on an image's fine structure: blur, sharpening, resolution and noise."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edt_augment.algebra import Factor
from edt_augment.families.base import Cue, Family, Stage
from edt_augment.kernels.base import Kernel
from edt_augment.kernels.compiled.base import Steps, copied
from edt_augment.kernels.compiled.detail import Filter, Filters
from edt_augment.kernels.detail import (
    FREQUENCIES,
    LARGEST_RADIUS,
    NATIVE,
    NOISE_RADIUS,
    SEEDS,
    WHITE_NOISE,
    ZOOMS,
    Detail,
    Grain,
    detail_features,
    feature_count,
    plane_basis,
    radius_at,
    tap_map,
    zoom_of,
)

# Without pairs to show otherwise, any more would only enlarge the noise in an image that has lost its detail.
MOST_GAIN = 2.5
# Noise that is less than this share of what the target's flat parts hold is left out.
LEAST_NOISE = 0.2
# The mean of an image's slopes, as a share of their root mean square.
MEAN_SLOPE = 0.7
# Frequencies below this place in a spectrum are coarse: a period of over eight pixels.
COARSE = 4
# An action takes noise away if busy parts keep the first share of their extra power, and flat parts keep at
# most the second of what all parts do. It then changes no pixel by more than so many times its usual change.
EDGES_KEPT, FLAT_KEPT = 0.3, 0.75
TYPICAL_REACH, DRAWN_REACH, NO_LIMIT = 3.0, 5.0, 100.0
# How many of its filters a compiled family remembers.
KEPT_FILTERS = 1 << 14


class DetailFamily(Family):
    """An action filters an image, and a random action adds the noise that the target has beyond that.

    Two spectra tell the two apart: that of all parts of a value's images, and that of the flat parts. A
    filter multiplies both, and noise adds to both.

    Args:
        radius: how many pixels the filter reaches, at the scale of the fitted images.
        paired: whether the typical filter was fitted to pairs. Otherwise it follows from the spectra.
        noisy: whether any action adds noise.
        native: the sizes of the fitted images, as for `zoom_of`.

    Attributes:
        spectra: (V, 2, C, F, F) log power of each plane, in all parts and in flat parts.
        spectra_in, spectra_out: what a source's and a target's add up to is the log of the target's spectra
            over those of the image that comes in, after the chain's earlier parts.
        typical_in, typical_out: (V, C, F, F), whose product is the gain of the typical filter.
        response: (V, 3) coefficients of the quadratic in a channel's level that a value's noise follows.
        resized: (V, 2, features + 1) weights and a bias. An image of a source that is smaller, or larger,
            than the fitted ones was resized if its `detail_features` score above zero. If not, it is another
            cut at the same scale.
    """

    name = "detail"
    cost = 4
    stage = Stage.DETAIL
    cue = Cue.COLOURS
    most_steps = 8
    spectra: Tensor
    response: Tensor
    resized: Tensor
    basis: Tensor
    white: Tensor
    tap_maps: Tensor

    def __init__(
        self,
        factor: Factor,
        channels: int,
        *,
        radius: int = 4,
        paired: bool = False,
        noisy: bool = True,
        native: Sequence[float] | None = None,
    ) -> None:
        if not 1 <= radius <= LARGEST_RADIUS or not (native is None or 0 <= native[0] <= native[1] <= 32):
            raise ValueError(f"no filter has radius {radius} and sizes {native}")
        super().__init__(factor, channels, radius=radius, paired=paired, noisy=noisy, native=native)
        self.radius, self.paired, self.noisy, self.native = radius, paired, noisy, native
        values, spectrum = len(factor), (channels, FREQUENCIES, FREQUENCIES)
        self.register_buffer("spectra", torch.zeros(values, 2, *spectrum))
        self.spectra_in = nn.Parameter(torch.zeros(values, 2, *spectrum))
        self.spectra_out = nn.Parameter(torch.zeros(values, 2, *spectrum))
        if paired:
            self.typical_in = nn.Parameter(torch.ones(values, *spectrum))
            self.typical_out = nn.Parameter(torch.ones(values, *spectrum))
        self.register_buffer("response", torch.eye(1, 3).repeat(values, 1))
        self.register_buffer("resized", torch.zeros(values, 2, feature_count(channels) + 1))
        self.register_buffer("basis", plane_basis(channels), persistent=False)
        self.register_buffer("white", torch.tensor(WHITE_NOISE), persistent=False)
        self.register_buffer("tap_maps", _tap_maps(radius).clone(), persistent=False)

    @property
    def form(self) -> str:
        return "detail filter" + " and noise" * self.noisy

    def at_native_scale(self) -> "DetailFamily":
        """The same actions for parts of images that were not resized. It shares the weights."""
        twin = copy.copy(self)
        twin.native, twin.settings = None, self.settings | {"native": None}
        return twin

    def gains(self, source: Tensor, target: Tensor, drawn: bool) -> tuple[Tensor, Tensor]:
        """The (B, C, F, F) gains of the filter, and the power of the noise that a draw adds."""
        (whole, flat), (had, had_flat) = (each.unbind(1) for each in self._powers(source, target))
        signal, had_signal = (whole - flat).maximum(0.01 * whole), (had - had_flat).maximum(0.01 * had)
        # Noise that varies over an image would pass for signal, so sharpening must stand out from it.
        signal = (signal - flat).maximum(signal.minimum(had_signal))
        typical = self.typical_in[source] * self.typical_out[target] if self.paired else torch.ones_like(had)
        lens = (signal / had_signal).minimum(typical.square().clamp_min(MOST_GAIN**2))
        noise = whole - lens * had
        noise = noise * (noise > LEAST_NOISE * flat) * self.noisy
        # The coarsest differences are of contrast, unless the noise goes on to finer scales.
        steps = torch.arange(FREQUENCIES, device=noise.device).square()
        rings = (steps[:, None] + steps).float().sqrt()
        beside = (rings >= COARSE) & (rings < 2 * COARSE)
        most = 1.5 * (noise * beside).sum((2, 3), keepdim=True) / beside.sum()
        noise = noise.where(rings >= COARSE, noise.minimum(most))
        power = ((whole - noise) / had).minimum(2 * lens.clamp_min(1)).clamp_min(1e-8)
        # Without pairs, the least squared error takes away more of a noisy source than a draw does.
        gains = power.sqrt() if drawn else typical if self.paired else power.minimum(lens) / lens.sqrt()
        return gains.masked_fill(rings == 0, 1), noise

    def filters(self, source: Tensor, target: Tensor, drawn: bool, zoom: int) -> tuple[Tensor, ...]:
        """`Detail.taps` and `limits` for images resized by `ZOOMS[zoom]`; with noise, its `Grain`'s."""
        gains, noise = self.gains(source, target, drawn)
        to_taps = self.tap_maps[zoom, 0, : radius_at(self.radius, ZOOMS[zoom]) + 1]
        taps, changes = to_taps @ gains @ to_taps.T, (source != target)[:, None, None, None]
        taps = taps.where(changes, F.pad(torch.ones_like(taps[..., :1, :1]), (0, len(to_taps) - 1) * 2))
        limits = self._limits(source, target, gains, DRAWN_REACH if drawn else TYPICAL_REACH)
        if not (drawn and self.noisy):
            return taps, limits
        to_taps = self.tap_maps[zoom, 1, : radius_at(NOISE_RADIUS, ZOOMS[zoom]) + 1]
        grain = to_taps @ noise.clamp_min(1e-20).sqrt() @ to_taps.T * (ZOOMS[zoom] * changes)
        even, by_slope = self._shares(source, target, gains, noise)
        return taps, limits, grain, torch.cat([even * self.response[target], by_slope * ZOOMS[zoom]], 1)

    def _powers(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The spectra of the target's images, and of those that come in."""
        wanted = self.spectra[target]
        return wanted.exp(), (wanted - self.spectra_in[source] - self.spectra_out[target]).exp()

    def _limits(self, source: Tensor, target: Tensor, gains: Tensor, reach: float) -> Tensor:
        """(B, C) the most that the filter may change a pixel. One that takes noise away must spare edges."""
        wanted, had = self._powers(source, target)
        after, before = ((each * _finely(gains.device)).mean((3, 4)) for each in (wanted, had))
        kept, kept_in_flat = (after / before).unbind(1)
        signal = (after[:, 0] - after[:, 1]) > EDGES_KEPT * (before[:, 0] - before[:, 1])
        is_noise = signal & (kept < 1) & (kept_in_flat < FLAT_KEPT * kept)
        removed = ((1 - gains).square() * had[:, 1]).mean((2, 3)).sqrt()
        return torch.where(is_noise, reach * removed, NO_LIMIT)

    def _shares(self, source: Tensor, target: Tensor, gains: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 1) each: the strength of noise everywhere, and what the image's slope adds to that.

        A sensor's noise is as strong in flat parts. What stands in for lost detail belongs near edges.
        """
        wanted, had = self._powers(source, target)
        angles = torch.linspace(0, torch.pi, FREQUENCIES, device=gains.device)
        fine, slope = _finely(gains.device), 4 * (angles.sin().square()[:, None] + angles.sin().square())
        in_flat = (wanted[:, 1] - gains.square() * had[:, 1]).clamp_min(0) * (noise > 0)
        added_in_flat, added = ((each * fine).mean((1, 2, 3)) for each in (in_flat, noise))
        kept = (added_in_flat / added.clamp_min(1e-20) + 1e-8).sqrt()
        slopes, flat_slopes = (had[:, :, 0] * slope).mean((2, 3)).sqrt().unbind(1)
        flatness = (flat_slopes / slopes).clamp_max(0.5)
        even = ((kept - flatness) / (1 - flatness)).clamp(0, 1)
        # So that the mean square of the sum is 1.
        rest = (1 - (1 - MEAN_SLOPE**2) * even.square()).sqrt() - MEAN_SLOPE * even
        return even[:, None], (rest / slopes)[:, None]

    def kernels(self, source: Tensor, target: Tensor, noise: Tensor | None = None) -> list[Kernel]:
        return [_AtScale(self, source, target, noise)]

    def compiled(self) -> Steps:
        own = copy.deepcopy(self).float().requires_grad_(False)
        basis, resized = copied(own.basis), copied(own.resized)

        @lru_cache(KEPT_FILTERS)
        def one_filter(source: int, target: int, drawn: bool, zoom: int) -> Filter:
            with torch.autocast("cpu", enabled=False):
                parts = own.filters(torch.tensor([source]), torch.tensor([target]), drawn, zoom)
            return Filter.of(*(copied(part[0]) for part in parts))

        zoom = lru_cache(256)(partial(zoom_of, native=own.native))

        def steps(source: np.ndarray, target: np.ndarray, noise: np.ndarray | None) -> list:
            return [Filters(one_filter, zoom, basis, resized, source, target, noise)]

        return steps


@dataclass(frozen=True)
class _AtScale(Kernel):
    """A `Detail` kernel whose filters are made once the images, and so their scale, are known."""

    family: DetailFamily
    source: Tensor
    target: Tensor
    noise: Tensor | None

    def __call__(self, images: Tensor) -> Tensor:
        family, move = self.family, (self.source, self.target, self.noise is not None)
        parts = family.filters(*move, NATIVE)
        zoom = zoom_of(images.shape[2], images.shape[3], family.native)
        if zoom != NATIVE:
            weights = family.resized[self.source, int(zoom > NATIVE)]
            resized = (detail_features(images.detach()) * weights[:, :-1]).sum(1) + weights[:, -1] > 0
            parts = tuple(map(partial(_either, resized), family.filters(*move, zoom), parts))
        taps, limits, *rest = parts
        noise = Grain(*rest, (self.noise * SEEDS).long(), family.white) if rest else None  # type: ignore
        return Detail(family.basis, taps, limits, noise)(images)


def _finely(device: torch.device) -> Tensor:
    """(F, F) weights that stress fine detail: the power of the differences between neighbours."""
    along = 1 - torch.linspace(0, torch.pi, FREQUENCIES, device=device).cos()
    return along[:, None] + along


def _either(chosen: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each image, one of two sets of parameters. The narrower taps are widened with zeros."""
    side = max(first.shape[-1], second.shape[-1])
    first, second = (F.pad(taps, (0, side - taps.shape[-1]) * 2) for taps in (first, second))
    return first.where(chosen.view(-1, *[1] * (first.ndim - 1)), second)


@lru_cache
def _tap_maps(radius: int) -> Tensor:
    """For each zoom, the `tap_map` of the filter and of the noise, padded to one size."""
    maps = torch.zeros(len(ZOOMS), 2, LARGEST_RADIUS + 1, FREQUENCIES, dtype=torch.float32)
    for pair, zoom in zip(maps, ZOOMS, strict=True):
        of_filter, of_noise = tap_map(radius, zoom), tap_map(NOISE_RADIUS, zoom, of_image=False)
        pair[0, : len(of_filter)], pair[1, : len(of_noise)] = of_filter, of_noise
    return maps
