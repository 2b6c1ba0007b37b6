"""The kinds of model for a factor's actions, as they are applied. `fitting/` holds a fitter for each."""

from edt_augment.families.base import Family
from edt_augment.families.colour import ColourFamily
from edt_augment.families.detail import DetailFamily
from edt_augment.families.drawing import DrawingFamily
from edt_augment.families.gain import GainFamily
from edt_augment.families.look import LookFamily
from edt_augment.families.unet import UNetFamily
from edt_augment.families.warp import WarpFamily

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (ColourFamily, GainFamily, WarpFamily, LookFamily, DetailFamily, DrawingFamily, UNetFamily)
}
