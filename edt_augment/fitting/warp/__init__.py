"""Fitting the warp family."""

from edt_augment.fitting.warp.fitting import WarpFitter as WarpFitter
