"""Factors, their actions and the grid of cells. Nothing here knows about images."""

from edt_augment.algebra.factor import KINDS, Factor, Kind, Value, name_key, value_key
from edt_augment.algebra.grid import Grid
from edt_augment.algebra.monoid import Action, ProductAction
from edt_augment.algebra.reach import Reach
from edt_augment.algebra.rows import adopted, even_sample, grouped, linked_values, row_ids, turns
from edt_augment.algebra.scale import Scale

__all__ = [
    "KINDS",
    "Action",
    "Factor",
    "Grid",
    "Kind",
    "ProductAction",
    "Reach",
    "Scale",
    "Value",
    "adopted",
    "even_sample",
    "grouped",
    "linked_values",
    "name_key",
    "row_ids",
    "turns",
    "value_key",
]
