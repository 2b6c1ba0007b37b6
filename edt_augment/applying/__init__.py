"""Applying and reading actions on whatever a user holds, by the fastest route that suits it.

Images on the CPU go through the compiled kernels. Anything that needs a gradient, a device or a compiled
graph goes through the torch kernels. A source code of -1 is unknown, and leaves that factor as it is.
"""

from edt_augment.applying.applier import Applier, Draw
from edt_augment.applying.batches import flat_batch, suits_arrays, where_active

__all__ = ["Applier", "Draw", "flat_batch", "suits_arrays", "where_active"]
