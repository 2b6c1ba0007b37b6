"""What goes into a training loop: filling, losses, the rival methods and their comparison."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from training_hooks.cg_penalty import CGPenalty as CGPenalty
    from training_hooks.compare.comparison import compare_methods as compare_methods
    from training_hooks.equivariance import EquivarianceLoss as EquivarianceLoss
    from training_hooks.hook import FillingHook as FillingHook
    from training_hooks.joint import JointTraining as JointTraining
    from training_hooks.training import Recipe as Recipe

# Loaded on first use, as in edt_augment.
_MODULES = {
    "CGPenalty": "cg_penalty",
    "EquivarianceLoss": "equivariance",
    "FillingHook": "hook",
    "JointTraining": "joint",
    "Recipe": "training",
    "compare_methods": "compare.comparison",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
