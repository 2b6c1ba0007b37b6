"""Applying and reading actions on whatever a user holds, by the fastest route that suits it.

Images on the CPU go through OpenCV, with each action's tables cached. Anything that needs a gradient, a
device or a compiled graph goes through the torch kernels.
"""

from edt_augment.applying.applier import Applier, Draw
from edt_augment.applying.batches import flat_batch, suits_arrays, where_active
from edt_augment.applying.cache import outcomes

__all__ = ["Applier", "Draw", "flat_batch", "outcomes", "suits_arrays", "where_active"]
