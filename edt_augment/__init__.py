"""Learn how each factor changes an image, and fill in the combinations that a training set lacks."""

from typing import TYPE_CHECKING

from edt_augment._support.lazy import lazy_names

if TYPE_CHECKING:
    from edt_augment._support.errors import EdtError as EdtError
    from edt_augment._support.errors import EdtWarning as EdtWarning
    from edt_augment.algebra import Factor as Factor
    from edt_augment.algebra import Grid as Grid
    from edt_augment.augmenter import Augmenter as Augmenter
    from edt_augment.augmenter import load as load
    from edt_augment.checking.check import check_model as check_model
    from edt_augment.checking.picking import pick_to_label as pick_to_label
    from edt_augment.compositional import CompositionalHead as CompositionalHead
    from edt_augment.data import read_data as read_data
    from edt_augment.discovery.looks import discover as discover
    from edt_augment.filled import FilledDataset as FilledDataset
    from edt_augment.fitting.fit import fit as fit
    from edt_augment.invariance import GInvariantHead as GInvariantHead
    from edt_augment.invariance import Group as Group
    from edt_augment.invariance import invariance_error as invariance_error
    from edt_augment.invariance import select_invariance as select_invariance

_MODULES = {
    "Augmenter": "augmenter",
    "CompositionalHead": "compositional",
    "EdtWarning": "_support.errors",
    "EdtError": "_support.errors",
    "Factor": "algebra",
    "FilledDataset": "filled",
    "GInvariantHead": "invariance",
    "Grid": "algebra",
    "Group": "invariance",
    "check_model": "checking.check",
    "discover": "discovery.looks",
    "fit": "fitting.fit",
    "invariance_error": "invariance",
    "load": "augmenter",
    "pick_to_label": "checking.picking",
    "read_data": "data",
    "select_invariance": "invariance",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)


def __dir__() -> list[str]:
    return __all__
