"""A head that discounts the shortcut from domain to class which filling leaves."""

from edt_augment.compositional.head import CompositionalHead
from edt_augment.compositional.model import CompositionalModel

__all__ = ["CompositionalHead", "CompositionalModel"]
