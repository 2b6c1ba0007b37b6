"""The U-Net family: the method of Zhang et al. (2022), for factors that nothing simpler explains."""

from edt_augment.families.unet.family import UNetFamily
from edt_augment.families.unet.losses import augmenter_loss

__all__ = ["UNetFamily", "augmenter_loss"]
