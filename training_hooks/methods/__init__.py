"""EDT and its rivals, behind one interface."""

from training_hooks.methods.augmentation import ColorJitter, CycleGAN, TrivialAugment
from training_hooks.methods.base import Method
from training_hooks.methods.edt import EDT
from training_hooks.methods.groups import CRM, GroupDRO
from training_hooks.methods.invariance import CORAL, DANN, IRM, Fish
from training_hooks.methods.mixing import MixStyle, Mixup
from training_hooks.methods.self_training import SelfTraining

METHODS: dict[str, type[Method]] = {
    "erm": Method,
    "irm": IRM,
    "coral": CORAL,
    "dann": DANN,
    "fish": Fish,
    "mixup": Mixup,
    "mixstyle": MixStyle,
    "groupdro": GroupDRO,
    "crm": CRM,
    "colorjitter": ColorJitter,
    "trivialaugment": TrivialAugment,
    "cyclegan": CycleGAN,
    "selftraining": SelfTraining,
    "edt": EDT,
}

__all__ = [
    "CORAL",
    "CRM",
    "DANN",
    "EDT",
    "IRM",
    "METHODS",
    "ColorJitter",
    "CycleGAN",
    "Fish",
    "GroupDRO",
    "Method",
    "MixStyle",
    "Mixup",
    "SelfTraining",
    "TrivialAugment",
]
