"""Fitting the warp family."""
