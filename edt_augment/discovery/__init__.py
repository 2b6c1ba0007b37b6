"""Domains that nobody wrote down: features of images, their looks, and the reading of empty domains."""
