"""Fitting and judging the detail family, on patches at the images' own resolution."""

from edt_augment.fitting.detail.finishing import DetailFitter as DetailFitter
from edt_augment.fitting.detail.links import on_patches as on_patches
