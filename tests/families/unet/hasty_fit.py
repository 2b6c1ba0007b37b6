"""edt-fit with hardly any training of readers, for the tests that ask none."""

from unittest.mock import patch

from edt_augment.commands import fit
from edt_augment.fitting import readers


def main(*arguments):
    with patch.multiple(readers, STEPS=3, FILLED_EXAMPLES=128, HELD_OUT_EXAMPLES=32, GOOD_ENOUGH=0):
        fit.main(*arguments)
