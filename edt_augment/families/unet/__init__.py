"""The U-Net family: the method of Zhang et al. (2022), for factors that nothing simpler explains."""

from edt_augment._support.lazy import lazy_names
from edt_augment.families.unet.family import UNetFamily as UNetFamily

# Applying a U-Net needs no loss.
__getattr__ = lazy_names(__name__, {"augmenter_loss": "losses"})
