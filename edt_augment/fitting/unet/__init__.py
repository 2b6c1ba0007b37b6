"""Training the U-Net family."""

from edt_augment.fitting.unet.training import UNetFitter as UNetFitter
