"""Fitting the colour family."""
