"""Fitting the drawing family."""

from edt_augment.fitting.drawing.fitter import DrawingFitter as DrawingFitter
