"""The U-Net family: the method of Zhang et al. (2022), for factors that nothing simpler explains."""

from edt_augment.families.unet.family import UNetFamily
from edt_augment.families.unet.losses import augmenter_loss
from edt_augment.families.unet.settings import UNetSettings
from edt_augment.families.unet.training import fit_unets

__all__ = ["UNetFamily", "UNetSettings", "augmenter_loss", "fit_unets"]
