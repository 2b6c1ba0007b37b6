"""What a fit needs besides its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from edt_augment._support.progress import Progress, silent

if TYPE_CHECKING:
    from edt_augment.families.base import Family


@dataclass(frozen=True)
class FitContext:
    """Random draws come from torch's global generator, which `fit` seeds and restores.

    Attributes:
        device: where networks train. Fitted families are always returned on the CPU.
        checkpoints: a folder for the state from which a killed network fit resumes.
        unet: the user's settings for the U-Net family.
        fitted: the families already chosen for other factors, by factor name.
    """

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: Progress = silent
    checkpoints: Path | None = None
    unet: Mapping[str, Any] = field(default_factory=dict)
    fitted: Mapping[str, "Family"] = field(default_factory=dict)
