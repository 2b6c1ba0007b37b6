"""The toy family's fitter, as it would stand in `edt_augment/fitting/`."""

from edt_augment.fitting.fitter import Fitter
from tests.fitting.toy.families.veil import VeilFamily


class VeilFitter(Fitter):
    def forms(self, evidence):
        family = VeilFamily(evidence.factor, evidence.channels)
        for value in range(len(evidence.factor)):
            family.levels[value] = evidence.images[evidence.values == value].float().mean((0, 2, 3))
        yield family
