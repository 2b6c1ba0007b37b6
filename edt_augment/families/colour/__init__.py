"""Actions that change each pixel's colour by itself: tint, camera, stain, exposure."""

from edt_augment.families.colour.family import ColourFamily

__all__ = ["ColourFamily"]
