"""Augmenters with random parameters, one for each form of action, so that nothing has to be fitted."""

import numpy as np
import torch

from edt_augment._support.formats import to_unit
from edt_augment.algebra import Factor, Grid
from edt_augment.augmenter import Augmenter
from edt_augment.families.chain import Chain
from edt_augment.families.colour import ColourFamily
from edt_augment.families.detail import DetailFamily
from edt_augment.families.gain import GainFamily
from edt_augment.families.look import LookFamily
from edt_augment.families.unet import UNetFamily
from edt_augment.families.warp import WarpFamily
from edt_augment.fitting.readers import COLOURS
from edt_augment.kernels.affine import warp_maps
from edt_augment.kernels.look import looks_of
from edt_augment.model.actions import Actions
from edt_augment.model.reader import Reader

VALUES = ("a", "b", "c", "d", "e")
COLOUR_FORMS = {
    "matrix": {"matrix": True},
    "curves": {"curves": True},
    "curves and matrix": {"curves": True, "matrix": True},
    "levelled": {"curves": True, "levelled": True},
    "table": {"table": True},
}
GAIN_FORMS = ("gain", "gain and offset")
WARP_FORMS = {
    "warp": {"border": [0.0]},
    "mirrored warp": {"border": "reflect"},
    "object warp": {"border": "background", "about_object": True},
}
DETAIL_FORMS = {"detail": {}, "wide detail": {"radius": 6}, "detail at 32 px": {"native": [5, 5]}}
FORMS = (*COLOUR_FORMS, *GAIN_FORMS, *WARP_FORMS)


def colour(factor, channels, **settings):
    family = ColourFamily(factor, channels, **settings)
    for name, parameter in family.named_parameters():
        if name == "levelling":
            parameter.copy_(torch.tensor([0.5, -1.0]))
            family.spread.copy_(torch.linspace(-0.3, 0.3, family.spread.shape[1]))
        else:
            parameter.add_(torch.randn_like(parameter) * (0.02 if family.table else 0.1))
        if family.table:
            parameter.clamp_(0, 1)
    if family.curves:
        gamma = (torch.rand(len(factor), channels, 1) * 1.6 - 0.8).exp()
        family.curves_in.pow_(gamma)
        family.curves_out.pow_(1 / gamma)
    return family


def gain(factor, channels, offset):
    family = GainFamily(factor, channels, offset=offset)
    coarse = torch.randn(len(factor), 1, 4, 4) * 0.3
    family.log_fields.copy_(
        torch.nn.functional.interpolate(coarse, family.log_fields.shape[-2:], mode="bicubic")
    )
    if offset:
        family.offsets.uniform_(0, 0.1)
    return family


def warp(factor, channels, border, about_object=False):
    angle, zoom = torch.linspace(-0.3, 0.3, len(factor)), torch.linspace(0.93, 1.07, len(factor))
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    shift = torch.rand(len(factor), 2) * 0.2 - 0.1
    family = WarpFamily(factor, channels, motion=["rotation"], about_object=about_object, border=border)
    return family.set_maps(warp_maps(turn * zoom[:, None, None], shift, 0.0 if about_object else None))


def look(factor, channels, alone=True):
    """Its donors are the looks of tinted ramps."""
    family = LookFamily(factor, channels, donors=64, alone=alone)
    low, high = torch.rand(2, len(factor) * 64, channels, 1, 1) * 0.3
    ramps = torch.lerp(low, 1 - high, torch.rand(len(low), 1, 8, 8)) + 0.02 * torch.randn(
        len(low), channels, 8, 8
    )
    family.looks.copy_(looks_of(ramps).view_as(family.looks))
    family.keep.normal_(std=0.02)
    return family


def detail(factor, channels, radius=4, native=None):
    """Values that are ever more blurred, of which every second one is also noisy."""
    family = DetailFamily(factor, channels, radius=radius, native=native)
    along = torch.linspace(0, 0.5, family.spectra.shape[-1]).square()
    squares = along[:, None] + along
    blur = torch.linspace(0, 1.5, len(factor))[:, None, None, None, None]
    noise = (torch.arange(len(factor)) % 2 * 4e-4 + 1e-6)[:, None, None, None, None]
    scenes = torch.tensor([1e-4, 2e-6])[:, None, None, None] / (squares + 1e-3)
    family.spectra.copy_((scenes * (-4 * torch.pi**2 * blur**2 * squares).exp() + noise).log())
    family.spectra_in.copy_(-family.spectra)
    family.spectra_out.copy_(family.spectra)
    family.response.copy_(torch.tensor([0.6, 1.2, -0.6]))
    family.resized[..., -1] = 1
    return family


def network(factor, channels):
    """Its heads start at zero, where it would change nothing."""
    result = UNetFamily(factor, channels).requires_grad_(False)
    for head in (result.network.paint, result.network.colours):
        head.weight.normal_(std=0.1)
    return result


def family(form, factor, channels):
    if form == "network":
        return network(factor, channels)
    if form == "look":
        return look(factor, channels)
    if form == "matrix and look":
        return Chain([colour(factor, channels, matrix=True), look(factor, channels, alone=False)])
    if form in DETAIL_FORMS:
        return detail(factor, channels, **DETAIL_FORMS[form])
    if form in COLOUR_FORMS:
        return colour(factor, channels, **COLOUR_FORMS[form])
    if form in WARP_FORMS:
        return warp(factor, channels, **WARP_FORMS[form])
    return gain(factor, channels, offset=form == "gain and offset")


def reader(values, channels, **settings):
    result = Reader(values, channels, **COLOURS | settings)
    result.hinge_weight.normal_()
    result.hinge_bias.uniform_(-0.5, 0.5)
    result.hidden.weight.normal_()
    # Centred, so that different images are read as different values.
    result.output.bias -= result(torch.rand(32, channels, 1, 1).expand(-1, -1, 8, 8)).mean(0)
    return result


@torch.no_grad()
def handmade(*forms, channels=3, alpha=False, labels=("label",), values=VALUES, reading=()):
    """The first factor is an unlearned "label", and each form learns one named after it."""
    factors = [Factor("label", (0, 1)), *(Factor(form, values) for form in forms)]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        families = {axis: family(form, factors[axis], channels) for axis, form in enumerate(forms, 1)}
        readers = {axis: reader(len(values), channels, **dict(reading)) for axis in families}
    cells = np.array([[code % 2] + [code] * len(forms) for code in range(len(values))])
    return Augmenter(Grid(factors, cells), labels, Actions(families, readers), channels, alpha)


@torch.no_grad()
def dial(form, period=None, labels=("label",)):
    """As `handmade(form)`, but the factor is continuous from -1 to 1, or goes round a circle."""
    numbers = np.arange(0, period, period / 480) if period else np.linspace(-1, 1, 480)
    factors = [Factor("label", (0, 1)), Factor.of_numbers(form, numbers, period)]
    bins = len(factors[1])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        actions = Actions({1: family(form, factors[1], 3)}, {1: reader(bins, 3, numbers=True)})
        actions.reader(1).places.normal_(std=0.02)
    return Augmenter(Grid(factors, np.array([[code % 2, code] for code in range(bins)])), labels, actions, 3)


def in_levels(image):
    """Any kind of image as (H, W, C) floats from 0 to 255."""
    if isinstance(image, torch.Tensor):
        return to_unit(image.detach()).reshape(image.shape[-3:]).permute(1, 2, 0).numpy() * 255
    array = np.atleast_3d(image)
    return array * (255 / (np.iinfo(array.dtype).max if array.dtype.kind == "u" else 1))
