"""Importing this lets `timm.create_model` open a swapped model that timm saved. So does any `swap`."""

import edt_augment.compositional
import edt_augment.invariance  # noqa: F401
from edt_augment.swapping.hub import register

register()
