"""The detail family from the spectra of linked values. Nothing here needs gradient descent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edt_augment.families import Family
from edt_augment.families.detail import DetailFamily
from edt_augment.fitting.batches import in_eight_bits
from edt_augment.fitting.detail.links import Link, evenly, links_of
from edt_augment.fitting.detail.spectra import FAINTEST, IN_REGISTER, Spectra, likeness
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.examples import resized
from edt_augment.kernels.detail import FREQUENCIES, detail_features, mixed, plane_basis, tap_gains, tap_map

PATCHES = 320
RADII = (2, 3, 4, 6, 8, 12)
# Coarse error widens a filter up to this radius, and not at all below this share of the target's power.
WIDEST_FOR_COARSE, NEGLIGIBLE = 6, 0.001
# A wider filter must remove this much error, as a share of the target's fine detail or of the whole change.
WORTH_WIDENING = 0.015
# Noise below a third of a level in 255 is lost in rounding.
FAINTEST_NOISE = (0.33 / 255) ** 2
# How strongly an action that keeps a value is held to change nothing, beside a measured one.
IDENTITY_WEIGHT = 0.01
BRIGHTNESS_BINS = 8


@torch.no_grad()
def fit_detail(evidence: Evidence, earlier: Family | None) -> DetailFamily:
    """The detail that is left after `earlier`."""
    assert evidence.patches is not None
    links = links_of(evidence, earlier, PATCHES)
    paired = evidence.exact and np.median([likeness(it.arrived, it.real) for it in links]) > IN_REGISTER
    spectra = [Spectra.of(link, bool(paired)) for link in links]
    source, target = torch.tensor([(link.source, link.target) for link in links]).T
    wide = DetailFamily(evidence.factor, evidence.channels, paired=bool(paired))
    _set_spectra(wide, source, target, spectra)
    if paired:
        _set_typical(wide, source, target, spectra)
    noise = wide.gains(source, target, drawn=True)[1].mean((2, 3))
    settings: dict[str, Any] = {
        "radius": _radius(wide, source, target, spectra),
        "noisy": bool(noise.max() > FAINTEST_NOISE),
        "native": [math.log2(area) / 2 for area in evidence.patches.areas],
    }
    family = DetailFamily(evidence.factor, evidence.channels, **wide.settings | settings)
    family.load_state_dict(wide.state_dict())
    _set_response(family, links, noise.mean(1))
    _match_draws(family, links)
    _set_resized(family, links)
    return family.requires_grad_(False)


def _set_spectra(family: DetailFamily, source: Tensor, target: Tensor, spectra: Sequence[Spectra]) -> None:
    values = len(family.factor)
    arrived = torch.stack([it.arrived for it in spectra]).log()
    real = torch.stack([it.real for it in spectra]).log()
    targets = F.one_hot(target, values).float()
    family.spectra.copy_(torch.tensordot(F.normalize(targets.T, 1), real, 1))
    # Least squares for each value's two terms. The links may leave them open, so keeping a value counts too.
    terms = torch.cat([F.one_hot(source, values), targets], 1).double()
    kept, eye = torch.eye(values).repeat(1, 2).double(), torch.eye(2 * values).double()
    normal = terms.T @ terms + IDENTITY_WEIGHT * kept.T @ kept + 1e-6 * eye
    into, out = torch.tensordot(torch.linalg.solve(normal, terms.T).float(), real - arrived, 1).chunk(2)
    family.spectra_in.copy_(into)
    family.spectra_out.copy_(out)


def _set_typical(family: DetailFamily, source: Tensor, target: Tensor, spectra: Sequence[Spectra]) -> None:
    """Least squared error, for the sources' and the targets' terms in turn."""
    shared, own = (torch.stack(each) for each in zip(*((it.shared, it.own) for it in spectra), strict=True))
    starts = [(terms[:, 0] / 2).exp() for terms in (family.spectra_in, family.spectra_out)]
    terms, codes = list(starts), (source, target)
    for side in (0, 1) * 6:
        other = terms[1 - side][codes[1 - side]]
        wanted = torch.zeros_like(starts[side]).index_add_(0, codes[side], shared * other)
        weight = torch.zeros_like(wanted).index_add_(0, codes[side], own * other.square())
        prior = IDENTITY_WEIGHT * weight + 1e-20
        terms[side] = (wanted + prior * starts[side]) / (weight + prior)
    family.typical_in.copy_(terms[0])
    family.typical_out.copy_(terms[1])


def _radius(family: DetailFamily, source: Tensor, target: Tensor, spectra: Sequence[Spectra]) -> int:
    """The narrowest filter that does about as well as the widest, for every link."""
    frequencies = np.linspace(0, 0.5, FREQUENCIES)
    along = torch.from_numpy(np.sin(np.pi * frequencies) ** 2).float()
    gradient = along[:, None] + along
    arrived = torch.stack([it.arrived[0] for it in spectra])
    real = torch.stack([it.real[0] for it in spectra])
    gains = torch.stack([family.gains(source, target, drawn)[0] for drawn in (False, True)])
    kept = [torch.from_numpy(tap_gains(each, frequencies)).float() @ tap_map(each, 1.0) for each in RADII]
    errors = torch.stack([(each @ gains @ each.T - gains).square() * arrived for each in kept])

    def narrowest(errors: Tensor, beside: Tensor) -> int:
        shares = errors.sum((-3, -2, -1)) / (beside.sum((1, 2, 3)) + FAINTEST)
        return RADII[int(((shares - shares[-1]).flatten(1).amax(1) <= WORTH_WIDENING).int().argmax())]

    # Draws must match the fine detail. The typical image's error is mostly coarse, and worth less time.
    coarse = narrowest(errors[:, 0], (1 - gains[0]).square() * arrived + NEGLIGIBLE * real)
    return max(narrowest(errors * gradient, real * gradient), min(coarse, WIDEST_FOR_COARSE))


def _set_response(family: DetailFamily, links: Sequence[Link], noise: Tensor) -> None:
    """How each target's noise depends on brightness, by the link that adds most to it."""
    loudest = {links[i].target: links[i] for i in noise.argsort().tolist() if noise[i] > FAINTEST_NOISE}
    settings: dict[str, Any] = {"noisy": False, "native": None}
    quiet = DetailFamily(family.factor, family.channels, **family.settings | settings)
    quiet.load_state_dict(family.state_dict())
    for value, link in loudest.items():
        (levels, real), (had_levels, had) = map(_blocks, (link.real, link.moved(quiet, drawn=False)))
        edges = levels.quantile(torch.linspace(0, 1, BRIGHTNESS_BINS + 1)[1:-1])
        bins, had_bins = torch.bucketize(levels, edges), torch.bucketize(had_levels, edges)
        rows = [
            (levels[bins == b].mean(), real[bins == b].quantile(0.3) - had[had_bins == b].quantile(0.3))
            for b in range(BRIGHTNESS_BINS)
            if (bins == b).any() and (had_bins == b).any()
        ]
        if len(rows) < 3:
            continue
        level, variance = torch.tensor(rows).T
        spread = (variance.clamp_min(0) + FAINTEST).sqrt()
        powers, even = level[:, None] ** torch.arange(3), torch.eye(1, 3)[0]
        # Brightnesses that the images lack get about as much noise as the others.
        prior = 0.01 * torch.diag(torch.tensor([0.0, 0.1, 1.0]))
        fitted = torch.linalg.solve(powers.T @ powers + prior, powers.T @ (spread / spread.mean()))
        scale = (powers @ fitted).clamp_min(0).square().mean().sqrt()
        family.response[value] = fitted / scale if scale > 0 else even


