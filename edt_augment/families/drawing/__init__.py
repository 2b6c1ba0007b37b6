"""The drawing family, for images that their cell alone determines, such as renders."""

from edt_augment.families.drawing.family import DrawingFamily as DrawingFamily
