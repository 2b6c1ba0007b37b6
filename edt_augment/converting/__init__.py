"""Bringing image files to given values, for `edt-apply`."""
