"""What a fit needs besides its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from edt_augment._support.progress import Progress, silent
from edt_augment.families import Family
from edt_augment.fitting.evidence import Evidence
from edt_augment.fitting.judge import Judge
from edt_augment.fitting.judges import judge_for
from edt_augment.fitting.sampling import Sample


@dataclass(frozen=True)
class FitContext:
    """Random draws come from torch's global generator, which `fit` seeds and restores.

    Attributes:
        device: where networks train. Fitted families are always returned on the CPU.
        checkpoints: a folder for the state from which a killed network fit resumes.
        unet: the user's settings for the U-Net family.
        fitted: the families already chosen for other factors, by factor name.
        judge: makes the judge of some held-out evidence.
        sample: images from all over the grid.
    """

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: Progress = silent
    checkpoints: Path | None = None
    unet: Mapping[str, Any] = field(default_factory=dict)
    fitted: Mapping[str, Family] = field(default_factory=dict)
    judge: Callable[[Evidence], Judge] = judge_for
    sample: Sample | None = None
