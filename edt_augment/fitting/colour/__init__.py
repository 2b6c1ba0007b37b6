"""Fitting the colour family."""

from edt_augment.fitting.colour.forms import ColourFitter as ColourFitter
