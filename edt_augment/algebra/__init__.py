"""Factors, their actions and the grid of cells. Nothing here knows about images."""

from edt_augment.algebra.factor import KINDS, Factor, Kind, Value, value_key
from edt_augment.algebra.grid import Grid, row_ids
from edt_augment.algebra.monoid import Action, ProductAction

__all__ = ["KINDS", "Action", "Factor", "Grid", "Kind", "ProductAction", "Value", "row_ids", "value_key"]
