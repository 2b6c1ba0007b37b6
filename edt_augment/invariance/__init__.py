"""Exact invariance to finite groups: a head for any model, layers to build with, and choosing the group."""

from edt_augment.invariance.basis import Basis, equivariant_basis, invariant_basis, reynolds
from edt_augment.invariance.cg_layers import CGConv2d, CGLayer, CGLinear, CGSequence
from edt_augment.invariance.elements import check_axioms
from edt_augment.invariance.group import Group
from edt_augment.invariance.head import GInvariantHead
from edt_augment.invariance.lattice import Lattice
from edt_augment.invariance.layers import EquivariantLinear, InvariantConv2d, InvariantLinear
from edt_augment.invariance.measure import invariance_error
from edt_augment.invariance.model import InvariantModel
from edt_augment.invariance.selection import select_invariance
from edt_augment.invariance.verdicts import Selection

__all__ = [
    "Basis",
    "CGConv2d",
    "CGLayer",
    "CGLinear",
    "CGSequence",
    "EquivariantLinear",
    "GInvariantHead",
    "Group",
    "InvariantConv2d",
    "InvariantLinear",
    "InvariantModel",
    "Lattice",
    "Selection",
    "check_axioms",
    "equivariant_basis",
    "invariance_error",
    "invariant_basis",
    "reynolds",
    "select_invariance",
]