def _blocks(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The level and the fine power of small blocks of every channel."""
    patches = patches[:128]
    fine = patches[..., 1:-1, 1:-1] - F.avg_pool2d(patches, 3, 1)
    levels, power = (F.avg_pool2d(x, 6).flatten() for x in (patches[..., 1:-1, 1:-1], fine.square()))
    return levels, power


def _match_draws(family: DetailFamily, links: Sequence[Link]) -> None:
    """Move each target's fine spectrum until draws have as much detail as its real patches.

    Draws share their power out between flat and busy parts less unevenly, and a filter has few taps.
    """
    along = torch.linspace(0, 1, FREQUENCIES).square()
    fine = (2 * (along[:, None] + along).sqrt()).clamp_max(1)
    native = family.at_native_scale()
    codes = torch.tensor([link.target for link in links])
    targets = F.normalize(F.one_hot(codes, len(family.factor)).T.float(), 1)
    wanted = torch.stack([_amount(link.real) for link in links])
    for _ in range(3):
        gaps = wanted - torch.stack([_amount(link.moved(native, drawn=True)) for link in links])
        change = 2 * (targets @ gaps).clamp(-0.5, 0.5)[:, None, :, None, None] * fine
        family.spectra.add_(change)
        family.spectra_out.add_(change)


def _amount(patches: Tensor) -> Tensor:
    """Each plane's log amplitude of fine detail: midway between its mean and its root mean square."""
    planes = mixed(plane_basis(patches.shape[1]), in_eight_bits(patches))
    bends = (planes.diff(2, dim=2)[..., 1:-1] + planes.diff(2, dim=3)[..., 1:-1, :]).abs()
    return ((bends.square().mean((0, 2, 3)).sqrt() * bends.mean((0, 2, 3))) + FAINTEST_NOISE).log() / 2


def _set_resized(family: DetailFamily, links: Sequence[Link]) -> None:
    """A linear discriminant between each source's patches and shrunk, or enlarged, copies of them."""
    for value in {link.source for link in links}:
        patches = torch.cat([link.arrived for link in links if link.source == value])
        patches = patches[evenly(len(patches)).argsort()[:96]]
        native = detail_features(patches)
        for side, zooms in enumerate([(0.5, 0.7), (1.5, 2.5)]):
            parts = zip(patches.repeat(2, 1, 1, 1).tensor_split(2), zooms, strict=True)
            other = torch.cat([detail_features(resized(part, zoom)) for part, zoom in parts])
            spread = (native.T.cov() + other.T.cov()).nan_to_num() / 2 + 0.01 * torch.eye(native.shape[1])
            weights = torch.linalg.solve(spread, other.mean(0) - native.mean(0))
            family.resized[value, side, :-1] = weights
            family.resized[value, side, -1] = -weights @ (other.mean(0) + native.mean(0)) / 2
