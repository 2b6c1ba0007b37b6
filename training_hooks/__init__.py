"""What goes into a training loop: filling, losses, the rival methods and their comparison."""

from typing import TYPE_CHECKING

from edt_augment._support.lazy import lazy_names

if TYPE_CHECKING:
    from training_hooks.cg.search import train_cg as train_cg
    from training_hooks.cg_penalty import CGPenalty as CGPenalty
    from training_hooks.compare.comparison import compare_methods as compare_methods
    from training_hooks.equivariance import EquivarianceLoss as EquivarianceLoss
    from training_hooks.hook import FillingHook as FillingHook
    from training_hooks.joint import JointTraining as JointTraining
    from training_hooks.training import Recipe as Recipe

_MODULES = {
    "CGPenalty": "cg_penalty",
    "EquivarianceLoss": "equivariance",
    "FillingHook": "hook",
    "JointTraining": "joint",
    "Recipe": "training",
    "compare_methods": "compare.comparison",
    "train_cg": "cg.search",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
