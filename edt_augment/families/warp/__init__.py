"""Actions that move an image or its object: position, scale, rotation, mirroring and shear."""

from edt_augment.families.warp.family import WarpFamily

__all__ = ["WarpFamily"]
