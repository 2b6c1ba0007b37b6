"""Mixed precision, only where the hardware makes it faster."""

from functools import cache

import torch

from edt_augment.toolkit import computes_in_bfloat16

_pays = cache(computes_in_bfloat16)


def autocast(device: torch.device) -> torch.autocast:
    # Inside a caller's own autocast block, cached weights would outlive the optimiser's steps.
    return torch.autocast(device.type, torch.bfloat16, enabled=_pays(device), cache_enabled=False)
