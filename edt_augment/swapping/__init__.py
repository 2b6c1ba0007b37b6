"""What every head's `swap` shares: a wrapper that is still a timm model, and ways to inspect the original."""

from edt_augment.swapping.model import SwappedModel, check_swappable
from edt_augment.swapping.normalisation import Normalisation, Statistic

__all__ = ["Normalisation", "Statistic", "SwappedModel", "check_swappable"]
